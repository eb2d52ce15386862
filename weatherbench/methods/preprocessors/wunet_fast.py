"""A restorer for WUNet's task with a lower latency than the detector that follows it.

No layer runs at the image's resolution. From cells of 4 × 4 pixels, it predicts a gain and an offset per pixel.
"""

from collections.abc import Callable
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.preprocessors.residual_unet import LevelWidths, ResidualUNet
from weatherbench.methods.preprocessors.settings import Count
from weatherbench.methods.preprocessors.unet import pad_to_multiple

CELL_SIZE = 4
PIXELS_PER_CELL = CELL_SIZE * CELL_SIZE
SMOOTHING_RADIUS = 4  # in cells, for the local mean and contrast
MIN_CONTRAST = 0.01
OUTPUT_SCALE = 0.1  # about an image's contrast, so that the network's outputs are of the order of 1


class FastWUNet(ResidualUNet):
    """A UNet on pixel-unshuffled images. It is initialized to the identity.

    Args:
        widths: The channel count of each UNet level, starting at stride 4.
        head_width: The channel count of the head's hidden layer.
        feature_weight: The weight of the feature term of the loss. Zero omits the term.
    """

    def __init__(
        self,
        *,
        widths: LevelWidths = (32, 48, 64, 96),
        head_width: Count = 48,
        feature_weight: Annotated[float, Meta(ge=0)] = 1.0,
    ) -> None:
        super().__init__()
        self.feature_weight = feature_weight
        # These attribute names are checkpoint keys.
        self.pixels, self.light = nn.Conv2d(3 * PIXELS_PER_CELL, widths[0], 1), nn.Conv2d(2, widths[0], 1)
        self._add_levels(widths)
        self.widen, self.pixels_again = (
            nn.Conv2d(widths[0], head_width, 1),
            nn.Conv2d(3 * PIXELS_PER_CELL, head_width, 1),
        )
        self.head = nn.Conv2d(head_width, 2 * PIXELS_PER_CELL + 3, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        padded = pad_to_multiple(images, CELL_SIZE, CELL_SIZE).contiguous(memory_format=torch.channels_last)
        cells = functional.pixel_unshuffle(padded, CELL_SIZE)
        # Dense fog leaves a tenth of the contrast. Local normalization makes its input similar to that of thin fog.
        mean = _apply_box_filter(cells.mean(1, keepdim=True))
        centered = cells - mean
        contrast = _apply_box_filter(centered.abs().mean(1, keepdim=True)) + MIN_CONTRAST
        detail = centered / contrast
        local_statistics = torch.cat([4 * mean - 2, contrast.log() + 2.5], 1)
        local_statistics = local_statistics.contiguous(memory_format=torch.channels_last)

        features = self._run_unet(self.pixels(detail) + self.light(local_statistics))
        outputs = self.head((self.widen(features) + self.pixels_again(detail)).relu_()).float() * OUTPUT_SCALE
        # Fog, rain and snow are gray: a pixel's three channels share a gain and an offset, and a cell has one tint.
        gain, offset, tint = outputs.permute(0, 2, 3, 1).split([PIXELS_PER_CELL, PIXELS_PER_CELL, 3], 3)
        shifted = _group_by_color(cells) + offset[..., None, :]
        restored = torch.addcmul(shifted, gain[..., None, :], _group_by_color(detail))
        restored = (restored + tint[..., None]).flatten(3).permute(0, 3, 1, 2)
        return functional.pixel_shuffle(restored, CELL_SIZE)[..., : images.shape[2], : images.shape[3]]

    def compute_guided_loss(
        self, degraded: Tensor, clear: Tensor, extract_features: Callable[[Tensor], list[Tensor]]
    ) -> dict[str, Tensor]:
        """Return the loss terms "pixels" (L1) and, unless `feature_weight` is 0, "features" (normalized MSE).

        Args:
            degraded: The input images, B × 3 × H × W RGB in [0, 1].
            clear: The target images, of the same shape.
            extract_features: Returns the feature maps of a frozen detector for a batch of images.
        """
        restored = self(degraded)
        terms = {"pixels": functional.l1_loss(restored, clear)}
        if self.feature_weight:
            with torch.no_grad():
                target_features = [level.float() for level in extract_features(clear)]
            errors = [
                functional.mse_loss(predicted.float(), target) / (target.var() + 1e-8)
                for predicted, target in zip(extract_features(restored), target_features, strict=True)
            ]
            terms["features"] = self.feature_weight * torch.stack(errors).mean()
        return terms


def _apply_box_filter(plane: Tensor) -> Tensor:
    window_size = 2 * SMOOTHING_RADIUS + 1
    row_means = functional.avg_pool2d(plane, (1, window_size), 1, (0, SMOOTHING_RADIUS), count_include_pad=False)
    return functional.avg_pool2d(row_means, (window_size, 1), 1, (SMOOTHING_RADIUS, 0), count_include_pad=False)


def _group_by_color(cells: Tensor) -> Tensor:
    """View `cells` (B × 48 × h × w) as B × h × w × 3 × 16, which is their order in channels-last memory."""
    return cells.permute(0, 2, 3, 1).unflatten(3, (3, PIXELS_PER_CELL))
