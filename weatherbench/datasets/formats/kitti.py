"""Reads KITTI's object labels: `training/image_2` and `training/label_2`."""

import math
import re
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from weatherbench.datasets.file_index import read_indexed_files
from weatherbench.datasets.listing import find_child_path, index_by_stem, index_files, list_visible_paths
from weatherbench.datasets.parsing import parse_numbers, read_ids, read_label_rows, validate_corners
from weatherbench.datasets.source import DatasetSource, SourceEntry, SplitReaders, build_label_map, collect_label_names
from weatherbench.datasets.splits import (
    ALL_IMAGES,
    choose_splits,
    describe_splits,
    drop_val_aliases,
    find_split_directories,
    get_split_role,
    prefer_standard_splits,
)
from weatherbench.errors import UserError
from weatherbench.ops.image_io import MAX_FILE_BYTES, read_image_header
from weatherbench.registry.datasets import DATASETS
from weatherbench.structures.label_map import ClassRule, LabelMap, normalize_class_name
from weatherbench.structures.samples import Annotation
from weatherbench.utils.serialization import read_bytes, read_id_table

LISTS_DIRECTORY = Path(__file__).parents[1] / "lists"
OBJECT_TYPES = {"car", "van", "truck", "pedestrian", "personsitting", "cyclist", "tram", "misc", "dontcare"}
_CLASS_RULES = {
    "Car": ClassRule(ignore=("Van",)),
    "Pedestrian": ClassRule(ignore=("Person_sitting",)),
    "Cyclist": ClassRule(mistaken_for="Pedestrian"),
}
KITTI_LABEL_MAP = LabelMap(
    classes={name: _CLASS_RULES[name] for name in DATASETS["kitti"].classes}, ignore=("DontCare",)
)
FIELD_COUNTS = (15, 16)  # without and with a score
UNKNOWN_POSITION = -1000


def open_kitti_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the data set in KITTI's format in `root`, or None. `test_split` selects the test split."""
    directory = find_child_path(root, "training") or root
    label_directory, image_directory, lidar_directory, calibration_directory = (
        _find_data_directory(root, directory, name) for name in ("label_2", "image_2", "velodyne", "calib")
    )
    # KITTI's own `testing` has no labels, but training frameworks put placeholders there.
    is_publisher_layout = directory != root and (
        find_child_path(root, "ImageSets") or find_child_path(directory, "calib", "velodyne")
    )
    if not is_publisher_layout and (subsets := _find_exported_subsets(root, test_split)):
        return _open_exported_subsets(root, subsets, test_split)
    if not label_directory and (exported_directories := _find_exported_directories(root)):
        label_directory, image_directory = exported_directories
    if not label_directory:
        return None
    images = index_files(image_directory) if image_directory else {}
    labels = index_files(label_directory, {".txt"})
    frames = images or labels  # labels alone can still be scored
    drives = read_id_table(LISTS_DIRECTORY / "kitti-drives.csv")
    is_kitti = frames.keys() <= drives.keys() and (not images or _has_kitti_image_size(next(iter(images.values()))))
    dataset_directory = directory.parent if directory.name == "training" else directory
    list_directory = find_child_path(root, "ImageSets") or find_child_path(dataset_directory, "ImageSets")
    ids_by_role, note = _split_frames(frames, drives.keys() == frames.keys(), list_directory, directory, test_split)
    # CVAT writes this file, and no label file for an image without objects.
    requires_labels = not find_child_path(directory.parent, "label_colors.txt")

    def build_entry(image_id: str, boxes: list[Annotation]) -> SourceEntry:
        group = drives[image_id] if is_kitti else ""
        return SourceEntry(image_id, images.get(image_id), labels.get(image_id) or images[image_id], boxes, group=group)

    def read_split(role: str) -> list[SourceEntry]:
        unlabeled_ids = [image_id for image_id in ids_by_role[role] if image_id not in labels]
        if requires_labels and unlabeled_ids:
            raise UserError(
                f"{images[unlabeled_ids[0]]} has no label file in {label_directory}. An empty one means no objects."
            )
        paths = {image_id: labels[image_id] for image_id in ids_by_role[role] if image_id in labels}
        boxes_by_id = dict(zip(paths, read_indexed_files(read_boxes, list(paths.values())), strict=True))
        return [build_entry(image_id, boxes_by_id.get(image_id, [])) for image_id in ids_by_role[role]]

    splits = {role: cache(partial(read_split, role)) for role in ids_by_role}
    return DatasetSource(
        root=root,
        format="KITTI",
        splits=splits,
        split_note=note,
        build_label_map=lambda: KITTI_LABEL_MAP if is_kitti else _infer_label_map(splits),
        protocol="coco",
        dataset="kitti" if is_kitti else "",
        lidar_directory=lidar_directory,
        calibration_directory=calibration_directory,
        has_label_metadata=True,
    )


def _find_data_directory(root: Path, training_directory: Path, name: str) -> Path | None:
    """Find the directory `name` in `training_directory`, or where its archive extracts by itself in `root`."""
    archive_directory = root / f"data_object_{name}" / "training"
    return find_child_path(training_directory, name, f"{name}_reduced") or find_child_path(archive_directory, name)


