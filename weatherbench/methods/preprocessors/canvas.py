"""Preprocessing of padded training batches, with the padding excluded as it is in evaluation."""

from collections.abc import Callable

import torch
from torch import Tensor

from weatherbench.methods.preprocessors.filters.regions import create_region_mask


def apply_inside(network: Callable[[Tensor, Tensor], Tensor], canvases: Tensor, regions: Tensor) -> Tensor:
    """Return a copy of `canvases` with `network` applied to the image region of each, and the padding unchanged.

    Padding would otherwise enter the encoder's averages, the atmospheric light and GDIP's normalization, and would
    reach the detector in a color that never occurs in evaluation.

    Args:
        network: Maps the canvases and `regions` to a batch of the same shape, without reading the padding.
        canvases: Padded images, B × 3 × H × W.
        regions: B × 4 int64: the left, top, right and bottom of each image, in pixels.
    """
    canvases = canvases.contiguous()  # the filters process planes
    result = torch.where(create_region_mask(canvases, regions), network(canvases, regions), canvases)
    # The backward pass of this view converts the detector's channels-last gradient to planes, once for all filters.
    return result.flatten(1).view_as(result)
