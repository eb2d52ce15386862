"""Detectors, and one adapter per framework."""
