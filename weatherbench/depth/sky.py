"""Segments a daytime sky, for which a range sensor has no returns."""

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.structures.images import Image

Mask = NDArray[np.bool_]

MIN_BRIGHT_SKY_BLUE = 190
MIN_DARK_SKY_BLUE = 130
MIN_DARK_SKY_BLUE_EXCESS = 40  # over the red channel
MAX_LOCAL_CONTRAST = 20  # gray levels within 5 × 5 pixels
MIN_AREA_FRACTION = 0.004  # for a region that does not touch the top edge, since a window may reflect the sky


def find_sky(image: Image, is_surface: Mask, horizon_row: float) -> Mask:
    """Return a mask of the smooth white or blue regions of the RGB `image` above `horizon_row`.

    Pixels that are vertically connected to one of `is_surface`, the mask of known surfaces, are excluded.
    """
    is_sky, horizon = np.zeros(is_surface.shape, np.bool_), min(max(round(horizon_row), 0), len(image))
    if not horizon:
        return is_sky
    red, green, blue = np.moveaxis(image[:horizon].astype(np.int16), 2, 0)
    is_dark_blue = (blue >= MIN_DARK_SKY_BLUE) & (blue >= red + MIN_DARK_SKY_BLUE_EXCESS)
    has_sky_color = (blue + 12 >= np.maximum(red, green)) & ((blue >= MIN_BRIGHT_SKY_BLUE) | is_dark_blue)
    is_smooth = has_sky_color & (cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _build_kernel(5, 5)) <= MAX_LOCAL_CONTRAST)

    # A white wall is as bright as the sky, but has lidar returns. Each excludes the pixels above it in 9 columns.
    is_structure = is_smooth & (cv2.dilate((is_smooth & is_surface[:horizon]).view(np.uint8), _build_kernel(1, 9)) > 0)
    for row in range(horizon - 2, -1, -1):
        is_structure[row] |= has_sky_color[row] & is_structure[row + 1]

    _, region_labels, region_stats, _ = cv2.connectedComponentsWithStats((is_smooth & ~is_structure).view(np.uint8))
    is_sky_region = (region_stats[:, cv2.CC_STAT_TOP] == 0) | (
        region_stats[:, cv2.CC_STAT_AREA] >= MIN_AREA_FRACTION * is_surface.size
    )
    is_sky_region[0] = False  # the background label
    is_sky[:horizon] = (
        has_sky_color
        & ~is_structure
        & (cv2.dilate(is_sky_region[region_labels].view(np.uint8), _build_kernel(11, 11)) > 0)
    )
    return is_sky


def _build_kernel(rows: int, columns: int) -> NDArray[np.uint8]:
    return np.ones((rows, columns), np.uint8)
