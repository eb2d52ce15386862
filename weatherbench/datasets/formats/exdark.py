"""Reads ExDark: `ExDark/<Class>/x.png`, `ExDark_Annno/<Class>/x.png.txt` and the splits in `imageclasslist.txt`."""

from functools import cache, partial
from pathlib import Path

from weatherbench.datasets.file_index import read_indexed_files
from weatherbench.datasets.listing import find_child_path, index_by_stem, list_subdirectories, list_visible_paths
from weatherbench.datasets.parsing import parse_numbers, read_label_rows, validate_corners
from weatherbench.datasets.source import DatasetSource, SourceEntry, build_label_map
from weatherbench.datasets.splits import choose_splits
from weatherbench.errors import UserError
from weatherbench.registry.datasets import DATASETS
from weatherbench.structures.samples import Annotation

SPLIT_LIST_NAME = "imageclasslist.txt"
SPLIT_CODES = {"test": "3", "val": "2", "train": "1"}


def open_exdark_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the ExDark data set in `root`, or None. `test_split` selects the test split."""
    label_directory = find_child_path(root, "ExDark_Annno", "ExDark_Anno")
    if not label_directory:
        return None
    list_path = find_child_path(root, SPLIT_LIST_NAME) or find_child_path(root / "Groundtruth", SPLIT_LIST_NAME)
    if not list_path:
        raise UserError(f"{root} lacks ExDark's {SPLIT_LIST_NAME}, which defines the splits. Add that file.")
    images = index_by_stem(_list_class_files(find_child_path(root, "ExDark") or root / "ExDark"))
    labels = _index_label_files(label_directory)
    code_by_id = _read_split_codes(list_path)
    for image_id, image in images.items():
        if image_id not in labels or image_id not in code_by_id:
            raise UserError(f"{image} has no label file in {label_directory}, or no line in {list_path}.")

    code_by_role = {role: SPLIT_CODES[name] for role, name in choose_splits(SPLIT_CODES, test_split).items()}
    ids_by_role = {
        role: [image_id for image_id in labels if code_by_id.get(image_id) == code]
        for role, code in code_by_role.items()
    }
    test_count, published_count = len(ids_by_role["test"]), list(code_by_id.values()).count(code_by_role["test"])
    note = (
        f"the split of {SPLIT_LIST_NAME}, with {test_count:,} of its {published_count:,} {test_split or 'test'} images"
    )
    if not test_count and test_split is None:
        ids_by_role = {"test": list(labels)}
        note = "none of the published test images, so every image is a test image"

    def read_split(role: str) -> list[SourceEntry]:
        box_lists = read_indexed_files(_read_boxes, [labels[image_id] for image_id in ids_by_role[role]])
        return [
            SourceEntry(image_id, images.get(image_id), labels[image_id], boxes)
            for image_id, boxes in zip(ids_by_role[role], box_lists, strict=True)
        ]

    return DatasetSource(
        root=root,
        format="ExDark",
        splits={role: cache(partial(read_split, role)) for role in ids_by_role},
        split_note=note,
        build_label_map=partial(build_label_map, DATASETS["exdark"].classes),
        protocol="voc",
        dataset="exdark",
    )


def _strip_extensions(file_name: str) -> str:
    """An image's extension differs in case between its file, its label file's name and the split list."""
    return file_name.partition(".")[0]


def _index_label_files(directory: Path) -> dict[str, Path]:
    labels: dict[str, Path] = {}
    for path in _list_class_files(directory):
        if path.suffix.lower() == ".txt":
            existing_path = labels.setdefault(_strip_extensions(path.name), path)
            if existing_path != path:
                raise UserError(f"{existing_path} and {path} label the same image. Remove one.")
    return labels


def _read_split_codes(path: Path) -> dict[str, str]:
    code_by_id = {}
    for location, fields in read_label_rows(path):
        if fields[0] == "Name":  # the header
            continue
        if len(fields) != 5 or fields[4] not in SPLIT_CODES.values():
            raise UserError(f"{location}: expected a name and four numbers, the last of them 1, 2 or 3.")
        code_by_id[_strip_extensions(fields[0])] = fields[4]
    return code_by_id


def _list_class_files(directory: Path) -> list[Path]:
    """Return the files in the class directories of `directory`, which an archive may have nested one level deeper."""
    return [
        path
        for class_directory in list_subdirectories(find_child_path(directory, directory.name) or directory)
        for path in list_visible_paths(class_directory)
    ]


def _read_boxes(path: Path) -> list[Annotation]:
    boxes = []
    for location, fields in read_label_rows(path):
        if not fields[0].startswith("%"):
            padded_fields = [*fields, "", "", "", ""]  # a missing field is reported like an invalid one
            left, top, width, height = parse_numbers(padded_fields[1:5], location)
            boxes.append(Annotation(fields[0], validate_corners(left, top, left + width, top + height, location)))
    return boxes
