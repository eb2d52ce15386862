"""The body that `wunet-fast` and `clearview` share: a UNet of residual blocks, with global context at each level."""

from itertools import pairwise
from typing import Annotated

from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.preprocessors.settings import Count

LevelWidths = Annotated[tuple[Count, ...], Meta(min_length=2)]


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.second.weight.data *= 0.3  # no normalization layer limits the variance of the residual sum

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class ResidualUNet(BatchPreprocessor):
    """A base class with the UNet's levels. A subclass adds its input and output layers."""

    follows_detector_size = True

    def _add_levels(self, widths: tuple[int, ...]) -> None:
        """Add one level for each channel count in `widths`. The attribute names are checkpoint keys."""
        self.widths = widths
        self.down = nn.ModuleList([_ResidualBlock(widths[0])])
        self.down.extend(
            nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1), _ResidualBlock(out_channels))
            for in_channels, out_channels in pairwise(widths)
        )
        self.scene = nn.Sequential(
            nn.Conv2d(widths[-1], widths[-1], 1), nn.ReLU(), nn.Conv2d(widths[-1], sum(widths[:-1]), 1)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 1) for out_channels, in_channels in pairwise(widths)
        )
        self.up = nn.ModuleList(_ResidualBlock(width) for width in widths[:-1])

    def _run_unet(self, features: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            features = block(features)
            skips.append(features)
        global_context = self.scene(features.mean((2, 3), keepdim=True)).split(list(self.widths[:-1]), 1)
        for index in reversed(range(len(self.up))):
            upsampled = functional.interpolate(self.narrow[index](features) + global_context[index], scale_factor=2.0)
            skip = skips[index]
            features = self.up[index](skip + upsampled[..., : skip.shape[2], : skip.shape[3]])
        return features
