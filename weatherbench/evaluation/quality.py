"""Image quality against the clear image, on the device that holds the images."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.errors import UserError
from weatherbench.ops.resize import resize_image
from weatherbench.structures.images import Image, Size
from weatherbench.torch_utils import devices
from weatherbench.torch_utils.images import resize_batch
from weatherbench.torch_utils.transfers import upload_images

SSIM_WINDOW, SSIM_SIGMA = 11, 1.5


def convert_for_quality(image: np.ndarray, size: Size) -> Tensor:
    """Return `image` at `size` as 1 × 3 × H × W floats in [0, 1]. Resizing in floats avoids a rounding error."""
    if image.dtype == np.uint8:
        resized_image = resize_image(image.astype(np.float32), size)
        resized_image /= 255
    else:
        resized_image = resize_image(image.clip(0, 1), size)
    return torch.from_numpy(resized_image).permute(2, 0, 1)[None]


def upload_reference(clear_image: Image, size: Size, images: Tensor) -> Tensor:
    """Return the result of `convert_for_quality` for `clear_image` and `size`, on the device of `images`."""
    if devices.uses_cpu_kernels(images):
        return convert_for_quality(clear_image, size)
    return resize_batch(upload_images([clear_image], images.device).permute(0, 3, 1, 2).float(), size) / 255


def compute_mse(images: Tensor, references: Tensor) -> Tensor:
    """Return the B mean squared errors of `images` against `references`, both B × 3 × H × W in [0, 1]."""
    return average_row_errors(compute_row_errors(images, references).cpu(), images.shape[3])


def compute_row_errors(images: Tensor, references: Tensor) -> Tensor:
    """Return the B × H sums of squared errors of `images` against `references`, both B × 3 × H × W in [0, 1]."""
    return (images - references).square_().permute(0, 2, 3, 1).flatten(2).sum(2)


def average_row_errors(row_errors: Tensor, width: int) -> Tensor:
    """Return the B mean squared errors from `row_errors`, a host copy of `compute_row_errors` for images of `width`.

    Rows are added in float64, so that neither threads nor batch size change the last digits.
    """
    return row_errors.double().sum(1) / (3 * width * row_errors.shape[1])


def compute_ssim(images: Tensor, references: Tensor) -> Tensor:
    """Return the B SSIM values of `images` against `references`, both B × 3 × H × W in [0, 1].

    As in Wang et al. (2004), the Gaussian windows lie wholly inside the image. The three channels are averaged.
    """
    height, width = images.shape[2:]
    if min(height, width) < SSIM_WINDOW:
        raise UserError(f"SSIM needs images of at least {SSIM_WINDOW} × {SSIM_WINDOW} pixels, got {width} × {height}.")
    offsets = torch.arange(SSIM_WINDOW, device=images.device, dtype=images.dtype) - SSIM_WINDOW // 2
    window = torch.softmax(-(offsets**2) / (2 * SSIM_SIGMA**2), 0).expand(12, 1, 1, -1)
    x, y = images - 0.5, references - 0.5  # centered, so that float32 loses less in the variances
    moments = torch.cat([x, y, x * x + y * y, x * y], 1).contiguous(memory_format=torch.channels_last)
    blurred = functional.conv2d(functional.conv2d(moments, window, groups=12), window.transpose(2, 3), groups=12)
    mean_x, mean_y, squares, product = blurred.chunk(4, 1)
    structure = (2 * (product - mean_x * mean_y) + 0.03**2) / (squares - mean_x**2 - mean_y**2 + 0.03**2)
    mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
    return ((2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2) * structure).mean(dim=(1, 2, 3))
