"""Decoding and encoding of image files."""

import io
import re
import struct
import warnings
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import PIL.Image
import PIL.TiffImagePlugin
import simplejpeg

from weatherbench.errors import UserError
from weatherbench.ops.pixel_ranges import scale_to_uint8
from weatherbench.structures.images import Image, PixelRange, Size

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".ppm", ".bmp", ".tif", ".tiff", ".webp"})
MAX_IMAGE_EDGE = 16_384
MAX_IMAGE_PIXELS = 80_000_000
MAX_FILE_BYTES = 1 << 30
JPEG_QUALITY = 95
_ORIENTATION_TAG = 0x0112
_JPEG_MAGIC = b"\xff\xd8"
_PNG_MAGIC = b"\x89PNG"
_PNG_BIT_DEPTH = slice(24, 25)
_TIFF_MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PPM_MAX_VALUE = re.compile(rb"P[2356](?:(?:\s|#.*\n)+(\d{1,9})){3}")  # the last of three numbers

warnings.filterwarnings("ignore", category=PIL.Image.DecompressionBombWarning)  # MAX_IMAGE_PIXELS is lower


class ImageHeader(NamedTuple):
    """The properties of an image file that are known without decoding its pixels."""

    size: Size  # upright, as a viewer shows it
    is_transposed: bool  # EXIF swaps its width and height
    is_upright_jpeg: bool  # every decoder gives the same pixels, so the file can be copied as it is


def read_image_header(data: bytes, path: Path) -> ImageHeader:
    """Return the header of the image file `data` without decoding it. `path` is for error messages."""
    limit_message = (
        f"past the limit of {MAX_IMAGE_EDGE:,} pixels per edge and {MAX_IMAGE_PIXELS // 10**6} megapixels. Resize it."
    )
    try:
        if data.startswith(_TIFF_MAGICS):
            tags = _read_tiff_tags(data, path)
            size = Size(int(tags[PIL.TiffImagePlugin.IMAGEWIDTH]), int(tags[PIL.TiffImagePlugin.IMAGELENGTH]))
            orientation, is_upright_jpeg = tags.get(_ORIENTATION_TAG, 1), False
        else:
            with PIL.Image.open(io.BytesIO(data)) as pillow_image:
                # Not getexif(), which decodes a whole PNG.
                exif = PIL.Image.Exif()
                exif.load(pillow_image.info.get("exif", b""))
                orientation, size = exif.get(_ORIENTATION_TAG, 1), Size(*pillow_image.size)
                is_upright_jpeg = (
                    pillow_image.format == "JPEG" and pillow_image.mode in ("RGB", "L") and orientation == 1
                )
    except PIL.Image.DecompressionBombError as error:
        raise UserError(f"{path} is {limit_message}") from error
    except (OSError, SyntaxError, ValueError, KeyError, TypeError) as error:
        raise _build_corrupt_image_error(path) from error
    if max(size) > MAX_IMAGE_EDGE or size.width * size.height > MAX_IMAGE_PIXELS:
        raise UserError(f"{path} is {size.width} × {size.height}, {limit_message}")
    is_transposed = orientation in (5, 6, 7, 8)
    return ImageHeader(Size(size.height, size.width) if is_transposed else size, is_transposed, is_upright_jpeg)


def _read_tiff_tags(data: bytes, path: Path) -> PIL.TiffImagePlugin.ImageFileDirectory_v2:
    """Return the tags of a TIFF file's first image. `PIL.Image.open` rejects floating-point color images."""
    try:
        tags = PIL.TiffImagePlugin.ImageFileDirectory_v2(data[:16] if b"+" in data[:4] else data[:8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
    except (SyntaxError, ValueError, OverflowError, struct.error) as error:
        raise _build_corrupt_image_error(path) from error
    return tags


def has_high_bit_depth(data: bytes, path: Path) -> bool:
    """Return whether the image file `data` stores more than 8 bits per channel. `path` is for error messages."""
    if data.startswith(_PNG_MAGIC):
        return data[_PNG_BIT_DEPTH] == b"\x10"
    if data.startswith(_TIFF_MAGICS):
        return bool(np.max(_read_tiff_tags(data, path).get(PIL.TiffImagePlugin.BITSPERSAMPLE, 1)) > 8)
    ppm_header = _PPM_MAX_VALUE.match(data)
    return ppm_header is not None and int(ppm_header[1]) > 255


def decode_raw_values(data: bytes, path: Path) -> np.ndarray:
    """Return the upright H × W × 3 RGB values of the image file `data` in the file's own data type, without alpha.

    `path` is for error messages.
    """
    # OpenCV cannot convert the channels of a floating-point TIFF. Its TIFF decoder applies the orientation itself.
    flags = cv2.IMREAD_UNCHANGED if data.startswith(_TIFF_MAGICS) else cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    values = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if values is None:
        raise _build_corrupt_image_error(path)
    if values.ndim == 2:
        return np.repeat(values[..., None], 3, axis=2)
    return np.ascontiguousarray(values[..., 2::-1])


def decode_image(data: bytes, path: Path, pixel_range: PixelRange | None = None) -> Image:
    """Return the image file `data` as upright 8-bit RGB, whatever its depth and channels. Alpha is dropped.

    `pixel_range` applies to files with more than 8 bits per channel. It defaults to 0..65535 for uint16 and to 0..1
    for floating point. `path` is for error messages.
    """
    if (pixel_range or data.startswith(_TIFF_MAGICS)) and has_high_bit_depth(data, path):
        values = decode_raw_values(data, path)
        if values.dtype != np.uint8 and (pixel_range or values.dtype != np.uint16):
            return scale_to_uint8(values, pixel_range, path)
    if data.startswith(_JPEG_MAGIC):
        try:  # OpenCV would fill a damaged file with gray, and only print a warning
            stored_pixels = simplejpeg.decode_jpeg(data, strict=True)
            if b"Exif" not in data[: 1 << 17] or read_image_header(data, path).is_upright_jpeg:
                return cast(Image, stored_pixels)
        except ValueError as error:  # strict mode also rejects harmless deviations
            if re.search("premature end|bad huffman|bad arithmetic|instead of rst", str(error).lower()):
                raise _build_corrupt_image_error(path) from error
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB) if data else None
    if image is None:
        raise _build_corrupt_image_error(path)
    return cast(Image, image)


def _build_corrupt_image_error(path: Path) -> UserError:
    return UserError(f"{path} is truncated, damaged or not an image. Replace it.")


def encode_jpeg(image: Image) -> bytes:
    """Return the RGB `image` as a JPEG file of quality `JPEG_QUALITY`."""
    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
