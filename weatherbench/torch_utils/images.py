"""Operations on batches of images."""

from torch import Tensor
from torch.nn import functional

from weatherbench.structures.images import Image, Size


def resize_batch(batch: Tensor, size: Size) -> Tensor:
    """Resize the B × 3 × H × W `batch` to `size`, with the same filter as `resize_image`."""
    shape = size.height, size.width
    return batch if batch.shape[2:] == shape else functional.interpolate(batch, shape, mode="bilinear")


def convert_batch_to_images(batch: Tensor) -> list[Image]:
    """Return the B × 3 × H × W floats of `batch`, in [0, 1], as uint8 RGB images."""
    return list((batch.float() * 255).round_().clamp_(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy())
