"""A lens that is out of focus: each point spreads over a disc, the circle of confusion."""

import math

import numpy as np

from weatherbench.structures.images import Image
from weatherbench.weather.convolution import convolve_with_shape

RADIUS_PER_LONG_EDGE = 0.006  # at severity 1
MAX_RADIUS = 100  # pixels; the largest disc that `convolve_with_shape` takes


def render(image: Image, severity: float, seed: int) -> Image:
    """Blur `image` with a disc whose radius is proportional to `severity`. `seed` is unused."""
    radius = min(RADIUS_PER_LONG_EDGE * severity * max(image.shape[:2]), MAX_RADIUS)
    if radius <= 0.5:  # the disc lies inside one pixel
        return image.copy()
    row_radius = math.ceil(radius - 0.5)
    sines = np.clip(np.arange(-row_radius - 0.5, row_radius + 1) / radius, -1, 1)  # at the rows' boundaries
    half_widths = np.diff(np.arcsin(sines) + sines * np.sqrt(1 - sines**2)) * radius**2 / 2  # half the area in each row
    return convolve_with_shape(image, -half_widths, half_widths)
