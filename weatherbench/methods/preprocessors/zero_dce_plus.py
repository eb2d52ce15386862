"""Zero-DCE++ (TPAMI 2021): Zero-DCE with separable convolutions and one low-resolution curve. For inference only."""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.preprocessors.zero_dce import CurveNetwork, apply_curves

WIDTH = 32
ITERATION_COUNT = 8
DOWNSAMPLING_FACTOR = 12


def _build_separable_convolution(in_channels: int, out_channels: int) -> nn.Module:
    depthwise = nn.Conv2d(in_channels, in_channels, 3, padding=1, groups=in_channels)
    return nn.Sequential(OrderedDict(depth_conv=depthwise, point_conv=nn.Conv2d(in_channels, out_channels, 1)))


class ZeroDcePlus(CurveNetwork):
    """The authors crop an image to a multiple of `DOWNSAMPLING_FACTOR`; here the curve map is resized to fit it."""

    follows_detector_size = True

    def __init__(self) -> None:
        super().__init__(_build_separable_convolution, WIDTH, map_count=1)

    def forward(self, images: Tensor) -> Tensor:
        reduced_shape = [max(length // DOWNSAMPLING_FACTOR, 1) for length in images.shape[2:]]
        curve = self.predict_curves(functional.interpolate(images, reduced_shape, mode="bilinear"))
        curve = functional.interpolate(curve, images.shape[2:], mode="bilinear", align_corners=True)
        for _ in range(ITERATION_COUNT):
            images = apply_curves(images, curve)
        return images
