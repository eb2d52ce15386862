"""MSBDN-DFF (CVPR 2020): a dehazing U-Net with a boosted decoder and dense feature fusion. For inference only."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.preprocessors.restorer import LargeRestorer
from weatherbench.structures.images import Size

LEVEL_WIDTHS = (16, 32, 64, 128, 256)
DEEPEST_LEVEL = len(LEVEL_WIDTHS) - 1
SIZE_DIVISOR = 1 << DEEPEST_LEVEL
MIN_LENGTH = 2 * SIZE_DIVISOR  # reflection padding needs two pixels at the deepest level
MIDDLE_BLOCK_COUNT = 18
RESIDUAL_SCALE = 0.1


def _build_sequence(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _build_convolution(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, padding_mode="reflect")
    return _build_sequence(conv2d=layer)


class ResidualBlock(nn.Module):
    """Two convolutions, whose scaled output is added to the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _build_convolution(width, width), _build_convolution(width, width)
        self.relu = nn.PReLU()

    def forward(self, features: Tensor) -> Tensor:
        return features.add(self.conv2(self.relu(self.conv1(features))), alpha=RESIDUAL_SCALE)


class FusionBlock(nn.Module):
    """Corrects the features of `level` by back-projection to the finer levels (encoder) or the coarser ones."""

    def __init__(self, level: int, is_encoder: bool) -> None:
        super().__init__()
        self.is_encoder = is_encoder
        # The finer width of each pair of adjacent levels, starting at `level`.
        widths = LEVEL_WIDTHS[:level][::-1] if is_encoder else LEVEL_WIDTHS[level:-1]
        self.down_convs = nn.ModuleList(
            _build_sequence(conv=nn.Conv2d(width, 2 * width, 4, 2, 1), act=nn.PReLU()) for width in widths
        )
        self.up_convs = nn.ModuleList(
            _build_sequence(deconv=nn.ConvTranspose2d(2 * width, width, 4, 2, 1), act=nn.PReLU()) for width in widths
        )

    def forward(self, features: Tensor, earlier_features: Sequence[Tensor]) -> Tensor:
        """Fuse `features` with `earlier_features`, which has one map for each other level, the farthest first."""
        outward, inward = (self.up_convs, self.down_convs) if self.is_encoder else (self.down_convs, self.up_convs)
        for index, target in enumerate(earlier_features):
            steps = range(len(earlier_features) - index)
            projection = features
            for step in steps:
                projection = outward[step](projection)
            difference = projection - target
            for step in reversed(steps):
                difference = inward[step](difference)
            features = features + difference
        return features


class Msbdn(LargeRestorer):
    """The layers have the authors' names. An image's edge is repeated up to a multiple of `SIZE_DIVISOR`."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_input = _build_convolution(3, LEVEL_WIDTHS[0], 11)
        self.conv_output = _build_convolution(LEVEL_WIDTHS[0], 3)
        self.dehaze = _build_sequence(
            **{f"res{index}": ResidualBlock(LEVEL_WIDTHS[-1]) for index in range(MIDDLE_BLOCK_COUNT)}
        )
        for level, width in enumerate(LEVEL_WIDTHS[:-1]):
            for name in (f"dense{level}", f"dense_{level + 1}"):
                self.add_module(name, nn.Sequential(*(ResidualBlock(width) for _ in range(3))))
            self.add_module(f"conv{2 << level}x", _build_convolution(width, 2 * width, stride=2))
            self.add_module(f"convd{2 << level}x", _build_sequence(conv2d=nn.ConvTranspose2d(2 * width, width, 3, 2)))
            self.add_module(f"fusion{level + 1}", FusionBlock(level + 1, is_encoder=True))
            self.add_module(f"fusion_{level + 1}", FusionBlock(level, is_encoder=False))

    def restore_images(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        size = Size(max(width, MIN_LENGTH), max(height, MIN_LENGTH)).round_up_to_stride(SIZE_DIVISOR)
        padded = functional.pad(images, (0, size.width - width, 0, size.height - height), mode="replicate")
        return self._decode(*self._encode(padded))[..., :height, :width]

    def _encode(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the features of the deepest level, and the skip connection of each other level."""
        fused, skips = [self.conv_input(images)], []
        for level in range(DEEPEST_LEVEL):
            skips.append(self.get_submodule(f"dense{level}")(fused[-1]) + fused[-1])
            downsampled = self.get_submodule(f"conv{2 << level}x")(skips[-1])
            fused.append(self.get_submodule(f"fusion{level + 1}")(downsampled, fused))
        return self.dehaze(2 * fused[-1]) + fused[-1], skips

    def _decode(self, features: Tensor, skips: list[Tensor]) -> Tensor:
        outputs = [features]
        for level, skip in reversed(list(enumerate(skips))):
            upsampled = self.get_submodule(f"convd{2 << level}x")(outputs[-1])  # one pixel too large
            upsampled = functional.interpolate(upsampled, skip.shape[2:], mode="bilinear")
            boosted = self.get_submodule(f"dense_{level + 1}")(upsampled + skip) + skip
            outputs.append(self.get_submodule(f"fusion_{level + 1}")(boosted, outputs))
        return self.conv_output(outputs[-1])
