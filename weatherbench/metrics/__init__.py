"""Matching, average precision and its uncertainty."""
