"""One plane's correlation and its two gradients, compiled for the CPU.

Planes are H × W and kernels h × w (both odd), contiguous and of one dtype. Each function overwrites `result`.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from weatherbench.methods.preprocessors.filters.planes import FloatArray, compile_vectorized

IndexArray = NDArray[np.int64]
TapIndices = tuple[int, ...]
"""A kernel's column indices. A tuple's length is part of its type, so numba unrolls the loop over it."""

BLOCK_SIZE = 2048  # values per block, so that the passes over the kernel stay in the L1 cache


@lru_cache(maxsize=256)
def get_reflection_indices(
    plane_shape: tuple[int, ...], kernel_shape: tuple[int, ...]
) -> tuple[IndexArray, IndexArray]:
    """Return the source index of each row and each column of a plane that is padded for `kernel_shape`."""
    rows, columns = (
        np.pad(np.arange(length), kernel_length // 2, "reflect")
        for length, kernel_length in zip(plane_shape, kernel_shape, strict=True)
    )
    return rows, columns


def correlate_plane(plane: FloatArray, kernel: FloatArray, result: FloatArray) -> None:
    """Write the correlation of the reflection-padded `plane` with `kernel` to `result`."""
    padded = _pad_plane(plane, *get_reflection_indices(plane.shape, kernel.shape))
    _correlate_valid(tuple(range(kernel.shape[1])), padded, kernel, result)


def compute_image_gradient(grad_output: FloatArray, kernel: FloatArray, result: FloatArray) -> None:
    """Write the gradient with respect to the plane to `result`, given `grad_output` and `kernel`."""
    flipped = kernel[::-1, ::-1].copy()
    rows, columns = get_reflection_indices(grad_output.shape, kernel.shape)
    _compute_image_gradient(tuple(range(kernel.shape[1])), rows, columns, grad_output, flipped, result)


def compute_kernel_gradient(plane: FloatArray, grad_output: FloatArray, result: FloatArray) -> None:
    """Write the gradient with respect to the kernel to `result`, given `plane` and `grad_output`."""
    _compute_kernel_gradient(*get_reflection_indices(plane.shape, result.shape), plane, grad_output, result)


@compile_vectorized
def _copy_values(source: FloatArray, target: FloatArray) -> None:
    """Copy `source` to the start of `target`. This is several times faster than numba's slice assignment."""
    for x in range(len(source)):
        target[x] = source[x]


@compile_vectorized
def _pad_plane(plane: FloatArray, rows: IndexArray, columns: IndexArray) -> FloatArray:
    padded = np.empty((len(rows), len(columns)), plane.dtype)
    margin = (len(columns) - plane.shape[1]) // 2
    for y in range(len(rows)):
        source, target = plane[rows[y]], padded[y]
        _copy_values(source, target[margin:])
        for x in range(margin):
            target[x], target[-1 - x] = source[columns[x]], source[columns[-1 - x]]
    return padded


@compile_vectorized
def _correlate_valid(taps: TapIndices, padded: FloatArray, kernel: FloatArray, result: FloatArray) -> None:
    """Correlate at every position where `kernel` lies entirely inside `padded`.

    Memory loads limit the speed, so each loaded value is used for two rows of `result`.
    """
    padded_kernel = np.zeros((len(kernel) + 2, len(taps)), kernel.dtype)
    padded_kernel[1:-1] = kernel
    upper, lower = np.empty(result.shape[1], result.dtype), np.empty(result.shape[1], result.dtype)
    for y in range(0, len(result), 2):
        upper[:] = 0
        lower[:] = 0
        for dy in range(min(len(kernel) + 1, len(padded) - y)):
            source, upper_weights, lower_weights = padded[y + dy], padded_kernel[dy + 1], padded_kernel[dy]
            for x in range(len(upper)):
                upper_sum, lower_sum = upper[x], lower[x]
                for dx in range(len(taps)):
                    upper_sum += upper_weights[dx] * source[x + dx]
                    lower_sum += lower_weights[dx] * source[x + dx]
                upper[x], lower[x] = upper_sum, lower_sum
        _copy_values(upper, result[y])
        if y + 1 < len(result):
            _copy_values(lower, result[y + 1])


@compile_vectorized
def _compute_image_gradient(
    taps: TapIndices,
    rows: IndexArray,
    columns: IndexArray,
    grad_output: FloatArray,
    flipped: FloatArray,
    result: FloatArray,
) -> None:
    """Compute the gradient of the padded plane, and add that of each reflected pixel to its source pixel."""
    top, left = flipped.shape[0] - 1, flipped.shape[1] - 1
    padded_grad_output = np.zeros((len(rows) + top, len(columns) + left), grad_output.dtype)
    for y in range(len(grad_output)):
        _copy_values(grad_output[y], padded_grad_output[top + y, left:])
    grad_padded = np.empty((len(rows), len(columns)), grad_output.dtype)
    _correlate_valid(taps, padded_grad_output, flipped, grad_padded)
    result[:] = 0
    for y in range(len(rows)):
        source, target = grad_padded[y], result[rows[y]]
        interior = source[left // 2 :]
        for x in range(len(target)):
            target[x] += interior[x]
        for x in range(left // 2):
            target[columns[x]] += source[x]
            target[columns[-1 - x]] += source[-1 - x]


@compile_vectorized
def _compute_kernel_gradient(
    rows: IndexArray, columns: IndexArray, plane: FloatArray, grad_output: FloatArray, result: FloatArray
) -> None:
    """Compute each entry as one dot product of the two planes, flattened with the same row stride.

    Entries are computed in 3 × 3 tiles, which takes six loads for nine products. Zero padding covers partial tiles.
    """
    row_stride = len(columns)
    height, width = result.shape
    length = (len(grad_output) + 2) * row_stride
    gradient = np.zeros(length + 2 * row_stride, plane.dtype)
    padded = np.zeros(length + (height + 1) * row_stride, plane.dtype)
    for y in range(len(grad_output)):
        _copy_values(grad_output[y], gradient[(y + 2) * row_stride :])
    _copy_values(_pad_plane(plane, rows, columns).ravel(), padded)
    totals = np.zeros((height + 2, width + 2))
    for start in range(0, length, BLOCK_SIZE):
        top, middle, bottom = gradient[start + 2 * row_stride :], gradient[start + row_stride :], gradient[start:]
        for dy in range(0, height, 3):
            for dx in range(0, width, 3):
                source = padded[start + dy * row_stride + dx :]
                sum00 = sum01 = sum02 = sum10 = sum11 = sum12 = sum20 = sum21 = sum22 = plane.dtype.type(0)
                for i in range(min(BLOCK_SIZE, length - start)):
                    left, center, right = source[i], source[i + 1], source[i + 2]
                    sum00 += top[i] * left
                    sum01 += top[i] * center
                    sum02 += top[i] * right
                    sum10 += middle[i] * left
                    sum11 += middle[i] * center
                    sum12 += middle[i] * right
                    sum20 += bottom[i] * left
                    sum21 += bottom[i] * center
                    sum22 += bottom[i] * right
                for index, total in enumerate((sum00, sum01, sum02, sum10, sum11, sum12, sum20, sum21, sum22)):
                    totals[dy + index // 3, dx + index % 3] += total
    result[:] = totals[:height, :width]
