"""Helpers that know nothing of images or detection."""
