"""GDIP's min-max normalization."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from weatherbench.methods.preprocessors.filters import planes
from weatherbench.methods.preprocessors.filters.planes import FloatArray, compile_vectorized

MIN_VALUE_RANGE = 1e-6  # a smaller range of values is rounding error


def normalize_min_max(images: Tensor) -> Tensor:
    """Rescale each of `images` (B × 3 × H × W) to [0, 1] over all its channels. A constant image is unchanged."""
    if images.requires_grad and planes.can_use_cpu_kernels(images):
        return _CpuNormalization.apply(images)
    return _rescale_images(images, *_find_extremes(images))


def _find_extremes(images: Tensor) -> tuple[Tensor, Tensor]:
    return images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)


def _rescale_images(images: Tensor, low: Tensor, high: Tensor) -> Tensor:
    is_constant = high - low < MIN_VALUE_RANGE
    return (images - low.masked_fill(is_constant, 0)) / (high - low).masked_fill(is_constant, 1)


class _CpuNormalization(torch.autograd.Function):
    """Computes the gradient in two passes over an image, where autograd takes about twenty."""

    @staticmethod
    def forward(ctx: Any, images: Tensor) -> Tensor:
        low, high = _find_extremes(images)
        ctx.save_for_backward(images, torch.cat([low, high], dim=1))
        return _rescale_images(images, low, high)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        grad_image = grad_output.new_empty(grad_output.shape)
        tensors = *ctx.saved_tensors, grad_output, grad_image
        planes.map_planes(_compute_image_gradient, *(tensor.flatten(1)[:, None] for tensor in tensors))
        return grad_image


@compile_vectorized
def _compute_image_gradient(
    pixels: FloatArray, extremes: FloatArray, grad_output: FloatArray, result: FloatArray
) -> None:
    """As in `amin` and `amax`, tied `pixels` share the gradient of their extreme equally."""
    low, high = extremes[0], extremes[1]
    if high - low < MIN_VALUE_RANGE:
        result[:] = grad_output
        return
    gradient_sum = weighted_sum = 0.0
    low_count = high_count = 0
    for i in range(len(pixels)):
        gradient_sum += grad_output[i]
        weighted_sum += grad_output[i] * (pixels[i] - low)
        low_count += 1 if pixels[i] == low else 0
        high_count += 1 if pixels[i] == high else 0
    scale = 1.0 / (high - low)
    grad_range = -weighted_sum * scale**2
    grad_low = (-gradient_sum * scale - grad_range) / max(low_count, 1)  # a NaN has no ties
    grad_high = grad_range / max(high_count, 1)
    for i in range(len(pixels)):
        grad_extreme = (grad_low if pixels[i] == low else 0.0) + (grad_high if pixels[i] == high else 0.0)
        result[i] = grad_output[i] * scale + grad_extreme
