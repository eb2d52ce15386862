"""GridDehazeNet (ICCV 2019): dehazing by a grid of dense blocks on three scales. For inference only."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from weatherbench.methods.preprocessors.restorer import LargeRestorer

ROW_WIDTHS = (16, 32, 64)  # the channel counts at full, half and quarter size
COLUMN_COUNT = 6
DOWNSAMPLING_COLUMN_COUNT = 3  # the remaining columns upsample
DENSE_LAYER_COUNT = 4
GROWTH_RATE = 16


def _convolve_concatenation(layer: nn.Module, inputs: list[Tensor]) -> Tensor:
    """Return `layer(torch.cat(inputs, 1))` as a sum of convolutions, which avoids copying the wide concatenation."""
    assert isinstance(layer, nn.Conv2d)
    weights = layer.weight.split([features.shape[1] for features in inputs], 1)
    output = functional.conv2d(inputs[0], weights[0], layer.bias, padding=layer.padding)
    for features, weight in zip(inputs[1:], weights[1:], strict=True):
        output += functional.conv2d(features, weight, padding=layer.padding)
    return output


class DenseBlock(nn.Module):
    """A residual block in which each convolution reads the outputs of all earlier ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.residual_dense_layers = nn.ModuleList(
            nn.ModuleDict({"conv": nn.Conv2d(width + index * GROWTH_RATE, GROWTH_RATE, 3, padding=1)})
            for index in range(DENSE_LAYER_COUNT)
        )
        self.conv_1x1 = nn.Conv2d(width + DENSE_LAYER_COUNT * GROWTH_RATE, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [features]
        for layer in self.residual_dense_layers:
            outputs.append(_convolve_concatenation(layer.get_submodule("conv"), outputs).relu_())
        return _convolve_concatenation(self.conv_1x1, outputs).add_(features)


class DownsamplingBlock(nn.Module):
    """Halves the size, rounding up, and doubles the `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, stride=2, padding=1)
        self.conv2 = nn.Conv2d(width, 2 * width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return self.conv2(self.conv1(features).relu_()).relu_()


class UpsamplingBlock(nn.Module):
    """Doubles the size, to `output_shape`, and halves the `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.deconv = nn.ConvTranspose2d(width, width, 3, stride=2, padding=1)
        self.conv = nn.Conv2d(width, width // 2, 3, padding=1)

    def forward(self, features: Tensor, output_shape: torch.Size) -> Tensor:
        return self.conv(self.deconv(features, output_size=output_shape).relu_()).relu_()


class GridDehazeNet(LargeRestorer):
    """The layers have the names in the authors' state dict. Those of the grid are keyed `ROW_COLUMN`."""

    def __init__(self) -> None:
        super().__init__()
        self.coefficient = nn.Parameter(torch.ones(len(ROW_WIDTHS), COLUMN_COUNT, 2, max(ROW_WIDTHS)))
        self.conv_in = nn.Conv2d(3, ROW_WIDTHS[0], 3, padding=1)
        self.conv_out = nn.Conv2d(ROW_WIDTHS[0], 3, 3, padding=1)
        self.rdb_in, self.rdb_out = DenseBlock(ROW_WIDTHS[0]), DenseBlock(ROW_WIDTHS[0])
        self.rdb_module, self.downsample_module, self.upsample_module = (nn.ModuleDict() for _ in range(3))
        for row, width in enumerate(ROW_WIDTHS):
            for column in range(COLUMN_COUNT - 1):
                self.rdb_module[f"{row}_{column}"] = DenseBlock(width)
        for row, width in enumerate(ROW_WIDTHS[:-1]):
            for column in range(DOWNSAMPLING_COLUMN_COUNT):
                self.downsample_module[f"{row}_{column}"] = DownsamplingBlock(width)
            for column in range(DOWNSAMPLING_COLUMN_COUNT, COLUMN_COUNT):
                self.upsample_module[f"{row}_{column}"] = UpsamplingBlock(2 * width)

    def restore_images(self, images: Tensor) -> Tensor:
        nodes = [self.rdb_in(self.conv_in(2 * images - 1))]  # those of the current column, by row
        for row in (0, 1):
            nodes.append(self.downsample_module[f"{row}_0"](nodes[row]))
        for column in range(1, COLUMN_COUNT):
            nodes = [self.rdb_module[f"{row}_{column - 1}"](node) for row, node in enumerate(nodes)]
            if column < DOWNSAMPLING_COLUMN_COUNT:
                for row in (1, 2):
                    vertical = self.downsample_module[f"{row - 1}_{column}"](nodes[row - 1])
                    nodes[row] = self._merge_inputs(row, column, nodes[row], vertical)
            else:
                for row in (1, 0):
                    vertical = self.upsample_module[f"{row}_{column}"](nodes[row + 1], nodes[row].shape)
                    nodes[row] = self._merge_inputs(row, column, nodes[row], vertical)
        return self.conv_out(self.rdb_out(nodes[0]))

    def _merge_inputs(self, row: int, column: int, horizontal: Tensor, vertical: Tensor) -> Tensor:
        horizontal_weights, vertical_weights = self.coefficient[row, column, :, : ROW_WIDTHS[row], None, None]
        return (horizontal * horizontal_weights).addcmul_(vertical, vertical_weights)
