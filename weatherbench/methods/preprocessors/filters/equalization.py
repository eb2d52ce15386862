"""Contrast-limited adaptive histogram equalization (Zuiderveld, 1994) as continuous tensor operations."""

import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.methods.preprocessors.filters.precision import force_full_precision

TILE_COUNT = 8  # along each axis
SAMPLES_PER_TILE = 12  # along each axis
BIN_COUNT = 32
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


@force_full_precision
def equalize_contrast(images: Tensor, clip_limit: float) -> Tensor:
    """Equalize the luma of `images` (B × 3 × H × W RGB in [0, 1]) on 8 × 8 tiles, and keep their chroma.

    `clip_limit` caps each histogram bin at this multiple of the mean bin, as OpenCV's `clipLimit` does.
    """
    batch_size, _, height, width = images.shape
    red, green, blue = images.split(1, 1)
    luma = (LUMA_WEIGHTS[0] * red).add(green, alpha=LUMA_WEIGHTS[1]).add(blue, alpha=LUMA_WEIGHTS[2]).clamp(0, 1)
    curves = _compute_tone_curves(luma, clip_limit)
    # With a table for each row of pixels, the trilinear lookup is a bilinear one, which torch vectorizes.
    row_tables = functional.interpolate(curves, (height, BIN_COUNT + 1), mode="bilinear").transpose(1, 2)
    knot_positions = (2 * luma - 1) * (BIN_COUNT / (BIN_COUNT + 1))
    column_positions = (torch.arange(width, device=images.device) + 0.5) * (2 / width) - 1
    grid = torch.stack([knot_positions, column_positions.expand_as(knot_positions)], -1)
    equalized_luma = functional.grid_sample(
        row_tables.reshape(batch_size * height, 1, TILE_COUNT, BIN_COUNT + 1),
        grid.reshape(batch_size * height, 1, width, 2),
        padding_mode="border",
        align_corners=False,
    )
    return images + (equalized_luma.view_as(luma) - luma)


def _compute_tone_curves(luma: Tensor, clip_limit: float) -> Tensor:
    """Return each tile's output at the bins' edges: B × tile columns × tile rows × (`BIN_COUNT` + 1)."""
    samples = functional.interpolate(luma, (TILE_COUNT * SAMPLES_PER_TILE,) * 2, mode="bilinear")
    bin_positions = (samples * BIN_COUNT - 0.5).clamp(0, BIN_COUNT - 1)
    bin_indices = torch.arange(BIN_COUNT, device=luma.device).view(1, -1, 1, 1)
    # A sample is shared between its two nearest bins, so that rounding errors cannot change a count.
    histograms = functional.avg_pool2d((1 - (bin_positions - bin_indices).abs()).relu(), SAMPLES_PER_TILE)
    clipped = histograms.clamp(max=clip_limit / BIN_COUNT)
    redistributed = clipped + (1 - clipped.sum(1, keepdim=True)) / BIN_COUNT
    return functional.pad(redistributed.cumsum(1).transpose(1, 3), (1, 0))
