"""Recognizes a data set's image directories, where a new image file would be read as a sample."""

from collections.abc import Collection
from pathlib import Path

from weatherbench.datasets.listing import normalize_image_id
from weatherbench.ops.image_io import IMAGE_SUFFIXES
from weatherbench.structures.samples import Frame
from weatherbench.suites.manifest import MANIFEST_FILE
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.serialization import read_bytes


def is_dataset_image_directory(directory: Path, frames: Collection[Frame]) -> bool:
    """Return whether an image written to `directory`, which need not exist, would become part of a data set.

    A YOLO data set or a written suite is recognized by its layout. Any other source is recognized by the files of
    `frames`, because a run does not store the path of its source.
    """
    directory = directory.resolve()
    if any(_is_image_root(path) for path in (directory, *directory.parents)):
        return True
    hashes = {frame.sha256 for frame in frames}
    stems = {stem for frame in frames for stem in _list_possible_stems(frame.id)}

    def is_frame_file(path: Path) -> bool:
        is_candidate = path.suffix.lower() in IMAGE_SUFFIXES and normalize_image_id(path.stem) in stems
        return is_candidate and path.is_file() and hash_bytes(read_bytes(path)) in hashes

    if any(map(is_frame_file, directory.glob("*"))):
        return True
    # The YOLO reader also descends into the subdirectories of a directory with images and their label files.
    parent_files = (path for parent in directory.parents for path in parent.glob("*"))
    return any(is_frame_file(path) and path.with_suffix(".txt").exists() for path in parent_files)


def _is_image_root(directory: Path) -> bool:
    if directory.name != "images" or not directory.is_dir():
        return False
    # A written suite has its images in SPLIT/CONDITION/images.
    is_in_suite = any((parent / MANIFEST_FILE).is_file() for parent in directory.parents[2:3])
    return is_in_suite or (directory.parent / "labels").is_dir()


def _list_possible_stems(image_id: str) -> list[str]:
    """Return `image_id` and each suffix of it after an underscore, since an id may start with directory names."""
    segments = image_id.split("_")
    return ["_".join(segments[start:]) for start in range(len(segments))]
