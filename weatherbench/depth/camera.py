"""A pinhole camera, which converts depth along its optical axis to distance along each pixel's ray."""

import math
from typing import NamedTuple

import numpy as np

from weatherbench.structures.images import DistanceMap, Size


class PinholeCamera(NamedTuple):
    """Intrinsics in pixels. The field order is hashed into `Frame.depth`."""

    focal_length: float
    center_x: float
    horizon: float  # the row of the principal point

    @classmethod
    def from_field_of_view(cls, degrees: float, size: Size) -> "PinholeCamera":
        """Return a centered camera for an image of `size` with a horizontal field of view of `degrees`.

        With 0 degrees, depth equals distance.
        """
        focal_length = size.width / 2 / math.tan(math.radians(degrees) / 2) if degrees else math.inf
        return cls(focal_length, size.width / 2, size.height / 2)

    def matches_size(self, size: Size) -> bool:
        """Return whether the principal point is near the center of an image of `size`."""
        return abs(self.center_x / size.width - 0.5) < 0.08 and abs(self.horizon / size.height - 0.5) < 0.3

    def compute_distances(self, depths: DistanceMap) -> DistanceMap:
        """Convert `depths` along the optical axis, of shape (height, width), to distances along each ray."""
        y_slopes_squared, x_slopes_squared = (
            np.square((np.arange(length) - center) / self.focal_length).astype(np.float32)
            for length, center in zip(depths.shape, (self.horizon, self.center_x), strict=True)
        )
        return depths * np.sqrt(1 + y_slopes_squared[:, None] + x_slopes_squared)
