"""Reads Pascal VOC XML: the VOCdevkit, RTTS, and directories with each XML file beside its image."""

import re
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from weatherbench.datasets.file_index import read_indexed_files
from weatherbench.datasets.listing import find_child_path, index_by_stem, index_files, list_visible_paths
from weatherbench.datasets.parsing import check_box_count, parse_numbers, read_ids, validate_corners
from weatherbench.datasets.source import DatasetSource, SourceEntry, build_label_map, collect_label_names
from weatherbench.datasets.splits import (
    ALL_IMAGES,
    choose_splits,
    describe_splits,
    find_split_directories,
    get_split_role,
    is_training_split,
    prefer_standard_splits,
)
from weatherbench.errors import UserError
from weatherbench.registry.datasets import DATASETS, get_dataset_entry
from weatherbench.structures.images import Size
from weatherbench.structures.samples import Annotation
from weatherbench.utils.serialization import MAX_TEXT_BYTES, read_bytes, read_lines

VOC_CLASSES = DATASETS["voc"].classes
DIFFICULT_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocDirectory:
    """A directory of images and their XML files. `images` and `labels` map image ids to paths."""

    def __init__(self, path: Path, label_directory: Path | None = None) -> None:
        self.path = path
        self.label_directory = (
            label_directory or find_child_path(path, "Annotations") or _find_fiftyone_labels(path) or path
        )
        if self.label_directory == path:
            self.labels = index_by_stem(list_visible_paths(path), {".xml"})
        else:
            self.labels = index_files(self.label_directory, {".xml"})
        self.images: dict[str, Path] = {}
        if self.labels:
            names = ("JPEGImages", "images") if self.label_directory == path else ("JPEGImages", "images", "data")
            image_directory = find_child_path(path, *names)
            self.images = index_files(image_directory) if image_directory else index_by_stem(list_visible_paths(path))

    def find_all_lists(self) -> dict[str, Path]:
        """Return the image list files by name, except per-class lists such as `car_val.txt`."""
        list_directory = find_child_path(self.path, "ImageSets") or self.path / "ImageSets"
        files = index_by_stem(list_visible_paths(find_child_path(list_directory, "Main") or list_directory), {".txt"})
        return {name: file for name, file in files.items() if "_" not in name or not _is_class_list(file)}

    def find_split_lists(self, split: str | None = None) -> dict[str, Path]:
        """Return the list files that define splits. `split` is the requested one.

        A test list without labels, such as VOC2012's, is omitted.
        """
        split_lists = prefer_standard_splits(self.find_all_lists(), split)
        if split is not None:
            return split_lists
        if not any(get_split_role(name) in ("val", "test") for name in split_lists):
            split_lists = _get_training_lists(self.path, split_lists)
        for name in [name for name in split_lists if get_split_role(name) == "test"]:
            if len(split_lists) > 1 and self.labels.keys().isdisjoint(self._read_listed_ids(split_lists[name])):
                del split_lists[name]
                if all(map(is_training_split, split_lists)):
                    choose_splits(split_lists, unusable=[name])  # raises a UserError
        # Training lists alone do not define a test split, so they must cover every image.
        if split_lists and all(map(is_training_split, split_lists)):
            training_ids = {image_id for file in split_lists.values() for image_id in self._read_listed_ids(file)}
            if self.labels.keys() - training_ids:
                raise UserError(
                    f"{self.path} lists training images but no test images. Add a test.txt beside that list."
                )
            return {}
        return split_lists

    def _read_listed_ids(self, path: Path) -> set[str]:
        """Return the ids in the list file `path`, labeled or not, with nested paths joined as in `index_files`."""
        return {image_id.replace("/", "_") for image_id in read_ids(path)}

    def read_entries(self, list_path: Path | None = None, subset: str = "") -> list[SourceEntry]:
        """Return the entries in the list file `list_path`, or all entries, each with the given `subset`."""
        if list_path:
            ids = read_ids(list_path, self.labels, f"XML file in {self.label_directory}")
        elif unlabeled_ids := sorted(self.images.keys() - self.labels.keys()):
            _read_label_file(next(iter(self.labels.values())))  # another XML format is the likelier cause
            raise UserError(
                f"{self.images[unlabeled_ids[0]]} has no XML file in {self.label_directory}. "
                "Label it (a file without objects will do), or move it out."
            )
        else:
            ids = list(self.labels)
        paths = [self.labels[image_id] for image_id in ids]
        contents = read_indexed_files(_read_label_file, paths)
        return [
            SourceEntry(image_id, self.images.get(image_id), path, boxes, stated_size=stated_size, subset=subset)
            for image_id, path, (boxes, stated_size) in zip(ids, paths, contents, strict=True)
        ]


type _SplitContents = dict[str, list[tuple[VocDirectory, Path | None]]]  # by role: directories and their list files


def open_voc_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the data set in VOC's format in `root`, or None. `test_split` selects the test split."""
    path = find_child_path(root, "VOC2007") or root
    directory = VocDirectory(path)
    contents: _SplitContents
    if directory.labels and (directory.images or directory.label_directory != path):
        if split_lists := directory.find_split_lists(test_split):
            contents, note = _select_listed_splits(root, directory, split_lists, test_split)
        elif find_child_path(root, "data.yaml"):  # converted to YOLO, and only that file defines the splits
            return None
        else:
            choose_splits([ALL_IMAGES], test_split)  # validates `test_split`
            contents, note = {"test": [(directory, None)]}, "no lists, so every image is a test image"
    elif split_directories := _open_split_directories(root, test_split):
        selected_names = choose_splits(split_directories, test_split)
        contents = {role: [(split_directories[name], None)] for role, name in selected_names.items()}
        note = describe_splits(selected_names)
    else:
        return None

    def read_split(role: str) -> list[SourceEntry]:
        entries = []
        for split_directory, list_path in contents[role]:
            entries += split_directory.read_entries(list_path)
        return entries

    splits = {role: cache(partial(read_split, role)) for role in contents}
    dataset = _identify_dataset(path, directory.labels)
    return DatasetSource(
        root=root,
        format="VOC XML",
        splits=splits,
        split_note=note,
        build_label_map=lambda: build_label_map(get_dataset_entry(dataset).classes or collect_label_names(splits)),
        protocol="voc",
        dataset=dataset,
    )


