"""Lists directories, and indexes their files by image id."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from weatherbench.errors import UserError
from weatherbench.ops.image_io import IMAGE_SUFFIXES


def list_visible_paths(directory: Path) -> list[Path]:
    """Return the sorted paths in `directory`, except hidden files; empty if it is not a directory."""
    if not directory.is_dir():
        return []
    try:
        path_by_name = {_get_file_name(path): path for path in directory.iterdir()}
    except OSError as error:
        raise UserError(f"Cannot read {directory}: {error.strerror}.") from error
    return [path_by_name[name] for name in sorted(path_by_name) if not name.startswith((".", "__MACOSX"))]


def _get_file_name(path: Path) -> str:
    """Return `path.name` without parsing `path`, which is several times faster for the results of `iterdir`."""
    return str(path).rpartition(os.sep)[2]


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted, visible subdirectories of `directory`."""
    return [
        path for path in list_visible_paths(directory) if path.suffix.lower() not in IMAGE_SUFFIXES and path.is_dir()
    ]


def find_child_path(directory: Path, *names: str) -> Path | None:
    """Return the path of the first of `names` that exists in `directory`, or None.

    An exact match takes precedence over a case-insensitive one. Raises a UserError if the latter is ambiguous.
    """
    paths = list_visible_paths(directory)
    for name in names:
        matches = [path for path in paths if path.name.lower() == name.lower()]
        matches = [path for path in matches if path.name == name] or matches
        if len(matches) > 1:
            raise UserError(f"{matches[0]} and {matches[1]} differ only in case. Remove or rename one.")
        if matches:
            return matches[0]
    return None


def normalize_image_id(name: str) -> str:
    """Return `name` in Unicode form NFC, because macOS decomposes accented characters in file names."""
    return unicodedata.normalize("NFC", name)


def index_by_stem(paths: Iterable[Path], suffixes: Iterable[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """Map normalized stems to those `paths` that have one of the lowercase `suffixes`. Stems must be unique."""
    files: dict[str, Path] = {}
    for path in paths:
        stem, _, extension = _get_file_name(path).rpartition(".")
        if stem and f".{extension.lower()}" in suffixes:
            _add_unique_file(files, stem, path)
    return files


def index_files(directory: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """Map ids to the files in `directory`, or, if it has none, to those below it: `seq1/a.png` has the id `seq1_a`."""
    if files := index_by_stem(list_visible_paths(directory), suffixes):
        return files
    for subdirectory in list_subdirectories(directory):
        for name, path in index_files(subdirectory, suffixes).items():
            _add_unique_file(files, f"{subdirectory.name}_{name}", path)
    return files


def _add_unique_file(files: dict[str, Path], image_id: str, path: Path) -> None:
    existing_path = files.setdefault(normalize_image_id(image_id), path)
    if existing_path is not path and existing_path != path:
        raise UserError(f"{existing_path} and {path} have the same id. Remove or rename one.")
