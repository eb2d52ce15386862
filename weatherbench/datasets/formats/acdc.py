"""Reads ACDC: COCO files in `gt_detection`, whose file names, `WEATHER/SPLIT/SEQUENCE/NAME`, are below `rgb_anon`."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from weatherbench.datasets.formats.coco import open_coco_files
from weatherbench.datasets.source import DatasetSource, SourceEntry

# Each is where its archive extracts to, or the directory that an archiver adds for it.
_LABEL_DIRECTORIES = ("gt_detection", "gt_detection_trainval/gt_detection")
_IMAGE_DIRECTORIES = ("rgb_anon", "rgb_anon_trainvaltest/rgb_anon")


def open_acdc_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the ACDC data set in `root`, or None. `test_split` selects the test split."""
    files = {
        split: path
        for directory in _LABEL_DIRECTORIES
        for split in ("train", "val")
        if (path := root / directory / f"instancesonly_{split}_gt_detection.json").is_file()
    }
    image_directory = next((root / name for name in _IMAGE_DIRECTORIES if (root / name).is_dir()), None)
    if not files or not image_directory:
        return None
    source = open_coco_files(root, files, test_split, image_directory)
    splits = {role: cache(partial(_read_entries, read)) for role, read in source.splits.items()}
    return replace(source, format="ACDC", dataset="acdc", splits=splits)


def _read_entries(read_coco_entries: Callable[[], list[SourceEntry]]) -> list[SourceEntry]:
    entries = []
    for entry in read_coco_entries():
        sequence = entry.stated_file_name.rpartition("/")[0]
        attributes = {**entry.attributes, "weather": sequence.partition("/")[0]}
        entries.append(replace(entry, group=sequence if sequence.count("/") > 1 else "", attributes=attributes))
    return entries
