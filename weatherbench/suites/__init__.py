"""Recipes, and the suites that result from applying them to a source."""
