"""Parses the rows of YOLO label files: boxes, polygons and poses."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from weatherbench.datasets.file_index import read_indexed_files
from weatherbench.datasets.parsing import parse_numbers, read_label_rows, validate_corners
from weatherbench.errors import UserError
from weatherbench.structures.samples import Annotation

MAX_COORDINATE = 1.5  # in image widths or heights; larger values are pixels
KEYPOINT_TOLERANCE = 0.01  # how far a keypoint may lie outside its box, in the same unit

type _Row = tuple[str, tuple[float, ...]]  # the location for error messages, and the values


def read_label_files(
    paths: Iterable[Path], class_names: Mapping[int, str], keypoint_value_count: int
) -> dict[Path, list[Annotation]]:
    """Return the boxes of each label file of one split, as fractions of the image size.

    Args:
        paths: The label files.
        class_names: The name of each class index.
        keypoint_value_count: The product of `kpt_shape`; 0 if rows longer than a box are polygons.

    Raises:
        UserError: If a row is malformed, or the rows are poses and `keypoint_value_count` is 0.
    """
    paths = list(paths)
    rows_by_path = dict(zip(paths, read_indexed_files(_read_rows, paths, keypoint_value_count), strict=True))
    _check_not_poses([row for rows in rows_by_path.values() for row in rows])
    return {path: [_parse_box(row, class_names) for row in rows] for path, rows in rows_by_path.items()}


def _read_rows(path: Path, keypoint_value_count: int) -> list[_Row]:
    """Return the rows without their keypoints. A repeated row counts once, as in Ultralytics."""
    locations: dict[tuple[float, ...], str] = {}
    for location, fields in read_label_rows(path):
        if keypoint_value_count and len(fields) not in (5, 5 + keypoint_value_count):
            raise UserError(f"{location}: `kpt_shape` requires {5 + keypoint_value_count} numbers, got {len(fields)}.")
        values = parse_numbers(fields[:5] if keypoint_value_count else fields, location)
        locations.setdefault(tuple(values), location)
    return [(location, values) for values, location in locations.items()]


def _check_not_poses(rows: list[_Row]) -> None:
    """Reject rows that all have the structure of a box and its keypoints, since they also parse as polygons."""
    if len({len(values) for _, values in rows}) != 1 or len(rows[0][1]) <= 6:
        return
    has_visibility = all(len(values) % 3 == 2 and set(values[7::3]) <= {0, 1, 2} for _, values in rows)
    # As a polygon's second vertex, a box's (width, height) would lie far from all the other vertices.
    has_keypoints = (
        len(rows[0][1]) % 2 == 1
        and all(_contains_points(values, values[5:]) for _, values in rows)
        and not all(_contains_points(values, values[3:5]) for _, values in rows)
    )
    if has_visibility or has_keypoints:
        raise UserError(
            f"{rows[0][0]}: the rows contain a box and keypoints, not a polygon. "
            "Declare `kpt_shape: [keypoint count, 2 or 3]` beside `names` in a data.yaml."
        )


def _contains_points(values: tuple[float, ...], coordinates: tuple[float, ...]) -> bool:
    """Return whether the box in `values` contains every (x, y) of `coordinates`. (0, 0) is an unlabeled keypoint."""
    center_x, center_y, width, height = values[1:5]
    return all(
        max(x, y) <= 0 or max(abs(x - center_x) - width / 2, abs(y - center_y) - height / 2) <= KEYPOINT_TOLERANCE
        for x, y in zip(coordinates[::2], coordinates[1::2], strict=True)
    )


def _parse_box(row: _Row, class_names: Mapping[int, str]) -> Annotation:
    location, (class_index, *values) = row
    if class_index not in class_names:
        raise UserError(
            f"{location}: class {class_index:g} is not among the {len(class_names)} names, which count from 0."
        )
    if len(values) == 4:
        x, y, width, height = values  # scalars, unlike ops/boxes.py: an array per row would be several times slower
        xyxy = validate_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2, location)
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        xyxy = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        hint = " Export it without a confidence or track id column." if len(values) >= 5 else ""
        raise UserError(f"{location}: a YOLO label is `class x y width height`, not {len(values) + 1} numbers.{hint}")
    if max(values) > MAX_COORDINATE:
        raise UserError(
            f"{location}: YOLO coordinates are fractions of the image, from 0 to 1, not pixels; got {max(values):g}."
        )
    return Annotation(class_names[int(class_index)], xyxy)
