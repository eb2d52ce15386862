"""ERUP's kernel-based local (KBL) filter."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from weatherbench.methods.preprocessors.filters import planes
from weatherbench.methods.preprocessors.filters.correlation import correlate_planes
from weatherbench.methods.preprocessors.filters.correlation_kernels import (
    compute_image_gradient,
    compute_kernel_gradient,
    correlate_plane,
)
from weatherbench.methods.preprocessors.filters.planes import FloatArray
from weatherbench.methods.preprocessors.filters.precision import force_full_precision
from weatherbench.methods.preprocessors.filters.regions import map_regions


@force_full_precision
def apply_kbl(images: Tensor, kernels: Tensor, *, regions: Tensor | None = None) -> Tensor:
    """Filter `images` (B × 3 × H × W), or their `regions`, by Eq. 14. The result is not clamped.

    `kernels` is B × 2 × 3 × k × k, with k odd: K1 (gain) and K2 (offset) for each channel. Zeros are the identity.
    """
    if not planes.can_use_cpu_kernels(images):
        gain, offset = (correlate_planes(images, kernel, regions) for kernel in kernels.unbind(1))
        return images * gain + offset + images
    if regions is not None:
        return map_regions(apply_kbl, images, regions, kernels)
    return _CpuKbl.apply(images.contiguous(), *kernels.unbind(1))


class _CpuKbl(torch.autograd.Function):
    """Eq. 14 fused per plane, so that the plane stays in the cache and no torch thread competes for the cores."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, gain_kernel: Tensor, offset_kernel: Tensor) -> Tensor:
        gain, result = torch.empty_like(images), torch.empty_like(images)
        planes.map_planes(_forward_plane, images, gain_kernel, offset_kernel, gain, result)
        ctx.save_for_backward(images, gain_kernel, offset_kernel, gain)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        needs_image_gradient = ctx.needs_input_grad[0]
        saved_tensors = ctx.saved_tensors
        grad_image, grad_gain_kernel, grad_offset_kernel = (
            tensor.new_empty(tensor.shape) for tensor in saved_tensors[:3]
        )
        planes.map_planes(
            partial(_backward_plane, needs_image_gradient),
            *saved_tensors,
            grad_output,
            grad_image,
            grad_gain_kernel,
            grad_offset_kernel,
        )
        return grad_image if needs_image_gradient else None, grad_gain_kernel, grad_offset_kernel


def _forward_plane(
    plane: FloatArray, gain_kernel: FloatArray, offset_kernel: FloatArray, gain: FloatArray, result: FloatArray
) -> None:
    correlate_plane(plane, gain_kernel, gain)
    correlate_plane(plane, offset_kernel, result)
    gain += 1
    result += plane * gain


def _backward_plane(needs_image_gradient: bool, *arrays: FloatArray) -> None:
    plane, gain_kernel, offset_kernel, gain, grad_output, grad_image, grad_gain_kernel, grad_offset_kernel = arrays
    grad_gain = grad_output * plane
    compute_kernel_gradient(plane, grad_gain, grad_gain_kernel)
    compute_kernel_gradient(plane, grad_output, grad_offset_kernel)
    if needs_image_gradient:
        grad_image_from_offset = np.empty_like(plane)
        compute_image_gradient(grad_gain, gain_kernel, grad_image)
        compute_image_gradient(grad_output, offset_kernel, grad_image_from_offset)
        grad_image += grad_image_from_offset
        grad_image += grad_output * gain
