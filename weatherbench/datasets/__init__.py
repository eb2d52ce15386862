"""Labeled data sets: their descriptor, splits and downloads, and one reader per label format."""