def _select_listed_splits(
    root: Path, directory: VocDirectory, split_lists: dict[str, Path], test_split: str | None
) -> tuple[_SplitContents, str]:
    """Return the contents of each role, and the split note. In a VOCdevkit, VOC2012 adds training images."""
    list_by_role = {role: split_lists[name] for role, name in choose_splits(split_lists, test_split).items()}
    contents: _SplitContents = {role: [(directory, list_path)] for role, list_path in list_by_role.items()}
    note = describe_splits({role: list_path.name for role, list_path in list_by_role.items()})
    if directory.path != root and "train" in contents and (voc2012_path := find_child_path(root, "VOC2012")):
        voc2012 = VocDirectory(voc2012_path)
        if list_path := voc2012.find_all_lists().get("trainval"):
            contents["train"].append((voc2012, list_path))
            note += " of VOC2007 and VOC2012"
    return contents, note


def _find_fiftyone_labels(path: Path) -> Path | None:
    directory = find_child_path(path, "labels")
    if directory and any(file.suffix.lower() == ".xml" for file in list_visible_paths(directory)):
        return directory
    return None


def _is_class_list(path: Path) -> bool:
    """Each row of a class's list ends in 1, 0 or -1."""
    return next((re.search(r"\s(-1|0|1)$", line) is not None for _, line in read_lines(path)), True)


def _get_training_lists(directory: Path, lists: dict[str, Path]) -> dict[str, Path]:
    """Return the training lists among `lists`, none of which is named as a test or validation list."""
    training_lists = {name: path for name, path in lists.items() if is_training_split(name)}
    if training_lists and (unknown_names := sorted(lists.keys() - training_lists.keys())):
        raise UserError(
            f"{directory} lists training images, and {unknown_names[0]!r}. If those are the test images, "
            "rename that list to test.txt (or, in `score`, give it as --split)."
        )
    return training_lists


def _open_split_directories(root: Path, test_split: str | None) -> dict[str, VocDirectory]:
    paths = find_split_directories(root, test_split)
    return {path.name: directory for path in paths if (directory := VocDirectory(path)).images}


def _identify_dataset(directory: Path, labels: Mapping[str, Path]) -> str:
    """Return the public data set's name, or "". VOC is identified by content: custom sets reuse the name VOC2007."""
    if labels:
        has_voc_credit = b"PASCAL VOC20" in read_bytes(next(iter(labels.values())), MAX_TEXT_BYTES)
        if has_voc_credit and _has_voc_ids_and_classes(labels):
            return "voc"
    return "rtts" if directory.name.upper() == "RTTS" else ""


def _has_voc_ids_and_classes(labels: Mapping[str, Path]) -> bool:
    boxes, _ = _read_label_file(next(iter(labels.values())))
    return all(name.replace("_", "").isdigit() for name in labels) and all(box.name in VOC_CLASSES for box in boxes)


def _read_label_file(path: Path) -> tuple[list[Annotation], Size | None]:
    """Return the boxes in the XML file `path`, and the image size that it states."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    if root.tag == "annotations":
        raise UserError(f"{path} is in CVAT's own format. Export it as COCO, YOLO or Pascal VOC.")
    if root.tag != "annotation":
        raise UserError(f"{path} is not a VOC label file: it starts with <{root.tag}>, not <annotation>.")
    objects = root.findall("object")  # children only: a <part> also has a box
    check_box_count(len(objects), path)
    boxes = []
    for index, element in enumerate(objects):
        try:
            boxes.append(_read_box(element))
        except UserError as error:
            raise UserError(f"{path}, line {_find_object_line_numbers(data)[index]}{error}") from None
    width, height = ((root.findtext(f"size/{tag}") or "").strip() for tag in ("width", "height"))
    stated_size = Size(int(width), int(height)) if width.isdecimal() and height.isdecimal() else None
    return boxes, stated_size


def _read_box(element: ElementTree.Element) -> Annotation:
    """Read one <object>. As in the papers' code, its 1-based coordinates are not shifted.

    The caller prefixes error messages with the file and line.
    """
    name, box = (element.findtext("name") or "").strip(), element.find("bndbox")
    difficult = (element.findtext("difficult") or "").strip().lower()
    if not name or box is None or difficult not in DIFFICULT_FLAGS:
        raise UserError(": an <object> needs a <name> and a <bndbox>, and its <difficult> is 0 or 1.")
    left, top, right, bottom = parse_numbers(map(box.findtext, ("xmin", "ymin", "xmax", "ymax")), ", <bndbox>")
    return Annotation(name, validate_corners(left, top, right, bottom, ""), difficult=DIFFICULT_FLAGS[difficult])


def _find_object_line_numbers(data: bytes) -> list[int]:
    """Return the line number of each <object> in the XML `data`, which ElementTree does not record."""
    document = data.lstrip()
    skipped_line_count = data[: len(data) - len(document)].count(b"\n")
    parser = expat.ParserCreate()
    line_numbers = []

    def record_line_number(tag: str, _attributes: object) -> None:
        if tag == "object":
            line_numbers.append(skipped_line_count + parser.CurrentLineNumber)

    parser.StartElementHandler = record_line_number
    parser.Parse(document, True)
    return line_numbers
