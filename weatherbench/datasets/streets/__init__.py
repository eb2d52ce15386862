"""Synthetic street scenes with exact labels. Lengths are in meters; x is right, y is up, and z is along the road."""
