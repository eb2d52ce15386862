"""Detects image sets whose values do not fill their files' bit depth, such as 12-bit data in 16-bit PNG files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weatherbench.ops.image_io import MAX_FILE_BYTES, decode_raw_values, has_high_bit_depth, read_image_header
from weatherbench.ops.pixel_ranges import UNIT_RANGE, is_within_range
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.serialization import read_bytes

SAMPLE_SIZE = 24
MAX_14_BIT_VALUE = 2**14 - 1
HIGH_PERCENTILE = 99  # used as a 16-bit image's maximum, so that hot pixels and text overlays do not count
MAX_DARK_FRACTION = 0.75  # of the sampled 16-bit images; true 16-bit data may include some dark frames


def get_unknown_range_reason(paths: Sequence[Path], related_paths: Sequence[Path] = ()) -> str | None:
    """Return why the pixel range of the images at `paths` cannot be taken from their data type, or None if it can.

    An evenly spaced sample of `paths` is inspected, and one of `related_paths`, the other images of the same set, so
    that selecting a dark frame alone does not change the result.
    """
    sample = list(dict.fromkeys([*_sample_evenly(paths), *_sample_evenly(related_paths)]))
    maxima = {}
    for path, extremes in zip(sample, map_in_threads(_read_extremes, sample), strict=True):
        if extremes is None:
            continue
        if extremes.dtype == np.uint16:
            maxima[path] = int(extremes[1])
        elif extremes.dtype.kind != "f" or not is_within_range(extremes, UNIT_RANGE):
            return f"{path} holds {extremes.dtype} values from {extremes[0]:g} to {extremes[1]:g}"
    dark_maxima = {path: value for path, value in maxima.items() if value <= MAX_14_BIT_VALUE}
    if len(dark_maxima) <= MAX_DARK_FRACTION * len(maxima):
        return None
    max_value = max(dark_maxima.values())
    bit_count = next(count for count in (8, 10, 12, 14) if max_value < 2**count)
    return (
        f"{next(iter(dark_maxima))} is a 16-bit file, but {HIGH_PERCENTILE}% of the values in {len(dark_maxima)} of "
        f"the {len(maxima)} such files inspected do not exceed {max_value}, as in {bit_count}-bit data "
        f"(0 to {2**bit_count - 1})"
    )


def _sample_evenly(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: len(paths) // SAMPLE_SIZE + 1]


def _read_extremes(path: Path) -> np.ndarray | None:
    """Return the minimum and maximum of the image at `path` in its own data type, or None for an 8-bit image.

    For 16-bit data, the maximum is the `HIGH_PERCENTILE`.
    """
    data = read_bytes(path, MAX_FILE_BYTES)
    if not has_high_bit_depth(data, path):
        return None
    read_image_header(data, path)  # rejects an image above the size limit
    values = decode_raw_values(data, path)
    if values.dtype == np.uint16:
        return np.array([values.min(), np.percentile(values, HIGH_PERCENTILE, method="higher")], np.uint16)
    return np.array([values.min(), values.max()])
