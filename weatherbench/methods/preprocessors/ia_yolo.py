"""IA-YOLO's preprocessor (AAAI 2022): classical filters in series, with parameters from the CNN-PP network."""

from itertools import pairwise
from typing import Literal, NamedTuple

from torch import Tensor, nn

from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.preprocessors.encoder import resize_for_encoder
from weatherbench.methods.preprocessors.filters import classical
from weatherbench.methods.preprocessors.filters.classical import map_to_range, map_to_ratio
from weatherbench.methods.preprocessors.filters.precision import force_full_precision
from weatherbench.methods.preprocessors.settings import Count


class FilterConfig(NamedTuple):
    """The filter selection and parameter ranges of one variant of IA-YOLO."""

    has_defog: bool
    max_gamma: float
    min_gamma_input: float
    tone_segment_count: int
    max_sharpen_strength: float


FILTER_CONFIGS = {
    "fog": FilterConfig(
        has_defog=True, max_gamma=3, min_gamma_input=1e-4, tone_segment_count=8, max_sharpen_strength=5
    ),
    "dark": FilterConfig(
        has_defog=False, max_gamma=2.5, min_gamma_input=1e-3, tone_segment_count=4, max_sharpen_strength=2.5
    ),
}
PIXEL_WISE_PARAMETER_COUNTS = (3, 1, 8, 1)  # white balance, gamma, tone, contrast


def apply_defog_filter(images: Tensor, logits: Tensor, regions: Tensor | None = None) -> Tensor:
    """Defog `images` (B × 3 × H × W) or their `regions`, with `logits` (B × 1) mapped to IA-YOLO's range."""
    return classical.apply_defog(images, map_to_range(logits, 0.1, 1), regions=regions)


def apply_pixel_wise_filters(images: Tensor, logits: Tensor, config: FilterConfig = FILTER_CONFIGS["fog"]) -> Tensor:
    """Apply white balance, gamma, tone curve and contrast, in that order.

    Args:
        images: B × 3 × H × W.
        logits: B × 13, unbounded. Zeros are approximately the identity.
        config: The ranges to which `logits` are mapped.
    """
    gains, exponent, slopes, contrast_strength = logits.split(PIXEL_WISE_PARAMETER_COUNTS, dim=1)
    gains = nn.functional.pad(gains[:, 1:], (1, 0))  # red is the reference
    images = classical.apply_white_balance(images, map_to_range(gains, -0.5, 0.5).exp())
    images = classical.apply_gamma(images, map_to_ratio(exponent, config.max_gamma), config.min_gamma_input)
    images = classical.apply_tone_curve(images, map_to_range(slopes[:, : config.tone_segment_count], 0.5, 2))
    return classical.apply_contrast(images, contrast_strength.tanh())


def apply_sharpen_filter(
    images: Tensor, logits: Tensor, config: FilterConfig = FILTER_CONFIGS["fog"], regions: Tensor | None = None
) -> Tensor:
    """Sharpen `images` (B × 3 × H × W) or their `regions`, with `logits` (B × 1) mapped to the range in `config`."""
    strength = map_to_range(logits, 0, config.max_sharpen_strength)
    return classical.apply_unsharp_mask(images, strength, kernel_size=25, sigma=5, regions=regions)


class IaYolo(BatchPreprocessor):
    """CNN-PP and the filters that it parameterizes.

    Args:
        variant: The authors' configuration for fog or for low light.
        width: The channel count of the first convolution. The other four have twice as many.
        hidden: The width of the head's hidden layer.
        encoder_size: The edge length of the encoder's input, in pixels.
    """

    follows_detector_size = True

    def __init__(
        self,
        *,
        variant: Literal["fog", "dark"] = "fog",
        width: Count = 16,
        hidden: Count = 64,
        encoder_size: Count = 256,
    ) -> None:
        super().__init__()
        self.variant, self.encoder_size = FILTER_CONFIGS[variant], encoder_size
        defog_parameter_count = 1 if self.variant.has_defog else 0
        self.counts = [defog_parameter_count, sum(PIXEL_WISE_PARAMETER_COUNTS), 1]
        self.encoder = nn.Sequential()
        feature_size = encoder_size
        for in_channels, out_channels in pairwise([3, width] + 4 * [2 * width]):
            self.encoder.extend([nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1), nn.LeakyReLU(0.1)])
            feature_size = (feature_size + 1) // 2
        self.head = nn.Sequential(
            nn.Linear(2 * width * feature_size**2, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, sum(self.counts))
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.01)
            elif isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor, regions: Tensor | None = None) -> Tensor:
        features = self.encoder(resize_for_encoder(images, self.encoder_size, regions))
        return self._apply_filters(images, features.permute(0, 2, 3, 1).flatten(1), regions=regions)

    @force_full_precision
    def _apply_filters(self, images: Tensor, features: Tensor, *, regions: Tensor | None) -> Tensor:
        defog_logits, pixel_wise_logits, sharpen_logits = self.head(features).split(self.counts, dim=1)
        if self.variant.has_defog:
            images = apply_defog_filter(images, defog_logits, regions)
        images = apply_pixel_wise_filters(images, pixel_wise_logits, self.variant)
        return apply_sharpen_filter(images, sharpen_logits, self.variant, regions)
