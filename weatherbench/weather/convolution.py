"""Optical blur: convolution in linear light with a uniform shape, at a cost proportional to the shape's height."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel
from weatherbench.weather.camera_response import LEVEL_BY_LIGHT, LIGHT_BY_LEVEL, MAX_LIGHT
from weatherbench.weather.intrinsics import DOT_LENGTH, sum_weighted_blocks

TOTAL_WEIGHT = 2**15  # of the integer kernel, before rounding; a weighted sum of 16-bit light then fits in 32 bits


def convolve_with_shape(image: Image, left_edges: NDArray[np.float64], right_edges: NDArray[np.float64]) -> Image:
    """Blur `image` with a uniform point spread function, reflecting the image at its borders.

    Args:
        image: RGB uint8 of shape (height, width, 3).
        left_edges: For each of an odd number of rows, where the shape starts, in pixels from the center.
        right_edges: Where it ends in each row. The shape's area must be below `TOTAL_WEIGHT` pixels.
    """
    y_radius, x_radius = len(left_edges) // 2, math.ceil(max(-left_edges.min(), right_edges.max()))
    pixel_edges = np.arange(-x_radius - 0.5, x_radius + 1)
    coverage = np.diff(np.clip(pixel_edges, left_edges[:, None], right_edges[:, None]))
    if np.count_nonzero(coverage) <= 1:
        return image.copy()
    kernel = np.rint(coverage / coverage.sum() * TOTAL_WEIGHT).astype(np.int64)
    # The kernel's horizontal differences are zero inside the shape, and apply to the cumulative sums of the rows.
    differences = -np.diff(kernel, prepend=0, append=0)
    rows, columns = np.nonzero(differences)
    taps = np.stack([rows, 3 * columns, differences[rows, columns]], axis=1)
    padded_image = cv2.copyMakeBorder(image, y_radius, y_radius, x_radius, x_radius, cv2.BORDER_REFLECT)
    out = np.empty_like(image)
    padded_rows, out_rows = padded_image.reshape(len(padded_image), -1), out.reshape(len(out), -1)
    _convolve_rows(padded_rows, taps, np.float32(1 / kernel.sum()), LIGHT_BY_LEVEL, LEVEL_BY_LIGHT, out_rows)
    return out


@compile_kernel
def _convolve_rows(
    padded_rows: NDArray[np.generic],
    taps: NDArray[np.int64],
    scale: np.float32,
    light_by_level: NDArray[np.uint16],
    level_by_light: NDArray[np.uint8],
    out: Image,
) -> None:
    """Sum the `taps`, rows of (y, x, weight), modulo 2 ** 32. Intermediate overflows cancel in the total."""
    kernel_height = len(padded_rows) - len(out) + 1
    stride = padded_rows.shape[1] + 3 + DOT_LENGTH  # the last block of a row reads past its end
    cumulative_sums = np.zeros((kernel_height, stride), np.uint32)  # a ring buffer of rows
    flat_sums, weights, offsets = (
        cumulative_sums.reshape(-1),
        taps[:, 2].astype(np.uint32),
        np.empty(len(taps), np.uint32),
    )
    totals, light = np.empty(stride, np.uint32), np.empty(out.shape[1], np.uint16)
    for padded_y in range(len(padded_rows)):
        _accumulate_light(padded_rows[padded_y], light_by_level, cumulative_sums[padded_y % kernel_height, 3:])
        y = padded_y - kernel_height + 1
        if y < 0:
            continue
        for tap in range(len(taps)):
            offsets[tap] = (y + taps[tap, 0]) % kernel_height * stride + taps[tap, 1]
        for x in range(0, len(light), DOT_LENGTH):
            sum_weighted_blocks(flat_sums, offsets, weights, totals, x)
        for x in range(len(light)):
            light[x] = np.int32(min(np.float32(totals[x]) * scale + np.float32(0.5), np.float32(MAX_LIGHT)))
        out_row = out[y]
        for x in range(len(light)):
            out_row[x] = level_by_light[light[x]]


@compile_kernel
def _accumulate_light(row: Image, light_by_level: NDArray[np.uint16], out: NDArray[np.uint32]) -> None:
    red = green = blue = 0
    for x in range(len(row) // 3):
        red += light_by_level[row[3 * x]]
        green += light_by_level[row[3 * x + 1]]
        blue += light_by_level[row[3 * x + 2]]
        out[3 * x], out[3 * x + 1], out[3 * x + 2] = red, green, blue
