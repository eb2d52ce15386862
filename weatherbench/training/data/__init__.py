"""Sampling, augmentation and collation of training examples."""
