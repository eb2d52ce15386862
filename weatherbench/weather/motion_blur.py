"""A camera that turns during the exposure: each point spreads along a line."""

import math

import numpy as np

from weatherbench.structures.images import Image
from weatherbench.weather.convolution import convolve_with_shape

LENGTH_PER_LONG_EDGE = 0.03  # at severity 1
DEGREES_RANGE = (1, 30)  # above or below the horizontal


def render(image: Image, severity: float, seed: int) -> Image:
    """Blur `image` along a line whose length is proportional to `severity`, at an angle sampled from `seed`.

    The line is centered, so objects stay centered in their boxes.
    """
    rng = np.random.default_rng(seed)
    angle = math.radians(rng.uniform(*DEGREES_RANGE))
    half_length = LENGTH_PER_LONG_EDGE * severity * max(image.shape[:2]) / 2
    half_width, row_radius = half_length * math.cos(angle), math.ceil(half_length * math.sin(angle) - 0.5)
    crossings = np.clip(np.arange(-row_radius - 0.5, row_radius + 1) / math.tan(angle), -half_width, half_width)
    row_step = 1 if rng.random() < 0.5 else -1
    return convolve_with_shape(image, crossings[:-1][::row_step], crossings[1:][::row_step])
