"""Loads unlabeled images: files, PIL images and arrays."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from weatherbench.datasets.bit_depth import get_unknown_range_reason
from weatherbench.errors import UserError
from weatherbench.ops.image_io import MAX_FILE_BYTES, decode_image, has_high_bit_depth, read_image_header
from weatherbench.structures.images import Image, PixelRange, Size
from weatherbench.structures.samples import Frame
from weatherbench.utils.formatting import describe_value
from weatherbench.utils.serialization import read_bytes

INPUT_CONDITION = "input"  # the condition of a sample that belongs to no suite

type ImageInput = str | Path | PIL.Image.Image | np.ndarray


def build_unlabeled_frame(frame_id: str, size: Size) -> Frame:
    """Return the frame `frame_id` of `size`, for an image that belongs to no data set."""
    return Frame(frame_id, 0, size, "", ())


def check_pixel_range(paths: Sequence[Path]) -> None:
    """Raise a `UserError` if the data type of the image files at `paths` does not tell their black and white."""
    if reason := get_unknown_range_reason(paths):
        raise UserError(f"{reason}. Give the values of black and white with --pixel-range MIN,MAX, or use 8 bits.")


def load_image(image: ImageInput, pixel_range: PixelRange | None = None) -> Image:
    """Return `image` as an upright, read-only RGB array. `pixel_range` applies to a file of more than 8 bits."""
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser()
        data = read_bytes(path, MAX_FILE_BYTES)
        read_image_header(data, path)  # raises if the image exceeds the size limit
        if pixel_range is None and has_high_bit_depth(data, path):
            check_pixel_range([path])
        image = decode_image(data, path, pixel_range)
    elif isinstance(image, PIL.Image.Image):
        if image.mode.startswith(("I", "F")):  # Pillow would clip its values to 255
            raise UserError(f"image has the mode {image.mode}, of more than 8 bits. Pass the path of its file.")
        image = np.asarray(PIL.ImageOps.exif_transpose(image).convert("RGB"))
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise UserError(
            f"image must be a path, a PIL image or an H × W × 3 RGB uint8 array, got {describe_value(image)}."
        )
    pixels = np.ascontiguousarray(image).view()
    pixels.flags.writeable = False
    return pixels
