"""Reads COCO JSON: one file, or a directory with one file per split."""

import filecmp
import os
import re
from collections import Counter
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct

from weatherbench.datasets.attributes import select_attributes
from weatherbench.datasets.formats.bdd100k import is_bdd100k_label_file
from weatherbench.datasets.listing import list_subdirectories, list_visible_paths, normalize_image_id
from weatherbench.datasets.parsing import check_box_count, validate_corners
from weatherbench.datasets.relocation import (
    iterate_prefix_stripped_paths,
    normalize_separators,
    reject_external_paths_with_local_copy,
)
from weatherbench.datasets.source import DatasetSource, SourceEntry
from weatherbench.datasets.splits import choose_splits, describe_splits, find_split_directories, get_split_role
from weatherbench.errors import UserError
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation
from weatherbench.utils.serialization import convert_to_type, read_json

NON_DETECTION_PREFIXES = ("captions", "person_keypoints", "image_info", "panoptic", "stuff")  # of file names
_STANDARD_IMAGE_KEYS = frozenset(
    {"id", "file_name", "width", "height", "license", "flickr_url", "coco_url", "date_captured"}
)


class _Image(Struct, gc=False):
    id: int | str
    file_name: str = ""
    width: int | None = None
    height: int | None = None
    group: int | str | None = None
    video_id: int | str | None = None


class _Annotation(Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool | None = 0


class _Category(Struct):
    id: int
    name: str
    supercategory: str | None = None


class _ImageList(Struct):
    images: list[_Image]


class _CocoFile(Struct):
    images: list[dict[str, Any]]  # `_Image`, and any attributes
    categories: list[_Category]
    annotations: list[_Annotation] = []


def open_coco_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the COCO data set at `root`, a JSON file or a directory, or None. `test_split` selects the test split."""
    files = _find_annotation_files(root, test_split)
    return open_coco_files(root, files, test_split) if files else None


def open_coco_files(
    root: Path, files: dict[str, Path], test_split: str | None, image_directory: Path | None = None
) -> DatasetSource:
    """Return the data set at `root` with the COCO `files`, by split name. By default, images are sought near each."""

    @cache
    def load_file(name: str) -> _CocoFile:
        return read_json(files[name], _CocoFile)

    def read_split(name: str) -> list[SourceEntry]:
        return _read_entries(files[name], load_file(name), image_directory)

    selected_names = choose_splits(files, test_split)
    test_name = selected_names["test"]
    if len(files) > 1 and get_split_role(test_name) == "test" and not load_file(test_name).annotations:
        # The labels of this test set are not published.
        selected_names = choose_splits(files.keys() - {test_name}, test_split, unusable={test_name})
        test_name = selected_names["test"]
    return DatasetSource(
        root=root,
        format="COCO JSON",
        splits={role: cache(partial(read_split, name)) for role, name in selected_names.items()},
        split_note=describe_splits(selected_names),
        build_label_map=lambda: _build_label_map(files[test_name], load_file(test_name)),
        protocol="coco",
        has_label_metadata=True,
    )


def _find_annotation_files(root: Path, test_split: str | None) -> dict[str, Path]:
    if root.is_file():
        return {root.name: root} if root.suffix.lower() == ".json" and not is_bdd100k_label_file(root) else {}
    subdirectories = [path for path in list_subdirectories(root) if path.name.lower().startswith("annotation")]
    subdirectories += find_split_directories(root, test_split)
    return {
        path.relative_to(root).as_posix(): path
        for directory in (root, *subdirectories)
        for path in list_visible_paths(directory)
        if path.suffix.lower() == ".json" and _is_annotation_file(path)
    }


def _build_label_map(path: Path, content: _CocoFile) -> LabelMap:
    # Roboflow lists the supercategory as an additional category without annotations.
    used_ids = {annotation.category_id for annotation in content.annotations}
    supercategories = {category.supercategory for category in content.categories}
    categories = [
        category
        for category in content.categories
        if category.id in used_ids or category.name not in supercategories or category.supercategory == category.name
    ]
    category_ids = {category.name: category.id for category in sorted(categories, key=lambda category: category.id)}
    if not len(category_ids) == len(set(category_ids.values())) == len(categories):
        raise UserError(f"{path}: two categories share a name or an id. Make each unique.")
    return LabelMap(classes=dict.fromkeys(category_ids, ClassRule()), category_ids=category_ids)


def _is_annotation_file(path: Path) -> bool:
    """Inspect only the first and last megabyte of `path`, because COCO's own files have hundreds of megabytes."""
    if path.name.startswith(NON_DETECTION_PREFIXES) or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1 << 20)
        file.seek(max(path.stat().st_size - (1 << 20), 0))
        head_and_tail = head + file.read()
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"["):  # results, or Label Studio's own format
        return False
    keys = set(re.findall(rb'"(categories|annotations|images|image_id)"\s*:', head_and_tail))
    return b"annotations" in keys or (b"categories" in keys and len(keys) > 1)  # not Label Studio's notes.json


