"""Image array types and sizes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""Height × width × 3, RGB, 0 to 255."""

DistanceMap = NDArray[np.float32]
"""Height × width, in meters. The sky is infinite."""

PixelRange = tuple[float, float]
"""The values of black and white in an image with more than 8 bits per channel."""


class Size(NamedTuple):
    """The size of an image in pixels."""

    width: int
    height: int

    def round_up_to_stride(self, stride: int) -> "Size":
        """Return this size with each dimension rounded up to a multiple of `stride`."""
        return Size(-(-self.width // stride) * stride, -(-self.height // stride) * stride)

    def fit_within(self, bounds: "Size") -> "Size":
        """Return the largest size of this aspect ratio that fits in `bounds`."""
        scale = min(bounds.width / self.width, bounds.height / self.height)
        return Size(max(round(self.width * scale), 1), max(round(self.height * scale), 1))
