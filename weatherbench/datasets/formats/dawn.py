"""Reads DAWN: one image directory per weather, each with a `<Weather>_PASCAL_VOC` label directory."""

from functools import cache
from pathlib import Path

from msgspec.structs import replace

from weatherbench.datasets.formats.voc import VocDirectory
from weatherbench.datasets.listing import find_child_path
from weatherbench.datasets.source import DatasetSource, SourceEntry, build_label_map, collect_label_names
from weatherbench.datasets.splits import ALL_IMAGES, choose_splits

WEATHERS = ("fog", "rain", "snow", "sand")


def open_dawn_source(root: Path, test_split: str | None = None) -> DatasetSource | None:
    """Return the DAWN data set in `root`, or None. It is undivided, so `test_split` can only be `test`."""
    directories = {}
    for weather in WEATHERS:
        weather_directory = find_child_path(root, weather) or root
        nested_directory = find_child_path(weather_directory, weather)  # its archives often extract as Fog/Fog
        for directory in (weather_directory, nested_directory or weather_directory):
            if label_directory := find_child_path(directory, f"{weather}_PASCAL_VOC"):
                directories[weather] = VocDirectory(directory, label_directory)
    if not directories:
        return None
    choose_splits([ALL_IMAGES], test_split)  # validates `test_split`

    @cache
    def read_entries() -> list[SourceEntry]:
        entries = []
        for weather, directory in directories.items():
            entries += [
                replace(entry, attributes={"weather": weather}) for entry in directory.read_entries(subset=weather)
            ]
        return entries

    splits = {"test": read_entries}
    return DatasetSource(
        root=root,
        format="DAWN",
        splits=splits,
        split_note="every image is a test image",
        build_label_map=lambda: build_label_map(collect_label_names(splits)),
        protocol="voc",
        dataset="dawn",
    )
