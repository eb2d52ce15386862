"""Reads and validates user-supplied depth maps."""

import io
from pathlib import Path

import cv2
import numpy as np

from weatherbench.errors import UserError
from weatherbench.ops.resize import get_image_size
from weatherbench.structures.images import DistanceMap, Size

DEPTH_MAP_SUFFIXES = frozenset({".npy", ".png", ".tif", ".tiff"})
METERS_PER_UNIT = {"maps": 1.0, "maps-cm": 0.01, "maps-mm": 0.001, "maps-kitti": 1 / 256}
MAX_ASPECT_RATIO_ERROR = 0.02  # relative to the image's aspect ratio


def read_depth_map(data: bytes, path: Path, map_type: str, size: Size) -> DistanceMap:
    """Decode `data`, the content of the file `path`, to depth in meters at `size`, with 0 where it is unknown.

    `map_type` is the key of `METERS_PER_UNIT` that gives the unit. An integer type's maximum means infinity.
    """
    try:
        if path.suffix.lower() == ".npy":
            values = np.lib.format.read_array(io.BytesIO(data))
        else:
            values = np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))
    except (ValueError, EOFError, cv2.error):
        values = np.asarray(None)
    if values.dtype.kind not in "fiu":
        raise UserError(f"{path} is truncated, damaged or not an array of numbers. Replace it.")
    if values.dtype.itemsize == 1:
        raise UserError(f"{path} has 8 bits per value, too few for metric depth. Save 16-bit integers or floats.")
    if values.dtype.kind == "f":
        return validate_metric_depth(values * np.float32(METERS_PER_UNIT[map_type]), str(path), size)
    if map_type == "maps":
        units = ", ".join(f"{name}:DIR" for name in METERS_PER_UNIT if name != map_type)
        raise UserError(f"{path} contains integers, whose unit is unknown. Specify it with one of: {units}")
    meters = np.where(values == np.iinfo(values.dtype).max, np.inf, values * METERS_PER_UNIT[map_type])
    return validate_metric_depth(meters, str(path), size)


def validate_metric_depth(values: np.ndarray, origin: str, size: Size) -> DistanceMap:
    """Return `values` as float32 meters resized to `size`, with 0 where depth is unknown.

    Raises a UserError that starts with `origin` if they cannot be the metric depth of an image of that size.
    """
    depths = np.ascontiguousarray(values.squeeze(), np.float32)
    if depths.ndim != 2 or not depths.size:
        raise UserError(f"{origin} must give one depth for each pixel, H × W, and not the shape {values.shape}.")
    map_size = get_image_size(depths)
    if abs(map_size.width * size.height / (map_size.height * size.width) - 1) > MAX_ASPECT_RATIO_ERROR:
        raise UserError(
            f"{origin} is {map_size.width} × {map_size.height}, unlike its image's {size.width} × {size.height}."
        )
    depths = np.where(depths > 0, depths, np.float32(0))  # also NaN, and the −1 of some sensors
    if depths[np.isfinite(depths)].max(initial=0) <= 1:
        raise UserError(f"{origin} has no depth beyond 1 m, so it is empty or relative. Fog needs meters.")
    return np.asarray(cv2.resize(depths, size, interpolation=cv2.INTER_NEAREST_EXACT), np.float32)
