"""Parses and validates the rows of label files and image lists."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from weatherbench.datasets.listing import normalize_image_id
from weatherbench.errors import UserError
from weatherbench.ops.image_io import IMAGE_SUFFIXES
from weatherbench.utils.serialization import read_lines

MAX_BOXES = 100_000  # per image
_PLAIN_ID = re.compile(r"[0-9A-Za-z_-]+")
_CURRENT_DIRECTORY = Path()


def read_ids(path: Path, known_ids: Mapping[str, object] | None = None, required_file: str = "") -> list[str]:
    """Return the distinct image ids in the text file `path`, which has one id or file name per line.

    If `known_ids` is given, any other id raises a UserError that says that the image has no `required_file`.
    """
    directories: dict[str, Path] = {}
    for location, line in read_lines(path):
        image_id, nested_id, directory = _parse_listed_image(line)
        if known_ids is not None and nested_id in known_ids:
            image_id = nested_id
        if known_ids is not None and image_id not in known_ids:
            raise UserError(f"{location}: {image_id!r} has no {required_file}.")
        if directories.setdefault(image_id, directory) is not directory and directories[image_id] != directory:
            raise UserError(f"{location}: {line!r} has the id {image_id!r}, like an image in {directories[image_id]}.")
    return list(directories)


def _parse_listed_image(line: str) -> tuple[str, str, Path]:
    """Return the id that the list's `line` denotes, the same prefixed with its directories, and its directory."""
    if _PLAIN_ID.fullmatch(line):  # ten times faster than parsing a path
        return line, line, _CURRENT_DIRECTORY
    path = Path(line.replace("\\", "/"))
    has_suffix = path.suffix.lower() in IMAGE_SUFFIXES
    image_id = normalize_image_id(path.stem if has_suffix else line)
    extensionless_path = path.with_suffix("") if has_suffix else path
    return image_id, normalize_image_id("_".join(extensionless_path.parts)), path.parent


def parse_numbers(texts: Iterable[str | None], location: str) -> list[float]:
    """Convert `texts` to finite floats. `location`, such as a file and line, starts the error message."""
    values = []
    for text in texts:
        try:
            value = float(text or "")
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise UserError(f"{location}: expected a number, not {text or 'nothing'!r}.")
        values.append(value)
    return values


def validate_corners(
    left: float, top: float, right: float, bottom: float, location: str
) -> tuple[float, float, float, float]:
    """Return the corners as an xyxy box, or raise a UserError at `location` if its size is negative or not finite."""
    if not (0 <= right - left < math.inf and 0 <= bottom - top < math.inf):
        raise UserError(f"{location}: the box {(left, top, right, bottom)} has a negative or non-finite size.")
    return left, top, right, bottom


def read_label_rows(path: Path) -> list[tuple[str, list[str]]]:
    """Return the location and the whitespace-separated fields of each non-blank line of the label file `path`."""
    rows = []
    for location, line in read_lines(path):
        rows.append((location, line.split()))
        check_box_count(len(rows), path)
    return rows


def check_box_count(count: int, path: Path) -> None:
    """Raise a UserError if `count`, the number of boxes of one image in the label file `path`, exceeds the limit."""
    if count > MAX_BOXES:
        raise UserError(f"{path} has more than {MAX_BOXES:,} boxes for one image, which is the limit.")
