"""Conversion between RGB and HSV. Every channel is in [0, 1]; hue is a fraction of 360 degrees."""

import torch
from torch import Tensor


def convert_rgb_to_hsv(images: Tensor) -> Tensor:
    """Convert `images` (B × 3 × H × W floats) to HSV. Gray has hue 0, and black has saturation 0."""
    red, green, blue = images.unbind(1)
    value = images.amax(1)
    chroma = value - images.amin(1)
    divisor = chroma.masked_fill(chroma == 0, 1)
    hue_sector = torch.where(
        value == red,
        (green - blue) / divisor,
        torch.where(value == green, 2 + (blue - red) / divisor, 4 + (red - green) / divisor),
    )
    hue = hue_sector / 6 % 1
    saturation = chroma / value.masked_fill(value == 0, 1)
    return torch.stack([hue, saturation, value], dim=1)


def convert_hsv_to_rgb(images: Tensor) -> Tensor:
    """Convert unbounded `images` (B × 3 × H × W floats) to RGB. Hue wraps around; saturation and value are clamped."""
    hue, saturation, value = images.split(1, dim=1)
    channel_offsets = torch.arange(5, 0, -2, dtype=images.dtype, device=images.device)
    hue_sector = (6 * hue + channel_offsets[:, None, None]) % 6
    return value.clamp(0, 1) * (1 - saturation.clamp(0, 1) * torch.minimum(hue_sector, 4 - hue_sector).clamp(0, 1))
