"""WUNet, of the paper "Robust ADAS": a UNet that is trained to restore the clear image from a degraded one."""

from typing import Literal

from torch import Tensor, nn

from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.preprocessors.hsv import convert_hsv_to_rgb, convert_rgb_to_hsv
from weatherbench.methods.preprocessors.settings import Count
from weatherbench.methods.preprocessors.unet import UNet, pad_to_multiple
from weatherbench.structures.images import Size


class WUNet(BatchPreprocessor):
    """A UNet that restores an image whole, or as a grid of crops.

    Args:
        colour: The color space of the UNet's input, output and loss.
        size: The width and height to which images are resized, in pixels.
        crops: The column and row counts of the grid. (4, 2) gives the paper's eight crops of 160 × 100.
        width: The channel count of the UNet's first level.
        depth: The number of downsampling steps.
        residual: Whether the UNet predicts a correction, initialized to zero. The paper has no such option.
    """

    def __init__(
        self,
        *,
        colour: Literal["rgb", "hsv"] = "rgb",
        size: tuple[Count, Count] = (640, 200),
        crops: tuple[Count, Count] = (1, 1),
        width: Count = 64,
        depth: Count = 4,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.hsv, self.size, self.crops, self.residual = colour == "hsv", Size(*size), crops, residual
        self.unet = UNet(width, depth)
        if residual:
            for parameter in self.unet.head.parameters():
                nn.init.zeros_(parameter)

    def working_size(self, size: Size) -> Size:
        return self.size

    def forward(self, images: Tensor) -> Tensor:
        restored = self._restore_crops(images)
        return convert_hsv_to_rgb(restored) if self.hsv else restored

    def compute_loss(self, degraded: Tensor, clear: Tensor) -> Tensor:
        """Return the mean squared error of the restored `degraded` against `clear`, in the network's color space.

        Both are uncropped RGB images, B × 3 × H × W in [0, 1].
        """
        return nn.functional.mse_loss(self._restore_crops(degraded), self._convert_color_space(clear))

    def _convert_color_space(self, images: Tensor) -> Tensor:
        return convert_rgb_to_hsv(images) if self.hsv else images

    def _restore_crops(self, images: Tensor) -> Tensor:
        """Restore each crop of the RGB `images` independently. The result is in the network's color space."""
        images = self._convert_color_space(images)
        column_count, row_count = self.crops
        padded = pad_to_multiple(images, column_count, row_count)
        grid = padded.unflatten(3, (column_count, -1)).unflatten(2, (row_count, -1))
        crops = self.unet(grid.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)).to(images.dtype)
        restored_grid = crops.unflatten(0, (-1, row_count, column_count)).permute(0, 3, 1, 4, 2, 5)
        stitched = restored_grid.flatten(4, 5).flatten(2, 3)
        restored = stitched[..., : images.shape[2], : images.shape[3]]
        return images + restored if self.residual else restored
