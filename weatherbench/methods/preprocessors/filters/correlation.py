"""Cross-correlation with a separate kernel for each channel of each image, and reflection padding."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from weatherbench.methods.preprocessors.filters import planes
from weatherbench.methods.preprocessors.filters.correlation_kernels import (
    compute_image_gradient,
    compute_kernel_gradient,
    correlate_plane,
)
from weatherbench.methods.preprocessors.filters.regions import HEIGHT_AXIS, WIDTH_AXIS, get_extents, map_regions


def correlate_planes(images: Tensor, kernels: Tensor, regions: Tensor | None = None) -> Tensor:
    """Correlate `images` (B × C × H × W) with `kernels` (B × C × h × w, h and w odd). The result is B × C × H × W.

    As in `conv2d`, the kernels are not flipped. The reflection does not repeat the edge pixel, and is applied
    repeatedly where an image is smaller than the kernel. With `regions`, it starts at the border of each region.
    """
    if not planes.can_use_cpu_kernels(images):
        return _correlate_with_torch(images, kernels, regions)
    if regions is not None:
        return map_regions(_CpuCorrelation.apply, images, regions, kernels)
    return _CpuCorrelation.apply(images, kernels)


def _correlate_with_torch(images: Tensor, kernels: Tensor, regions: Tensor | None) -> Tensor:
    padded = _pad_by_reflection(images, int(kernels.shape[2]) // 2, int(kernels.shape[3]) // 2, regions)
    weights = kernels.flatten(0, 1)[:, None]
    return functional.conv2d(padded.flatten(0, 1)[None], weights, groups=weights.shape[0]).reshape(images.shape)


def _pad_by_reflection(images: Tensor, row_count: int, column_count: int, regions: Tensor | None) -> Tensor:
    """Add `row_count` rows and `column_count` columns to each side of `images`, without uploading indices."""
    if regions is None and row_count < int(images.shape[2]) and column_count < int(images.shape[3]):
        return functional.pad(images, (column_count, column_count, row_count, row_count), mode="reflect")
    for axis, margin in ((HEIGHT_AXIS, row_count), (WIDTH_AXIS, column_count)):
        if margin == 0:
            continue
        positions = torch.arange(-margin, images.shape[axis] + margin, device=images.device)
        if regions is None:
            indices = _reflect_positions(positions, positions.new_full((), int(images.shape[axis])))
            images = images.index_select(axis, indices)
        else:
            starts, lengths = get_extents(regions, axis)
            indices = starts + _reflect_positions(positions - starts, lengths)
            indices = indices[:, None, :, None] if axis == HEIGHT_AXIS else indices[:, None, None, :]
            shape = [-1 if dimension == axis else length for dimension, length in enumerate(images.shape)]
            images = images.gather(axis, indices.expand(shape))
    return images


def _reflect_positions(positions: Tensor, lengths: Tensor) -> Tensor:
    """Map integer `positions` into [0, `lengths`) by repeated reflection."""
    periods = (2 * lengths - 2).clamp(min=1)
    phases = positions.abs() % periods
    return phases.minimum(periods - phases)


class _CpuCorrelation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(images, kernels)
        result = images.new_empty(images.shape)
        planes.map_planes(correlate_plane, images, kernels, result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor | None]:
        images, kernels = ctx.saved_tensors
        grad_image = grad_kernel = None
        if ctx.needs_input_grad[0]:
            grad_image = images.new_empty(images.shape)
            planes.map_planes(compute_image_gradient, grad_output, kernels, grad_image)
        if ctx.needs_input_grad[1]:
            grad_kernel = kernels.new_empty(kernels.shape)
            planes.map_planes(compute_kernel_gradient, images, grad_output, grad_kernel)
        return grad_image, grad_kernel
