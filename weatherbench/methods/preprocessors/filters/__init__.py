"""Differentiable image filters. Images are B × 3 × H × W RGB floats, and parameters are per image."""
