"""Standard PNG files at several times a general encoder's speed: one filter (Sub), and ISA-L's deflate."""

import struct

import numpy as np
from isal import isal_zlib

from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SUB_FILTER = 1
_PIXELS_START, _PIXELS_END = 41, -16  # the one IDAT chunk's content, between IHDR and IEND


def encode_png(image: Image) -> bytes:
    """Return the RGB `image` as a PNG file."""
    height, width = image.shape[:2]
    rows = image.reshape(height, -1)
    filtered = np.empty((height, 1 + 3 * width), np.uint8)
    filtered[:, 0], filtered[:, 1:4] = _SUB_FILTER, rows[:, :3]
    np.subtract(rows[:, 3:], rows[:, :-3], out=filtered[:, 4:])
    segments = [_SIGNATURE]
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    for chunk_type, content in ((b"IHDR", header), (b"IDAT", isal_zlib.compress(filtered.data, 1)), (b"IEND", b"")):
        checksum = isal_zlib.crc32(content, isal_zlib.crc32(chunk_type))
        segments += [struct.pack(">I", len(content)), chunk_type, content, struct.pack(">I", checksum)]
    return b"".join(segments)


def decode_suite_png(data: bytes) -> Image:
    """Decode `data`, which must be an unchanged result of `encode_png`. The caller checks that by its hash."""
    width, height = struct.unpack_from(">II", data, 16)
    filtered = isal_zlib.decompress(memoryview(data)[_PIXELS_START:_PIXELS_END], bufsize=height * (1 + 3 * width))
    image = np.empty((height, width, 3), np.uint8)
    _undo_sub_filter(np.frombuffer(filtered, np.uint8).reshape(height, -1), image.reshape(height, -1))
    return image


@compile_kernel
def _undo_sub_filter(filtered: Image, out: Image) -> None:
    for y in range(len(out)):
        differences, row = filtered[y, 1:], out[y]
        red = green = blue = 0
        for x in range(len(row) // 3):
            red, green, blue = red + differences[3 * x], green + differences[3 * x + 1], blue + differences[3 * x + 2]
            row[3 * x], row[3 * x + 1], row[3 * x + 2] = red, green, blue  # modulo 256
