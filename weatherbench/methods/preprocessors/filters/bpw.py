"""ERUP's Bézier curve-based pixel-wise (BPW) filter, and the augmentation based on it."""

import math
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor

from weatherbench.methods.preprocessors.filters.polyline import apply_polyline
from weatherbench.methods.preprocessors.filters.precision import force_full_precision
from weatherbench.structures.images import Image

Anchor = Literal["end", "origin"]
"""Whether the second control point is measured back from (1, 1) or, like the first, from (0, 0)."""

DEFAULT_SEGMENT_COUNT = 8


def compute_bpw_knots(
    parameters: Tensor, segment_count: int = DEFAULT_SEGMENT_COUNT, anchor: Anchor = "end"
) -> tuple[Tensor, Tensor]:
    """Return the x and y coordinates of the knots, each … × (`segment_count` + 1) and increasing from 0 to 1.

    Args:
        parameters: … × 4: r1, θ1, r2, θ2, each in [−1, 1].
        segment_count: The number of linear segments that approximate the curve.
        anchor: The reference point of the second control point.
    """
    # Eq. 13, with π/4 in the sine as in the cosine: as printed, zero parameters are not the identity.
    radius = (parameters[..., 0::2] + 1) / 2
    angle = (parameters[..., 1::2] + 1) * (math.pi / 4)
    control_point1, control_point2 = torch.stack([radius * angle.cos(), radius * angle.sin()]).split(1, dim=-1)
    if anchor == "end":
        control_point2 = 1 - control_point2
    q = torch.linspace(0, 1, segment_count + 1, dtype=parameters.dtype, device=parameters.device)
    knot_x, knot_y = 3 * q * (1 - q) ** 2 * control_point1 + 3 * q**2 * (1 - q) * control_point2 + q**3  # Eq. 11
    return knot_x, knot_y


@force_full_precision
def apply_bpw(
    images: Tensor, parameters: Tensor, segment_count: int = DEFAULT_SEGMENT_COUNT, anchor: Anchor = "end"
) -> Tensor:
    """Map each channel of `images` (B × 3 × H × W) through its curve, to [0, 1] (Eq. 12).

    `parameters` is B × 3 × 4. For it, `segment_count` and `anchor`, see `compute_bpw_knots`.
    """
    return apply_polyline(images, *compute_bpw_knots(parameters, segment_count, anchor))


def bpw_augment(image: Image, generator: np.random.Generator) -> Image:
    """Return a copy of `image` (H × W × 3, uint8) with a curve sampled from `generator` applied to each channel."""
    parameters = torch.from_numpy(generator.uniform(-1, 1, (3, 4)))
    knot_x, knot_y = (coordinates.numpy() for coordinates in compute_bpw_knots(parameters))
    curves = [np.interp(np.arange(256) / 255, x, y) for x, y in zip(knot_x, knot_y, strict=True)]
    lookup_table = np.rint(255 * np.stack(curves, axis=-1)).astype(np.uint8)
    return np.asarray(cv2.LUT(image, lookup_table[None]), np.uint8)
