"""Piecewise-linear tone curves, used by BPW and the classical tone filter."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from weatherbench.methods.preprocessors.filters import planes
from weatherbench.methods.preprocessors.filters.planes import FloatArray, compile_vectorized

BLOCK_SIZE = 1024  # values per block, so that the passes over the segments stay in the L1 cache


def apply_polyline(images: Tensor, knot_x: Tensor, knot_y: Tensor) -> Tensor:
    """Clamp `images` to [0, 1], and map each plane through the line segments that join its knots.

    At a knot, the gradient is the slope of the segment to its right.

    Args:
        images: B × C × H × W.
        knot_x: B × C × knot_count, strictly increasing from 0 to 1.
        knot_y: B × C × knot_count.
    """
    starts, heights, slopes = knot_x[..., :-1], knot_y[..., :-1], knot_y.diff() / knot_x.diff()
    if planes.can_use_cpu_kernels(images):
        return _CpuPolyline.apply(images, starts, heights, slopes)
    return _apply_segments_with_torch(images, starts, heights, slopes)


def _apply_segments_with_torch(images: Tensor, starts: Tensor, heights: Tensor, slopes: Tensor) -> Tensor:
    values = result = images.clamp(0, 1)
    for start, height, slope in torch.stack([starts, heights, slopes]).movedim(-1, 0)[..., None, None]:
        result = torch.where(values < start, result, torch.addcmul(height, values - start, slope))
    return result


class _CpuPolyline(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, starts: Tensor, heights: Tensor, slopes: Tensor) -> Tensor:
        images = images.contiguous()
        ctx.save_for_backward(images, starts, slopes)
        result = torch.empty_like(images)
        planes.map_planes(_forward_plane, images.flatten(2), starts, heights, slopes, result.flatten(2))
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor, Tensor, Tensor]:
        images, starts, slopes = ctx.saved_tensors
        grad_height, grad_slope = slopes.new_empty(2, *slopes.shape)
        pixels, grad_output = images.flatten(2), grad_output.flatten(2).contiguous()
        planes.map_planes(_compute_segment_gradients, pixels, grad_output, starts, grad_height, grad_slope)
        grad_image = None
        if ctx.needs_input_grad[0]:
            grad_image = torch.empty_like(images)
            planes.map_planes(_compute_image_gradient, pixels, grad_output, starts, slopes, grad_image.flatten(2))
        return grad_image, -slopes * grad_height, grad_height, grad_slope


@compile_vectorized
def _clamp_to_unit_range(values: FloatArray) -> FloatArray:
    """Clamp `values`, keeping NaN. The bounds have the dtype of `values`, or numba would promote to float64."""
    zero, one = values.dtype.type(0), values.dtype.type(1)
    result = np.empty_like(values)
    for i in range(len(values)):
        value = zero if values[i] < zero else values[i]
        result[i] = one if value > one else value
    return result


@compile_vectorized
def _forward_plane(
    pixels: FloatArray, starts: FloatArray, heights: FloatArray, slopes: FloatArray, result: FloatArray
) -> None:
    for block_start in range(0, len(pixels), BLOCK_SIZE):
        block = slice(block_start, block_start + BLOCK_SIZE)
        values, output = _clamp_to_unit_range(pixels[block]), result[block]
        for j in range(len(starts)):
            start, height, slope = starts[j], heights[j], slopes[j]
            for i in range(len(values)):
                # With the comparison in this direction, a NaN in the image or the curve propagates.
                output[i] = output[i] if values[i] < start else height + slope * (values[i] - start)


@compile_vectorized
def _compute_segment_gradients(
    pixels: FloatArray, grad_output: FloatArray, starts: FloatArray, grad_height: FloatArray, grad_slope: FloatArray
) -> None:
    zero, last_segment_end = pixels.dtype.type(0), pixels.dtype.type(2)
    totals = np.zeros((2, len(starts)))
    for block_start in range(0, len(pixels), BLOCK_SIZE):
        block = slice(block_start, block_start + BLOCK_SIZE)
        values, gradient = _clamp_to_unit_range(pixels[block]), grad_output[block]
        for j in range(len(starts)):
            start = starts[j]
            end = starts[j + 1] if j + 1 < len(starts) else last_segment_end
            height_sum = slope_sum = zero
            for i in range(len(values)):
                # Multiplying by the mask keeps the loop branch-free, so that it vectorizes.
                masked_gradient = gradient[i] * pixels.dtype.type((values[i] >= start) & (values[i] < end))
                height_sum += masked_gradient
                slope_sum += masked_gradient * (values[i] - start)
            totals[0, j] += height_sum
            totals[1, j] += slope_sum
    grad_height[:] = totals[0]
    grad_slope[:] = totals[1]


@compile_vectorized
def _compute_image_gradient(
    pixels: FloatArray, grad_output: FloatArray, starts: FloatArray, slopes: FloatArray, result: FloatArray
) -> None:
    one = pixels.dtype.type(1)
    for block_start in range(0, len(pixels), BLOCK_SIZE):
        block = slice(block_start, block_start + BLOCK_SIZE)
        values, gradient, output = pixels[block], grad_output[block], result[block]
        output[:] = 0
        for j in range(len(starts)):
            start, slope = starts[j], slopes[j]
            for i in range(len(values)):
                segment_gradient = slope * gradient[i]
                output[i] = segment_gradient if (values[i] >= start) & (values[i] <= one) else output[i]
