"""The six filters that IA-YOLO and GDIP share. Equation numbers are those of the ERUP paper, which restates them.

In each filter, `images` is B × 3 × H × W RGB floats in about [0, 1]. The result has the same shape and is not clamped.
The optional `regions` exclude the padding of a training batch: see the module of that name.
"""

import math

import torch
from torch import Tensor

from weatherbench.methods.preprocessors.filters.correlation import correlate_planes
from weatherbench.methods.preprocessors.filters.polyline import apply_polyline
from weatherbench.methods.preprocessors.filters.precision import force_full_precision
from weatherbench.methods.preprocessors.filters.regions import create_region_mask


def map_to_range(logits: Tensor, low: float, high: float) -> Tensor:
    """Map unbounded `logits` to [`low`, `high`] with tanh. Zero maps to the midpoint."""
    return low + (high - low) * (1 + logits.tanh()) / 2


def map_to_ratio(logits: Tensor, max_ratio: float) -> Tensor:
    """Map unbounded `logits` to [1 / `max_ratio`, `max_ratio`] with tanh. Zero maps to 1."""
    return max_ratio ** logits.tanh()


def compute_luminance(colors: Tensor) -> Tensor:
    """Return the luminance, B × 1 × …, of the RGB `colors`, B × 3 × …."""
    red, green, blue = colors.split(1, dim=1)
    return 0.27 * red + 0.67 * green + 0.06 * blue


def apply_gaussian_blur(images: Tensor, kernel_size: int, sigma: float, regions: Tensor | None = None) -> Tensor:
    """Blur `images` (B × C × H × W) with a normalized Gaussian. `kernel_size` (odd) and `sigma` are in pixels."""
    offsets = torch.arange(kernel_size, dtype=images.dtype, device=images.device) - kernel_size // 2
    row_kernels = (-0.5 * (offsets / sigma) ** 2).softmax(0).expand(*images.shape[:2], 1, kernel_size)
    return correlate_planes(correlate_planes(images, row_kernels, regions), row_kernels.transpose(2, 3), regions)


def estimate_atmospheric_light(images: Tensor, regions: Tensor | None = None) -> Tensor:
    """Return the mean color, B × 3 × 1 × 1, of the 0.1% of pixels of each of `images` with the highest dark channel."""
    pixels = images.flatten(2)
    dark_channel = pixels.detach().amin(1, keepdim=True)
    max_pixel_count = max(dark_channel.shape[2] // 1000, 1)
    pixel_count: Tensor | int = max_pixel_count
    if regions is None:
        threshold = dark_channel.topk(max_pixel_count, sorted=False).values.amin(2, keepdim=True)
    else:
        mask = create_region_mask(images, regions).flatten(2)
        dark_channel = dark_channel.where(mask, -math.inf)
        pixel_count = (mask.sum(2, keepdim=True) // 1000).clamp(min=1)
        threshold = dark_channel.topk(max_pixel_count).values.gather(2, pixel_count - 1)
    # 8-bit images have ties at the threshold. Tied pixels get equal weights, so that no device's sort order matters.
    above_mask = (dark_channel > threshold).to(images.dtype)
    tie_mask = (dark_channel == threshold).to(images.dtype)
    tie_weight = (pixel_count - above_mask.sum(2, keepdim=True)) / tie_mask.sum(2, keepdim=True)
    weights = above_mask + tie_mask * tie_weight
    return ((pixels * weights).sum(2, keepdim=True) / pixel_count)[..., None]


@force_full_precision
def apply_defog(images: Tensor, strength: Tensor, *, regions: Tensor | None = None) -> Tensor:
    """Defog `images` by Eq. 8 and 9, without a window. `strength` is ω, B × 1 in [0, 1]; 0 is the identity."""
    atmospheric_light = estimate_atmospheric_light(images, regions)
    # The clamp avoids a division by zero on a black image.
    dark_channel = (images / atmospheric_light.clamp_min(1e-4)).amin(1, keepdim=True)
    transmission = (1 - strength[..., None, None] * dark_channel).clamp_min(0.01)
    return (images - atmospheric_light) / transmission + atmospheric_light


@force_full_precision
def apply_white_balance(images: Tensor, gains: Tensor) -> Tensor:
    """Multiply `images` by `gains` (B × 3, positive), normalized so that gray keeps its luminance."""
    return images * (gains / (compute_luminance(gains) + 1e-5))[..., None, None]


@force_full_precision
def apply_gamma(images: Tensor, exponent: Tensor, min_value: float = 1e-4) -> Tensor:
    """Raise `images` to `exponent` (B × 1), after clamping to `min_value`, which keeps the gradient finite at 0."""
    return (images.clamp_min(min_value).log() * exponent[..., None, None]).exp()


@force_full_precision
def apply_tone_curve(images: Tensor, slopes: Tensor) -> Tensor:
    """Map each channel of `images` through Eq. 3. `slopes` (B × L, positive) are relative, over L equal intervals."""
    cumulative_slopes = torch.nn.functional.pad(slopes.cumsum(1), (1, 0))
    knot_y = (cumulative_slopes / cumulative_slopes[:, -1:])[:, None].expand(-1, 3, -1)
    knot_x = torch.linspace(0, 1, knot_y.shape[2], dtype=knot_y.dtype, device=knot_y.device).expand_as(knot_y)
    return apply_polyline(images, knot_x, knot_y)


@force_full_precision
def apply_contrast(images: Tensor, strength: Tensor) -> Tensor:
    """Adjust the contrast of `images` by Eq. 1 and 2. `strength` is B × 1 in [−1, 1]; 0 is the identity."""
    luminance = compute_luminance(images).clamp(0, 1)
    # sin²(x/2) is (1 − cos x)/2 without the cancellation in dark pixels.
    gain = (luminance * (math.pi / 2)).sin().square() / (luminance + 1e-6)
    return images * (1 + strength[..., None, None] * (gain - 1))


@force_full_precision
def apply_unsharp_mask(
    images: Tensor, strength: Tensor, kernel_size: int, sigma: float, *, regions: Tensor | None = None
) -> Tensor:
    """Sharpen `images` by Eq. 4.

    Args:
        images: B × 3 × H × W.
        strength: λ, B × 1. Zero is the identity.
        kernel_size: The edge length of the Gaussian kernel, in pixels. It must be odd.
        sigma: The standard deviation of the Gaussian, in pixels.
        regions: The part of each image that is not padding.
    """
    detail = images - apply_gaussian_blur(images, kernel_size, sigma, regions)
    return torch.addcmul(images, detail, strength[..., None, None])
