"""Finds the severity at which a method retains less than a given fraction of its clear score."""
