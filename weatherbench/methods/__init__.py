"""Preprocessors and detectors."""
