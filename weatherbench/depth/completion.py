"""Completes sparse depth to a dense map with edge-aware interpolation."""

from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.depth.sky import find_sky
from weatherbench.structures.images import DistanceMap, Image
from weatherbench.utils.jit import compile_kernel

Mask = NDArray[np.bool_]
Plane = NDArray[np.float64]

VERSION = 1  # increment whenever the output changes
OUT_OF_RANGE_DEPTH = 120.0  # meters; assigned where the sensor scanned but got no return
MAX_BEAM_GAP = 8  # pixels; a larger region without returns is not just the gap between beams
SCANNED_ROWS_ABOVE_HORIZON = 16
MAX_LOG_DECAY = 5.0  # per pixel step, so that weights stay within float64's range


class _DecayScales(NamedTuple):
    """A known pixel's weight decays by a factor of e over each of these amounts along a path."""

    rows: float
    columns: float
    gray_levels: float


_INTERPOLATION_SCALES = _DecayScales(1.5, 2.0, 40.0)
_SMOOTHING_SCALES = _DecayScales(60.0, 20.0, 60.0)  # for pixels far from any known pixel


def complete_depth(image: Image, sparse: DistanceMap, horizon: float) -> DistanceMap:
    """Return dense depth in meters, of shape (height, width). Known pixels keep their values, and the sky is infinite.

    Args:
        image: The RGB image, whose edges limit the interpolation.
        sparse: Depth in meters, with 0 where it is unknown.
        horizon: The row of the horizon.
    """
    is_known = sparse > 0
    if is_known.all():
        return sparse
    is_surface = is_known & np.isfinite(sparse)
    is_sky = find_sky(image, is_surface, horizon) | np.isinf(sparse)
    is_out_of_range = _find_out_of_range_pixels(is_known, round(horizon)) & ~is_sky
    # On a plane, such as a road or a wall, inverse depth is linear in image coordinates.
    inverse_depth = np.divide(1, sparse, out=np.where(is_out_of_range, 1 / OUT_OF_RANGE_DEPTH, 0.0), where=is_surface)
    denoised_image = cv2.medianBlur(image, 3).astype(np.int16)
    gradients = [np.abs(np.diff(denoised_image, axis=axis)).max(axis=2) for axis in (0, 1)]

    inverse_depth = _compute_weighted_means(
        inverse_depth, is_surface | is_out_of_range, gradients, _INTERPOLATION_SCALES
    )
    neighborhood = np.ones((2 * MAX_BEAM_GAP + 1, 2 * MAX_BEAM_GAP + 1), np.uint8)
    is_far_from_surface = cv2.dilate(is_surface.view(np.uint8), neighborhood) == 0
    smoothed = _compute_weighted_means(inverse_depth, ~is_sky & (inverse_depth > 0), gradients, _SMOOTHING_SCALES)
    inverse_depth = np.where(is_far_from_surface, smoothed, inverse_depth)
    dense = np.divide(1, inverse_depth, out=np.full(sparse.shape, np.inf), where=~is_sky & (inverse_depth > 0))
    return np.where(is_known, sparse, dense.astype(np.float32))


def _find_out_of_range_pixels(is_known: Mask, horizon: int) -> Mask:
    """Return the scanned pixels above each column's highest return: the surfaces there are out of range."""
    dilated = cv2.dilate(is_known.view(np.uint8), np.ones((1, 2 * MAX_BEAM_GAP + 1), np.uint8))
    top_return_rows = np.where(dilated.any(axis=0), dilated.argmax(axis=0), 0)
    rows = np.arange(len(is_known))[:, None]
    is_scanned = rows >= horizon - SCANNED_ROWS_ABOVE_HORIZON
    return is_scanned & (rows < np.minimum(top_return_rows - MAX_BEAM_GAP, horizon))


def _compute_weighted_means(
    values: Plane, is_valid: Mask, gradients: list[NDArray[np.int16]], scales: _DecayScales
) -> Plane:
    """Return each pixel's mean of the valid `values`, weighted along both L-shaped paths to each of them.

    `gradients` holds the absolute differences between vertical neighbors, then those between horizontal neighbors.
    """

    def compute_step_weights(gradient: NDArray[np.int16], pixel_scale: float) -> Plane:
        log_decays = np.minimum(1 / pixel_scale + np.arange(256) / scales.gray_levels, MAX_LOG_DECAY)
        return np.exp(-log_decays)[gradient]

    y_weights = compute_step_weights(gradients[0], scales.rows)
    x_weights = compute_step_weights(gradients[1], scales.columns)

    def propagate_plane(plane: Plane) -> Plane:
        rows_first = _propagate_along_columns(_propagate_along_rows(plane, x_weights), y_weights)
        columns_first = _propagate_along_rows(_propagate_along_columns(plane, y_weights), x_weights)
        return rows_first + columns_first

    sums, weights = propagate_plane(values * is_valid), propagate_plane(is_valid.astype(np.float64))
    return np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 1e-300)


def _propagate_along_rows(plane: Plane, step_weights: Plane) -> Plane:
    return _transpose_plane(_propagate_along_columns(_transpose_plane(plane), _transpose_plane(step_weights)))


def _transpose_plane(plane: Plane) -> Plane:
    return cast(Plane, cv2.transpose(plane))


@compile_kernel
def _propagate_along_columns(plane: Plane, step_weights: Plane) -> Plane:
    """Return each pixel's sum over its column of `plane`, weighted by the product of the `step_weights` in between."""
    sums, sums_from_below = plane.copy(), np.zeros(plane.shape[1])
    for y in range(1, len(plane)):
        for x in range(plane.shape[1]):
            sums[y, x] += step_weights[y - 1, x] * sums[y - 1, x]
    for y in range(len(plane) - 2, -1, -1):
        for x in range(plane.shape[1]):
            sums_from_below[x] = step_weights[y, x] * (sums_from_below[x] + plane[y + 1, x])
            sums[y, x] += sums_from_below[x]
    return sums