def _infer_label_map(splits: SplitReaders) -> LabelMap:
    names = collect_label_names(splits)
    types = {normalize_class_name(name) for name in names}
    if types <= OBJECT_TYPES and (
        not types or types & {normalize_class_name(name) for name in KITTI_LABEL_MAP.classes}
    ):
        return KITTI_LABEL_MAP
    label_map = build_label_map(name for name in names if not KITTI_LABEL_MAP.is_ignore_region(name))
    return replace(label_map, ignore=KITTI_LABEL_MAP.ignore)


def _split_frames(
    frames: dict[str, Path], is_complete: bool, list_directory: Path | None, directory: Path, test_split: str | None
) -> tuple[dict[str, list[str]], str]:
    """Return the frame ids of "test" and "train", and a note on their origin."""
    lists = index_by_stem(list_visible_paths(list_directory), {".txt"}) if list_directory else {}
    # KITTI's test.txt lists the unlabeled frames, under the same names.
    lists = {name: path for name, path in lists.items() if get_split_role(name) != "test"}
    lists = drop_val_aliases(prefer_standard_splits(lists, test_split), test_split)
    has_validation_list = "val" in map(get_split_role, lists)
    if is_complete and test_split in (None, "test", "train"):
        test_ids = read_ids(LISTS_DIRECTORY / "kitti-test-782.txt")
        ids = {"test": test_ids, "train": sorted(frames.keys() - set(test_ids))}
        note = "the whole of KITTI, so weatherbench's own split of 6,699 training and 782 test frames"
        return {role: ids[name] for role, name in choose_splits(ids, test_split).items()}, note
    if has_validation_list or (lists and test_split not in (None, "test")):
        selected_names = choose_splits(lists, None if test_split == "test" else test_split)
        ids = {role: read_ids(lists[name], frames, f"image in {directory}") for role, name in selected_names.items()}
        file_names = " and ".join(f"ImageSets/{lists[name].name}" for name in selected_names.values())
        return ids, file_names if is_complete else f"a partial copy of KITTI, so its own {file_names}"
    for name, path in lists.items():
        if get_split_role(name) == "train" and frames.keys() - set(read_ids(path)):
            raise UserError(f"{path} lists training frames, but no val.txt beside it lists the test frames. Add one.")
    choose_splits([ALL_IMAGES], test_split)
    return {"test": list(frames)}, "no ImageSets/val.txt, so every frame is a test frame"


def _find_exported_directories(root: Path) -> tuple[Path, Path] | None:
    """Return FiftyOne's `labels` and `data` (or `images`), if the labels are KITTI rows and not YOLO's numbers."""
    label_directory, image_directory = find_child_path(root, "labels"), find_child_path(root, "data", "images")
    if not label_directory or not image_directory:
        return None
    paths = (path for path in list_visible_paths(label_directory) if path.suffix.lower() == ".txt")
    fields = next((fields for path in paths for _, fields in read_label_rows(path)), [])
    is_kitti = len(fields) in FIELD_COUNTS and re.fullmatch(r"[\d.]+", fields[0]) is None
    return (label_directory, image_directory) if is_kitti else None


def _find_exported_subsets(root: Path, test_split: str | None) -> dict[str, Path]:
    """Return the labeled directory of each split, as CVAT exports them. KITTI itself has labels only in `training`."""
    subsets = {
        path.name: path
        for path in find_split_directories(root, test_split)
        if find_child_path(path, "label_2") or _find_exported_directories(path)
    }
    return subsets if len(subsets) > 1 or (test_split in subsets and test_split != "training") else {}


def _open_exported_subsets(root: Path, subsets: dict[str, Path], test_split: str | None) -> DatasetSource:
    selected_names = choose_splits(subsets, test_split)
    sources = {role: subset for role, name in selected_names.items() if (subset := open_kitti_source(subsets[name]))}
    splits = {role: subset.splits["test"] for role, subset in sources.items()}
    return DatasetSource(
        root,
        "KITTI",
        splits,
        describe_splits(selected_names),
        partial(_infer_label_map, splits),
        "coco",
        has_label_metadata=True,
    )


def _has_kitti_image_size(image: Path) -> bool:
    """Distinguish KITTI's images from those of other data sets that reuse its format and file names."""
    width, height = read_image_header(read_bytes(image, MAX_FILE_BYTES), image).size
    return 1224 <= width <= 1242 and 370 <= height <= 376


def read_boxes(path: Path) -> list[Annotation]:
    """Return the annotations in the KITTI label file `path`, with distances in meters where it has 3D positions."""
    boxes = []
    for location, fields in read_label_rows(path):
        if len(fields) not in FIELD_COUNTS:
            raise UserError(f"{location}: a KITTI label has 15 fields, not {len(fields)}.")
        truncation, occlusion, _, left, top, right, bottom, _, _, _, x, y, z = parse_numbers(fields[1:], location)[:13]
        xyxy = validate_corners(left, top, right, bottom, location)
        has_position = z not in (UNKNOWN_POSITION, 0) and (x, y, z) != (-1, -1, -1)  # CVAT writes -1
        distance = round(math.hypot(x, z), 2) if has_position else None
        boxes.append(Annotation(fields[0], xyxy, occlusion=int(occlusion), truncation=truncation, distance=distance))
    return boxes
