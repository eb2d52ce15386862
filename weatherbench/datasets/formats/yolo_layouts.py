"""Finds the images of each split of a YOLO data set, and its class names if it has no configuration file."""

from pathlib import Path

from msgspec import Struct

from weatherbench.datasets.formats.yolo_config import find_config_file, read_class_names
from weatherbench.datasets.listing import find_child_path, list_subdirectories, list_visible_paths
from weatherbench.datasets.relocation import is_inside, reject_external_paths_with_local_copy, resolve_paths
from weatherbench.datasets.splits import find_split_directories, get_split_role, is_standard_split
from weatherbench.errors import UserError
from weatherbench.ops.image_io import IMAGE_SUFFIXES
from weatherbench.utils.serialization import read_json, read_lines

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
UNSUPPORTED_SUFFIXES = frozenset({".avif", ".dng", ".heic", ".heif", ".jp2"})  # rejected, not skipped
OUTPUT_FILES = ("manifest.json", "record.json", "unfinished.json", "unfinished.log")


class _Category(Struct):
    id: int
    name: str


class _LabelStudioNotes(Struct):
    categories: list[_Category] = []


def find_split_paths(root: Path, split: str | None) -> dict[str, list[Path]]:
    """Return the image directory or list file of each split in `root`, by their names. `split` is the requested one."""
    paths = {path.name: path for path in find_split_directories(root / "images", split)}
    for directory in find_split_directories(root, split):
        if directory.name == "images" or find_config_file(directory):
            continue  # searched above, or a data set of its own
        if (directory / "images").is_dir():
            paths[directory.name] = directory / "images"
        elif _has_adjacent_labels(directory) or (has_images(directory) and not (root / "images").is_dir()):
            paths[directory.name] = directory
    if not any(map(get_split_role, paths)):
        files = list_visible_paths(root)
        image_stems = {path.stem for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
        lists = {
            path.stem: path
            for path in files
            if path.suffix == ".txt" and path.stem not in image_stems and path.name not in NAME_FILES
        }
        if not any(map(is_standard_split, lists)):
            return {}
        paths = {name: path for name, path in lists.items() if is_standard_split(name) or _is_image_list(path)}
    return {name: [path] for name, path in paths.items()}


def find_class_names(root: Path, split_paths: dict[str, list[Path]]) -> dict[int, str]:
    """Return the class names listed in `root`, in its `labels`, or in the split directories; empty if there are none.

    Raises:
        UserError: If two of those files disagree.
    """
    directories = [root, root / "labels", *(path for paths in split_paths.values() for path in paths)]
    files = [file for directory in directories if (file := find_child_path(directory, *NAME_FILES))]
    if not files:
        return {}
    class_names = read_class_names(files[0])
    for file in files[1:]:
        if read_class_names(file) != class_names:
            raise UserError(f"{files[0]} and {file} list different class names. Remove the outdated file.")
    # Label Studio's class indices may have gaps, which only this file records.
    if notes_path := find_child_path(root, "notes.json"):
        categories = read_json(notes_path, _LabelStudioNotes).categories
        if [category.name for category in categories] == list(class_names.values()):
            return {category.id: category.name for category in categories}
    return class_names


def list_images(path: Path, root: Path) -> list[Path]:
    """Return the images in or below the directory `path`, or in the list file `path` of the data set in `root`."""
    if path.is_file():
        lines = [line for _, line in read_lines(path)]
        is_explicitly_relative = all(line.startswith("./") for line in lines)
        images = resolve_paths(lines, [path.parent] if is_explicitly_relative else [root, path.parent])
        if is_inside(path, root):
            reject_external_paths_with_local_copy(path, images, root, [root])
        return images
    images = [file for file in list_visible_paths(path) if file.suffix.lower() in IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES]
    images = [file for file in images if file.name != "preview.png" or file.with_suffix(".txt").exists()]
    for directory in list_subdirectories(path):
        if not any((directory / name).exists() for name in OUTPUT_FILES):
            images += list_images(directory, root)
    return images


def has_images(directory: Path) -> bool:
    """Return whether `directory` itself contains an image file."""
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in list_visible_paths(directory))


def _has_adjacent_labels(directory: Path) -> bool:
    return has_images(directory) and any(path.suffix.lower() == ".txt" for path in list_visible_paths(directory))


def _is_image_list(path: Path) -> bool:
    return any(Path(line).suffix.lower() in IMAGE_SUFFIXES for _, line in read_lines(path))
