"""Maps the values of 16-bit, 32-bit and floating-point images to 8 bits."""

import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from weatherbench.errors import UserError
from weatherbench.structures.images import Image, PixelRange

PixelRangeOption = float | Sequence[float] | None
"""The `pixel_range` parameter: the maximum value, the minimum and the maximum, or None for the data type's range."""

UNIT_RANGE = (0.0, 1.0)  # the default for floating-point images
MAX_FLOAT_OVERSHOOT = 0.25  # as a fraction of the range: bicubic and Lanczos resampling overshoot at edges


def parse_pixel_range(option: PixelRangeOption) -> PixelRange | None:
    """Return `option` as a validated (minimum, maximum) pair, or None if it is None."""
    if option is None:
        return None
    bounds = list(option) if isinstance(option, Sequence) else [option]
    if len(bounds) == 1:
        bounds = [0, *bounds]
    is_numeric = len(bounds) == 2 and all(isinstance(bound, Real) and math.isfinite(bound) for bound in bounds)
    if not is_numeric or bounds[0] >= bounds[1]:
        raise UserError(f"pixel_range must be MAX or MIN,MAX, finite and with MIN < MAX, got {option!r}.")
    return float(bounds[0]), float(bounds[1])


def is_within_range(values: np.ndarray, pixel_range: PixelRange) -> bool:
    """Return whether all `values` are in `pixel_range`. Floating-point values may overshoot it slightly."""
    low, high = pixel_range
    margin = MAX_FLOAT_OVERSHOOT * (high - low) if values.dtype.kind == "f" else 0
    return low - margin <= float(values.min()) and float(values.max()) <= high + margin


def scale_to_uint8(values: np.ndarray, pixel_range: PixelRange | None, path: Path) -> Image:
    """Return the `values` of the image at `path` as uint8, with `pixel_range` mapped linearly to 0..255.

    Without `pixel_range`, only floating-point values from 0 to 1 are accepted. Values outside the range raise a
    UserError. An integer range of 2**n values is mapped exactly as a bit shift would map it.
    """
    is_float = values.dtype.kind == "f"
    if is_float and not np.isfinite(values).all():
        raise UserError(f"{path} holds NaN or infinite pixel values. Replace them.")
    low, high = pixel_range or UNIT_RANGE
    if not (pixel_range or is_float) or not is_within_range(values, (low, high)):
        cause = f"outside --pixel-range {low:g},{high:g}" if pixel_range else "whose range the file does not state"
        raise UserError(
            f"{path} holds {values.dtype} values from {values.min():g} to {values.max():g}, {cause}. "
            "Give the values of black and white with --pixel-range MIN,MAX."
        )
    offsets = np.subtract(values, low, dtype=np.float64)
    scaled = np.rint(offsets * 255 / (high - low)) if is_float else offsets * 256 / (high - low + 1)
    return np.asarray(scaled.clip(0, 255), np.uint8)
