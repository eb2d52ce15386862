"""A small restorer for real weather, for any detector and camera.

It predicts only the parameters of a veil, so it adds no texture that would differ between synthetic and real images.
"""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.preprocessors.filters.equalization import equalize_contrast
from weatherbench.methods.preprocessors.residual_unet import LevelWidths, ResidualUNet

THUMBNAIL_SIZE = 128
CELL_SIZE = 4  # in pixels of the thumbnail
MIN_CONTRAST = 0.005
MAX_GAIN = 5  # the reciprocal of the lowest transmission
INITIAL_GAIN_LOGIT = -3
COLOR_SCALE = 0.2  # so that the network's outputs are of the order of 1


class Clearview(ResidualUNet):
    """Removes a predicted veil and color cast, and then equalizes the local contrast.

    Args:
        widths: The channel count of each UNet level, starting at 32 × 32 cells.
        clip_limit: The equalization's contrast limit, as in CLAHE. Zero omits the equalization.
    """

    def __init__(
        self, *, widths: LevelWidths = (32, 32, 48, 64), clip_limit: Annotated[float, Meta(ge=0)] = 2.0
    ) -> None:
        super().__init__()
        self.clip_limit = clip_limit
        self.stem = nn.Conv2d(6, widths[0], 1)
        self._add_levels(widths)
        self.head = nn.Conv2d(widths[0], 7, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        restored = _compress_range(self.remove_veil(images))
        return equalize_contrast(restored, self.clip_limit) if self.clip_limit else restored

    def remove_veil(self, images: Tensor) -> Tensor:
        """Invert the scattering model for `images`, B × 3 × H × W RGB in [0, 1], and correct their white balance."""
        images = images.contiguous()
        statistics, mean_color = _compute_cell_statistics(images)
        gain_logits, colors = self.head(self._run_unet(self.stem(statistics))).to(images.dtype).split([1, 6], 1)
        airlight_offset, log_white_balance = (COLOR_SCALE * colors.mean((2, 3), keepdim=True)).split(3, 1)
        # The gain is at least 1. A pixel loss would otherwise erase distant objects, whose contrast is near the noise.
        gain = 1 + (MAX_GAIN - 1) * (gain_logits + INITIAL_GAIN_LOGIT).sigmoid()
        gain = functional.interpolate(gain.contiguous(), images.shape[2:], mode="bilinear")
        airlight = mean_color + airlight_offset
        return torch.addcmul(airlight, gain, images - airlight) * log_white_balance.exp()

    def compute_loss(self, degraded: Tensor, clear: Tensor) -> Tensor:
        """Return the L1 loss against `clear`, before the equalization."""
        return functional.l1_loss(self.remove_veil(degraded), clear)


def _compress_range(images: Tensor) -> Tensor:
    """Scale each of `images` that exceeds [0, 1] into that range. Clipping would erase dark and bright objects."""
    smoothed = functional.avg_pool2d(images, 2, ceil_mode=True)  # so that no single pixel sets the range
    low = smoothed.amin((1, 2, 3), keepdim=True).clamp(max=0)
    high = smoothed.amax((1, 2, 3), keepdim=True).clamp(min=1)
    return (images - low) / (high - low)


def _compute_cell_statistics(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean color, minimum, maximum and log contrast of each cell, and the mean color of each image."""
    thumbnails = functional.interpolate(images, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), mode="bilinear")
    colors = functional.avg_pool2d(thumbnails, CELL_SIZE)
    minima = -functional.max_pool2d(-thumbnails.amin(1, keepdim=True), CELL_SIZE)
    maxima = functional.max_pool2d(thumbnails.amax(1, keepdim=True), CELL_SIZE)
    deviations = (thumbnails - functional.interpolate(colors, scale_factor=CELL_SIZE)).abs().mean(1, keepdim=True)
    log_contrast = (functional.avg_pool2d(deviations, CELL_SIZE) + MIN_CONTRAST).log() + 3.5
    statistics = torch.cat([4 * torch.cat([colors, minima, maxima], 1) - 2, log_contrast], 1)
    return statistics.contiguous(memory_format=torch.channels_last), colors.mean((2, 3), keepdim=True)
