"""PReNet (CVPR 2019): removes rain in six passes of one small recurrent network. For inference only."""

import torch
from torch import Tensor, nn

from weatherbench.methods.preprocessors.restorer import LargeRestorer

PASS_COUNT = 6
WIDTH = 32
BLOCK_NAMES = tuple(f"res_conv{number}" for number in range(1, 6))


def _build_convolution(in_channels: int, out_channels: int = WIDTH) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


class PReNet(LargeRestorer):
    """The layers have the names in the authors' state dict."""

    def __init__(self) -> None:
        super().__init__()
        self.conv0 = nn.Sequential(_build_convolution(6), nn.ReLU(inplace=True))
        self.conv_i, self.conv_f, self.conv_o = (
            nn.Sequential(_build_convolution(2 * WIDTH), nn.Sigmoid()) for _ in range(3)
        )
        self.conv_g = nn.Sequential(_build_convolution(2 * WIDTH), nn.Tanh())
        for name in BLOCK_NAMES:
            layers = [layer for _ in range(2) for layer in (_build_convolution(WIDTH), nn.ReLU(inplace=True))]
            self.add_module(name, nn.Sequential(*layers))
        self.conv = nn.Sequential(_build_convolution(WIDTH, 3))

    def restore_images(self, images: Tensor) -> Tensor:
        estimate = images
        hidden = cell = images.new_zeros(len(images), *images.shape[2:], WIDTH).permute(0, 3, 1, 2)  # channels last
        for pass_index in range(PASS_COUNT):
            gate_input = torch.cat([self.conv0(torch.cat([images, estimate], 1)), hidden], 1)
            update = self.conv_i(gate_input).mul_(self.conv_g(gate_input))
            cell = update.addcmul_(self.conv_f(gate_input), cell) if pass_index else update
            features = hidden = self.conv_o(gate_input).mul_(cell.tanh())
            for name in BLOCK_NAMES:
                features = self.get_submodule(name)(features).add_(features).relu_()
            estimate = self.conv(features) + images
        return estimate
