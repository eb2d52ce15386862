"""Zero-DCE (CVPR 2020): brightens each pixel along a predicted curve, and trains without clear images."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.preprocessors.filters.precision import force_full_precision
from weatherbench.methods.preprocessors.settings import Count

TARGET_EXPOSURE = 0.6


@force_full_precision
def apply_curves(images: Tensor, curves: Tensor) -> Tensor:
    """Map `images` (B × 3 × H × W) through x ← x + a·(x² − x) for each RGB map a in `curves`.

    `curves` is B × 3n × H × W in [−1, 1]. A negative a brightens.
    """
    for curve in curves.split(3, dim=1):
        images = torch.addcmul(images, curve, images.square() - images)
    return images


def _pool_gray_patches(images: Tensor, patch_size: int) -> Tensor:
    window = (min(patch_size, images.shape[2]), min(patch_size, images.shape[3]))
    return functional.avg_pool2d(images.mean(1, keepdim=True), window)


def compute_smoothness_loss(curves: Tensor) -> Tensor:
    """Return twice the mean squared difference of adjacent pixels in `curves`, summed over maps and axes."""
    differences = [curves.diff(dim=axis) for axis in (2, 3)]
    mean_squares = [difference.square().sum() / max(difference.numel(), 1) for difference in differences]
    return 2 * curves.shape[1] * torch.stack(mean_squares).sum()


def compute_spatial_loss(images: Tensor, enhanced: Tensor) -> Tensor:
    """Return the squared change, from `images` to `enhanced`, of the differences between adjacent 4 × 4 patches."""
    change = functional.pad(_pool_gray_patches(enhanced - images, 4), (1, 1, 1, 1))
    neighbors = [change[..., 1:-1, :-2], change[..., 1:-1, 2:], change[..., :-2, 1:-1], change[..., 2:, 1:-1]]
    return (change[..., 1:-1, 1:-1] - torch.stack(neighbors)).square().sum(0).mean()


def compute_color_loss(enhanced: Tensor) -> Tensor:
    """Return the root of the summed fourth powers of the differences between the channel means of `enhanced`."""
    means = enhanced.mean((2, 3))
    # Unlike sqrt, the norm has a finite gradient at zero, where every gray image lies.
    return torch.linalg.vector_norm((means - means.roll(1, dims=1)).square(), dim=1).mean()


def compute_exposure_loss(enhanced: Tensor) -> Tensor:
    """Return the mean squared distance of the 16 × 16 patch means of `enhanced` from `TARGET_EXPOSURE`."""
    return (_pool_gray_patches(enhanced, 16) - TARGET_EXPOSURE).square().mean()


def _build_convolution(in_channels: int, out_channels: int) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    nn.init.normal_(layer.weight, std=0.02)
    return layer


class CurveNetwork(BatchPreprocessor):
    """Seven layers from `build_layer(in_channels, out_channels)`, `width` wide, that predict `map_count` RGB maps."""

    def __init__(self, build_layer: Callable[[int, int], nn.Module], width: int, map_count: int) -> None:
        super().__init__()
        self.e_conv1 = build_layer(3, width)
        self.e_conv2 = build_layer(width, width)
        self.e_conv3 = build_layer(width, width)
        self.e_conv4 = build_layer(width, width)
        self.e_conv5 = build_layer(2 * width, width)
        self.e_conv6 = build_layer(2 * width, width)
        self.e_conv7 = build_layer(2 * width, 3 * map_count)

    def predict_curves(self, images: Tensor) -> Tensor:
        """Return the curve maps of `images`: B × (3 · map_count) × H × W in [−1, 1], in the dtype of `images`."""
        features1 = self.e_conv1(images.contiguous(memory_format=torch.channels_last)).relu_()
        features2 = self.e_conv2(features1).relu_()
        features3 = self.e_conv3(features2).relu_()
        features4 = self.e_conv4(features3).relu_()
        features5 = self.e_conv5(torch.cat([features3, features4], dim=1)).relu_()
        features6 = self.e_conv6(torch.cat([features2, features5], dim=1)).relu_()
        return self.e_conv7(torch.cat([features1, features6], dim=1)).to(images.dtype).tanh()


class ZeroDce(CurveNetwork):
    """DCE-Net. The layers have the authors' names, so that their state dict loads with the default settings.

    Args:
        width: The channel count of the hidden layers.
        iterations: The number of curves that are applied in series.
    """

    def __init__(self, *, width: Count = 32, iterations: Count = 8) -> None:
        super().__init__(_build_convolution, width, iterations)

    def forward(self, images: Tensor) -> Tensor:
        return apply_curves(images, self.predict_curves(images))

    def compute_loss(self, degraded: Tensor, clear: Tensor) -> Tensor:
        """Return the weighted sum of the authors' four losses on `degraded` (B × 3 × H × W). `clear` is unused."""
        curves = self.predict_curves(degraded)
        enhanced = apply_curves(degraded, curves)
        return (
            200 * compute_smoothness_loss(curves)
            + compute_spatial_loss(degraded, enhanced)
            + 5 * compute_color_loss(enhanced)
            + 10 * compute_exposure_loss(enhanced)
        )
