"""Reads BDD100K's detection labels, of 2018 and of `det_20`: one JSON list of frames per split.

Class names, ignored classes and inclusive corners follow the publisher's evaluation toolkit, for both releases.
"""

import codecs
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from weatherbench.datasets.attributes import select_attributes
from weatherbench.datasets.listing import index_files, list_visible_paths, normalize_image_id
from weatherbench.datasets.parsing import check_box_count, validate_corners
from weatherbench.datasets.source import DatasetSource, SourceEntry, build_label_map
from weatherbench.datasets.splits import choose_splits, describe_splits, get_split_role
from weatherbench.registry.datasets import DATASETS
from weatherbench.structures.samples import Annotation
from weatherbench.utils.serialization import read_json

_LABEL_DIRECTORIES = ("labels/det_20", "det_20", "labels", ".")  # the newer release takes precedence
_LABEL_FILE_NAME = re.compile(r"(det|det_v2|bdd100k_labels_images)_(train|val)(_release)?\.json")
_CLASS_BY_SPELLING = {
    "person": "pedestrian", "bike": "bicycle", "motor": "motorcycle", "van": "car", "caravan": "car",
}  # fmt: skip
_CLASS_BY_IGNORED_LABEL = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
# Images whose ids start alike tend to share their weather and time of day, so they are not independent.
_IMAGE_ID = re.compile(r"(?P<group>[0-9a-f]{8})-[0-9a-f]{8}")


class _Box(Struct, gc=False):
    x1: float
    y1: float
    x2: float
    y2: float


class _LabelAttributes(Struct, gc=False):
    crowd: bool | None = False
    ignored: bool | None = False


class _Label(Struct, gc=False):
    category: str
    box2d: _Box | None = None  # lanes and drivable areas have none
    attributes: _LabelAttributes | None = None


class _Frame(Struct, gc=False):
    name: str
    attributes: dict[str, Any] | None = None
    labels: list[_Label] | None = None


def open_bdd100k_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return BDD100K at `root`, a label file or a directory, or None. `test_split` selects the test split."""
    files = _find_label_files(root)
    if not files:
        return None
    selected_names = choose_splits(files, test_split)
    return DatasetSource(
        root=root,
        format="BDD100K",
        splits={role: cache(partial(_read_entries, files[name])) for role, name in selected_names.items()},
        split_note=describe_splits(selected_names),
        build_label_map=lambda: build_label_map(DATASETS["bdd100k"].classes),
        protocol="coco",
        dataset="bdd100k",
    )


def is_bdd100k_label_file(path: Path) -> bool:
    """Return whether `path` is a JSON list whose first megabyte has a `box2d`."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1 << 20)
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[") and b'"box2d"' in head


def _find_label_files(root: Path) -> dict[str, Path]:
    if root.is_file():
        return {root.name: root} if is_bdd100k_label_file(root) else {}
    for directory in _LABEL_DIRECTORIES:
        paths = [path for path in list_visible_paths(root / directory) if _LABEL_FILE_NAME.fullmatch(path.name)]
        if files := {path.name: path for path in paths if is_bdd100k_label_file(path)}:
            return files
    return {}


def _find_images(label_path: Path) -> dict[str, Path]:
    """Return the images of the split of `label_path` by id, from the nearest directory that has any."""
    split = get_split_role(label_path.stem) or "val"
    for parent in label_path.parents[:3]:
        for directory in ("images/100k", "100k", "images", "."):
            if images := index_files(parent / directory / split):
                return images
    return {}


def _read_entries(path: Path) -> list[SourceEntry]:
    images = _find_images(path)
    entries = []
    for frame in read_json(path, list[_Frame]):
        image_id = normalize_image_id(frame.name.rsplit(".", 1)[0])
        location = f"{path}, {frame.name}"
        boxes = [_convert_label(label, label.box2d, location) for label in frame.labels or () if label.box2d]
        check_box_count(len(boxes), path)
        id_match = _IMAGE_ID.fullmatch(image_id)
        entries.append(
            SourceEntry(
                image_id,
                images.get(image_id),
                path,
                boxes,
                group=id_match["group"] if id_match else "",
                stated_file_name=frame.name,
                attributes=select_attributes(frame.attributes or {}),
            )
        )
    return entries


def _convert_label(label: _Label, box: _Box, location: str) -> Annotation:
    is_crowd = bool(label.attributes and (label.attributes.crowd or label.attributes.ignored))
    xyxy = validate_corners(box.x1, box.y1, box.x2 + 1, box.y2 + 1, location)
    if label.category in _CLASS_BY_IGNORED_LABEL:
        return Annotation(_CLASS_BY_IGNORED_LABEL[label.category], xyxy, crowd=True)
    return Annotation(_CLASS_BY_SPELLING.get(label.category, label.category), xyxy, crowd=is_crowd)
