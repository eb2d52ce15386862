"""Preprocessors, which restore or enhance an image before a detector receives it."""
