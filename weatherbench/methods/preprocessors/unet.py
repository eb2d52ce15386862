"""A standard UNet for images of any size."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def pad_to_multiple(images: Tensor, width_divisor: int, height_divisor: int) -> Tensor:
    """Pad `images` (B × C × H × W) to multiples of `width_divisor` and `height_divisor`.

    The last column and the last row are replicated.
    """
    right, bottom = -images.shape[3] % width_divisor, -images.shape[2] % height_divisor
    return functional.pad(images, (0, right, 0, bottom), mode="replicate") if right or bottom else images


def _build_conv_block(in_channels: int, out_channels: int) -> nn.Sequential:
    layers = nn.Sequential()
    for channels in (in_channels, out_channels):
        convolution = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        layers.extend([convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)])
    return layers


class UNet(nn.Module):
    """Maps B × 3 × H × W to the same shape, unbounded.

    Args:
        width: The channel count of the first level.
        depth: How many times the resolution is halved and the channel count doubled.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        widths = [width << level for level in range(depth + 1)]
        encoder_channels = list(pairwise([3, *widths]))
        decoder_channels = list(pairwise(reversed(widths)))
        # These attribute names are checkpoint keys.
        self.down = nn.ModuleList(_build_conv_block(*channels) for channels in encoder_channels)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*channels, 2, stride=2) for channels in decoder_channels)
        self.up = nn.ModuleList(_build_conv_block(*channels) for channels in decoder_channels)
        self.head = nn.Conv2d(width, 3, 1)

    def forward(self, images: Tensor) -> Tensor:
        size_divisor = 1 << len(self.up)
        features = pad_to_multiple(images, size_divisor, size_divisor).contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for level, block in enumerate(self.down):
            if level > 0:
                features = functional.max_pool2d(features, 2)
            features = block(features)
            skips.append(features)
        for upsample, block, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            features = block(torch.cat([skip, upsample(features)], dim=1))
        return self.head(features)[..., : images.shape[2], : images.shape[3]]
