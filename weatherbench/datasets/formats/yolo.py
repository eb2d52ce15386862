"""Reads YOLO text labels, located through a configuration file or by directory names."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from weatherbench.datasets.formats.yolo_config import YoloConfig, find_config_file, read_config
from weatherbench.datasets.formats.yolo_labels import read_label_files
from weatherbench.datasets.formats.yolo_layouts import (
    NAME_FILES,
    find_class_names,
    find_split_paths,
    has_images,
    list_images,
)
from weatherbench.datasets.listing import find_child_path, index_by_stem, list_visible_paths, normalize_image_id
from weatherbench.datasets.source import DatasetSource, SourceEntry, build_label_map
from weatherbench.datasets.splits import ALL_IMAGES, choose_splits, describe_splits, get_split_role, is_training_split
from weatherbench.errors import UserError
from weatherbench.ops.image_io import IMAGE_SUFFIXES


class _LabelIndex:
    """The label file of each image of the data set in `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.list_labels: Callable[[Path], dict[str, Path]] = cache(self._list_labels)

    def find_label(self, image: Path) -> Path | None:
        return self.list_labels(image.parent).get(normalize_image_id(image.stem))

    def _list_labels(self, image_directory: Path) -> dict[str, Path]:
        """The last `images` in the path becomes `labels`; failing that, labels lie beside their images."""
        adjacent_labels = partial(self._list_text_files, image_directory)
        for ancestor in (image_directory, *image_directory.parents):
            if ancestor.name in ("images", "JPEGImages"):
                label_directory = ancestor.with_name("labels") / image_directory.relative_to(ancestor)
                if self.root.is_relative_to(ancestor) and adjacent_labels():
                    break  # that directory is outside the source, which has labels of its own
                return self._list_text_files(label_directory) or adjacent_labels()
        return adjacent_labels()

    def _list_text_files(self, directory: Path) -> dict[str, Path]:
        return index_by_stem((path for path in list_visible_paths(directory) if path.name not in NAME_FILES), {".txt"})


def open_yolo_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the YOLO data set at `root` (a directory or a config file) with `test_split` for testing, or None."""
    config_path = find_config_file(root)
    config = read_config(config_path, root, test_split) if config_path else None
    directory = config.directory if config else root
    split_paths = config.split_paths if config and config.split_paths else find_split_paths(directory, test_split)
    class_names = config.class_names if config else find_class_names(root, split_paths)
    if not class_names and (parent_source := _open_split_of_parent(root, test_split)):
        return parent_source
    if not split_paths and (class_names or (directory / "images").is_dir()):
        split_paths = {ALL_IMAGES: [directory / "images" if (directory / "images").is_dir() else directory]}
    label_index = _LabelIndex(directory)
    images = {
        name: [image for path in paths for image in list_images(path, directory)] for name, paths in split_paths.items()
    }
    labeled_names = [name for name in images if any(map(label_index.find_label, images[name]))]
    if not labeled_names:
        if config:
            raise UserError(f"{config.path} leads to no labeled images. Check its `path`, `train` and `val`.")
        if class_names and find_child_path(root, "labels"):
            raise UserError(
                f"{root} contains YOLO labels, but no image has the name of one. Export it with its images."
            )
        return None
    if not class_names:
        raise UserError(f"{root} contains YOLO labels but no class names. Add a classes.txt with one name a line.")
    if len(set(class_names.values())) < len(class_names):
        raise UserError(f"{root}: two classes share a name. Make each unique.")
    is_declared = bool(config and config.split_paths)
    unusable_names = [name for name in images if name not in labeled_names and (is_declared or get_split_role(name))]
    selected_names = choose_splits(labeled_names, test_split, unusable_names)
    if config and is_declared and test_split in (None, "test"):
        _check_undeclared_splits(config, selected_names["test"], images, label_index)

    def read_split(name: str) -> list[SourceEntry]:
        if missing_paths := [path for path in split_paths[name] if not path.exists()]:
            raise UserError(f"{config_path}: cannot find {missing_paths[0]}, which `{name}` lists.")
        return _read_entries(images[name], label_index, class_names, config.keypoint_value_count if config else 0)

    splits = {role: cache(partial(read_split, name)) for role, name in selected_names.items()}
    notes = [describe_splits(selected_names)]
    if config and test_split is None and "test" in unusable_names:
        notes.append("its `test` images are missing or unlabelled")
    if config and config.note:
        notes.append(config.note)
    notes += _describe_unpaired_files(images, selected_names["test"], label_index)
    return DatasetSource(
        root=root,
        format="YOLO",
        splits=splits,
        split_note="; ".join(notes),
        build_label_map=partial(build_label_map, class_names.values()),
        protocol="coco",
    )


def _open_split_of_parent(root: Path, test_split: str | None) -> DatasetSource | None:
    """Open `root`, such as `export/valid`, if a configuration file just above it declares it as exactly one split."""
    if not (root / "images").is_dir() and not has_images(root):
        return None
    for parent in root.parents[:2]:
        try:
            config_path = find_config_file(parent)
            split_paths = read_config(config_path, parent, root.name).split_paths if config_path else {}
        except UserError:  # an unrelated file outside the source
            continue
        names = [name for name, paths in split_paths.items() if paths in ([root], [root / "images"])]
        if len(names) == 1 and (parent_source := open_yolo_source(parent, choose_splits(names, test_split)["test"])):
            return replace(parent_source, root=root, splits={"test": parent_source.splits["test"]})
    return None


def _check_undeclared_splits(
    config: YoloConfig, test_split: str, images: dict[str, list[Path]], label_index: _LabelIndex
) -> None:
    """Reject a fallback to the split `test_split` if a directory that `config` misses may be the intended one."""
    test_role = get_split_role(test_split)
    has_missing_test_split = test_role != "test" and "test" in map(get_split_role, config.split_paths)
    if not is_training_split(test_split) and not has_missing_test_split:
        return
    declared_images = {image for paths in images.values() for image in paths}
    for name, [path] in find_split_paths(config.directory, None).items():
        role = get_split_role(name)
        if is_training_split(name) or (has_missing_test_split and role != "test"):
            continue
        undeclared_images = [image for image in list_images(path, config.directory) if image not in declared_images]
        has_labels = any(map(label_index.find_label, undeclared_images))
        relative_path = path.relative_to(config.directory).as_posix()
        if has_missing_test_split and has_labels:
            raise UserError(
                f"{config.path}: `test` leads to no labeled images, but {path} has some. "
                f"Write `test: {relative_path}`, or remove that key to score `{test_split}`."
            )
        if not has_missing_test_split and (has_labels or (role and undeclared_images)):
            raise UserError(f"{config.path} lists only training images. Add `val: {relative_path}`.")


def _read_entries(
    images: list[Path], label_index: _LabelIndex, class_names: dict[int, str], keypoint_value_count: int
) -> list[SourceEntry]:
    for image in images:
        if image.suffix.lower() not in IMAGE_SUFFIXES:
            raise UserError(
                f"{image}: unsupported image suffix {image.suffix!r}. Use {', '.join(sorted(IMAGE_SUFFIXES))}."
            )
    labels = {image: label_index.find_label(image) for image in images}
    _check_label_case([image for image, label in labels.items() if not label], set(labels.values()), label_index)
    boxes = read_label_files(filter(None, labels.values()), class_names, keypoint_value_count)
    entries = []
    for image_id, image in _assign_ids(list(labels)).items():
        label = labels[image]  # in YOLO, an image without a label file has no objects
        entries.append(
            SourceEntry(image_id, image, label or image, boxes[label] if label else [], has_normalized_boxes=True)
        )
    return entries


def _check_label_case(unlabeled_images: list[Path], used_labels: set[Path | None], label_index: _LabelIndex) -> None:
    """Windows and macOS pair `A.jpg` with `a.txt`, so that image must not count as one without objects."""
    unused_labels = {
        (directory, stem.casefold()): label
        for directory in {image.parent for image in unlabeled_images}
        for stem, label in label_index.list_labels(directory).items()
        if label not in used_labels
    }
    for image in unlabeled_images:
        if label := unused_labels.get((image.parent, normalize_image_id(image.stem).casefold())):
            raise UserError(f"The names of {image} and {label} differ in case. Rename one.")


def _describe_unpaired_files(images: dict[str, list[Path]], test_split: str, label_index: _LabelIndex) -> list[str]:
    notes = []
    if unlabeled_count := sum(label_index.find_label(image) is None for image in images[test_split]):
        notes.append(f"{unlabeled_count:,} test images have no label file, so no objects")
    directories = {image.parent for image in images[test_split]}
    labels = {label for directory in directories for label in label_index.list_labels(directory).values()}
    used_labels = {label_index.find_label(image) for paths in images.values() for image in paths}
    if unused_names := sorted(label.name for label in labels - used_labels):
        notes.append(f"{len(unused_names):,} label files, such as {unused_names[0]}, are of no listed image")
    return notes


def _assign_ids(images: list[Path]) -> dict[str, Path]:
    """Where stems repeat, each id starts with the parent's name, or with the path below the common directory."""
    directories = {image.parent for image in images}
    if len({image.stem for image in images}) == len(images) or len(directories) == 1:
        return index_by_stem(images)
    depth = len(Path(os.path.commonpath(list(directories))).parts)
    for prefixes in (
        {directory: [directory.name] for directory in directories},
        {directory: [name for name in directory.parts[depth:] if name != "images"] for directory in directories},
    ):
        ids = {normalize_image_id("_".join([*prefixes[image.parent], image.stem])): image for image in images}
        if len(ids) == len(images):
            return ids
    return index_by_stem(images)
