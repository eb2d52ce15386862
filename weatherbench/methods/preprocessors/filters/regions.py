"""Operations on the image regions of a padded batch. The shapes of their results do not depend on the regions.

`regions` is B × 4 int64 on the device of the images: the left, top, right and bottom of each image on its canvas.
A filter that receives `regions` computes inside each what it would for the cropped image. Outside, its result is finite
and otherwise undefined.
"""

from collections.abc import Callable
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

HEIGHT_AXIS, WIDTH_AXIS = 2, 3


def get_extents(regions: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the start and the length of each of `regions` along the image axis `axis`, both B × 1."""
    left, top, right, bottom = regions.split(1, dim=1)
    return (top, bottom - top) if axis == HEIGHT_AXIS else (left, right - left)


def create_region_mask(images: Tensor, regions: Tensor) -> Tensor:
    """Return B × 1 × H × W booleans for `images` (B × C × H × W) that are true inside `regions`."""
    left, top, right, bottom = regions[..., None, None].split(1, dim=1)
    rows = torch.arange(images.shape[HEIGHT_AXIS], device=images.device)[:, None]
    columns = torch.arange(images.shape[WIDTH_AXIS], device=images.device)
    return ((rows >= top) & (rows < bottom)) & ((columns >= left) & (columns < right))


def fill_padding(images: Tensor, regions: Tensor | None) -> Tensor:
    """Return `images` with the first pixel of each of `regions` copied to its padding.

    The minimum and maximum of a canvas then equal those of its region, also after any pixel-wise filter.
    """
    if regions is None:
        return images
    first_indices = regions[:, 1] * images.shape[WIDTH_AXIS] + regions[:, 0]
    first_pixels = images.flatten(2).gather(2, first_indices[:, None, None].expand(-1, images.shape[1], 1))
    return torch.where(create_region_mask(images, regions), images, first_pixels[..., None])


def map_regions(function: Callable[..., Tensor], images: Tensor, regions: Tensor, parameters: Tensor) -> Tensor:
    """Return `function(crops, parameters)` for the crops of `images` to `regions`, padded with zeros again.

    It reads `regions` on the host, so it serves only the CPU kernels, which process whole planes.
    """
    runs = [(region, len(list(repeats))) for region, repeats in groupby(regions.tolist())]
    run_lengths = [length for _, length in runs]
    height, width = images.shape[2:]
    results = [
        functional.pad(
            function(run_images[..., top:bottom, left:right], run_parameters),
            (left, width - right, top, height - bottom),
        )
        for ((left, top, right, bottom), _), run_images, run_parameters in zip(
            runs, images.split(run_lengths), parameters.split(run_lengths), strict=True
        )
    ]
    return results[0] if len(results) == 1 else torch.cat(results)