def _read_entries(path: Path, content: _CocoFile, image_directory: Path | None) -> list[SourceEntry]:
    images = convert_to_type({"images": content.images}, _ImageList, path).images
    names = {category.id: category.name for category in content.categories}
    if duplicate_ids := [key for key, count in Counter(image.id for image in images).items() if count > 1]:
        raise UserError(f"{path}: two images have the id {duplicate_ids[0]!r}.")
    boxes: dict[int | str, list[Annotation]] = {image.id: [] for image in images}
    for index, annotation in enumerate(content.annotations):
        image_boxes, name = boxes.get(annotation.image_id), names.get(annotation.category_id)
        x, y, width, height = annotation.bbox  # scalars: an array per box would be several times slower
        try:
            if image_boxes is None:
                raise UserError(f": image_id {annotation.image_id!r} is not among the images.")
            if name is None:
                raise UserError(f": category_id {annotation.category_id} is not among the categories.")
            xyxy = validate_corners(x, y, x + width, y + height, location="")
        except UserError as error:  # formatting every annotation's location in advance is slow
            raise UserError(f"{path}, annotations[{index}]{error}") from None
        image_boxes.append(Annotation(name, xyxy, crowd=bool(annotation.iscrowd)))

    files = [normalize_separators(image.file_name) for image in images]
    ids = [normalize_image_id(file.rpartition("/")[2].rsplit(".", 1)[0]) for file in files]
    if len(set(ids)) < len(ids) or not all(ids) or any(isinstance(image.id, str) for image in images):
        ids = [str(image.id) for image in images]
    entries = []
    rows = zip(images, content.images, ids, _find_images(path, files, image_directory), files, strict=True)
    for image, fields, image_id, image_path, stated_file_name in rows:
        check_box_count(len(boxes[image.id]), path)
        entries.append(
            SourceEntry(
                image_id,
                image_path,
                path,
                boxes[image.id],
                stated_size=Size(image.width, image.height) if image.width and image.height else None,
                coco_id=image.id if isinstance(image.id, int) else None,
                group=next((str(key) for key in (image.group, image.video_id) if key is not None), ""),
                stated_file_name=stated_file_name,
                attributes=_select_image_attributes(fields),
            )
        )
    return entries


def _select_image_attributes(fields: dict[str, Any]) -> dict[str, str]:
    """Return the non-standard `fields` of an image, and those of the objects in it, such as `attributes`."""
    extra_fields: dict[str, object] = {}
    for key, value in fields.items():
        if key not in _STANDARD_IMAGE_KEYS:
            extra_fields = value | extra_fields if isinstance(value, dict) else extra_fields | {key: value}
    return select_attributes(extra_fields) if extra_fields else {}


def _find_images(path: Path, file_names: list[str], image_directory: Path | None) -> list[Path | None]:
    """Return the image of each of `file_names` in the label file `path`, or None where it is missing.

    All come from one directory, so that a missing image is never replaced by another split's of the same name.
    """
    file_names = [normalize_image_id(name) for name in file_names]
    list_files = cache(lambda directory, prefix: _index_by_name(directory / prefix))

    def find_images_in(directory: Path, names: list[str]) -> list[Path | None]:
        components = (name.rpartition("/") for name in names)
        indexes = ((list_files(directory, prefix + slash), name) for prefix, slash, name in components)
        return [index.get(name) or index.get(_lower_suffix(name)) for index, name in indexes]

    tiers = [[image_directory]] if image_directory else _list_image_directories(path)
    absolute_paths = [Path(name) for name in file_names if os.path.isabs(name)]  # noqa: PTH117 (faster)
    reject_external_paths_with_local_copy(
        path, absolute_paths, _list_root_directories(path)[-1], chain.from_iterable(tiers)
    )
    for directories in [[path.parent]] if any(name.startswith("../") for name in file_names) else tiers:
        if images := _select_images(path, [find_images_in(directory, file_names) for directory in directories]):
            return images
    for directories in tiers:
        candidates = [
            find_images_in(directory, names)
            for directory in directories
            for names in iterate_prefix_stripped_paths(file_names, directory)
        ]
        if images := _select_images(path, candidates):
            return images
    return [None] * len(file_names)


def _list_root_directories(path: Path) -> list[Path]:
    """Return the directory of the label file `path`, followed by its parent if it is named `annotations`."""
    return [path.parent, path.parent.parent] if path.parent.name.lower() == "annotations" else [path.parent]


def _list_image_directories(path: Path) -> list[list[Path]]:
    """Return where exporters put the images of `instances_val2017.json`, in tiers from specific to generic."""
    split = path.stem.removeprefix("instances_")
    roots = _list_root_directories(path)
    splits = dict.fromkeys([split, *filter(get_split_role, re.findall("[A-Za-z0-9]+", split))])
    tiers = [[name, f"images/{name}", f"{name}/images"] for name in splits] + [["images", "data", "JPEGImages", "."]]
    return [[root / name for name in tier for root in roots if (root / name).is_dir()] for tier in tiers]


def _select_images(path: Path, candidates: list[list[Path | None]]) -> list[Path | None]:
    """Return the most complete of `candidates`, or an empty list if none has an image. They must not disagree."""
    selected = min(candidates, key=lambda images: images.count(None), default=[])
    for images in candidates:
        for first, second in zip(selected, images, strict=True):
            if first and second and first != second and not filecmp.cmp(first, second, shallow=False):
                raise UserError(f"{path}: a file_name matches both {first} and {second}. Move one directory away.")
    return selected if any(selected) else []


def _index_by_name(directory: Path) -> dict[str, Path]:
    """Map each file's name, also with its suffix in lower case, to its path."""
    files = {normalize_image_id(file.name): file for file in list_visible_paths(directory)}
    return {_lower_suffix(name): file for name, file in files.items()} | files


def _lower_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem + dot + suffix.lower() if dot else name
