"""SCI, self-calibrated illumination (CVPR 2022): divides an image by its estimated light. For inference only."""

from torch import Tensor, nn

from weatherbench.methods.contracts import BatchPreprocessor

MIN_ILLUMINATION = 1e-4
# In the authors' files: a network that only training uses, and an alias of `enhance.conv`.
UNUSED_KEY_PREFIXES = ("calibrate.", "enhance.blocks.0.")


class Sci(BatchPreprocessor):
    """The layers have the names in the authors' state dict."""

    follows_detector_size = True

    def __init__(self) -> None:
        super().__init__()
        self.enhance = nn.ModuleDict(
            {
                "in_conv": nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.ReLU()),
                "conv": nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU()),
                "out_conv": nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.Sigmoid()),
            }
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.enhance["in_conv"](images)
        features = features + self.enhance["conv"](features)
        illumination = (images + self.enhance["out_conv"](features)).clamp_(MIN_ILLUMINATION, 1)
        return (images / illumination).clamp_(0, 1)
