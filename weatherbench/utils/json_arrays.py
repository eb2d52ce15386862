"""Splits a file that holds one large JSON array into byte ranges, which can be decoded independently.

A split point is only a guess: the same text can occur in a string or in a nested array. But if every range decodes as
a sequence of items, then by JSON's grammar the file is the array of exactly those items. After a wrong guess a range
fails to decode, and the caller must decode the file as a whole.
"""

import os
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_WINDOW_BYTES = 4096
_ARRAY_START = re.compile(rb"(?:\xef\xbb\xbf)?[ \t\r\n]*\[")
_OBJECT_SEPARATOR = re.compile(rb"\}\s*(,)\s*\{")


class ByteRange(NamedTuple):
    """The offsets of comma-separated items of an array, without its brackets."""

    start: int
    stop: int


def find_array_items(file: BinaryIO) -> ByteRange | None:
    """Return the range between the outermost brackets of `file`, or None if it does not appear to hold an array."""
    tail_offset = max(file.seek(0, os.SEEK_END) - _WINDOW_BYTES, 0)
    file.seek(tail_offset)
    tail = file.read().rstrip(b" \t\r\n")
    file.seek(0)
    start_match = _ARRAY_START.match(file.read(_WINDOW_BYTES))
    return ByteRange(start_match.end(), tail_offset + len(tail) - 1) if start_match and tail.endswith(b"]") else None


def split_array_items(file: BinaryIO, items: ByteRange, min_bytes: int) -> Iterator[ByteRange]:
    """Yield consecutive ranges of `items`, split between objects. All but the last have at least `min_bytes`."""
    start, offset = items.start, items.start + min_bytes
    while offset < items.stop:
        file.seek(offset)
        if separator := _OBJECT_SEPARATOR.search(file.read(min(_WINDOW_BYTES, items.stop - offset))):
            yield ByteRange(start, offset + separator.start(1))
            start = offset + separator.end(1)
            offset = start + min_bytes
        else:
            offset += _WINDOW_BYTES
    yield ByteRange(start, items.stop)


def read_array_items(file: BinaryIO, items: ByteRange) -> bytes:
    """Return `items` of `file` as a JSON array. Raise `UnicodeDecodeError` unless they are UTF-8."""
    file.seek(items.start)
    data = file.read(items.stop - items.start)
    if not data.isascii():
        data.decode()  # msgspec does not validate the fields that it skips
    return b"[%b]" % data
