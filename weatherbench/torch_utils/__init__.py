"""Devices, tensors and weight files."""
