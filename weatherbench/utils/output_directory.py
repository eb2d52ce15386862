"""Writes a set of files into a directory that may hold the user's own, and replaces only unedited earlier outputs.

A manifest in the directory holds the hash of each output, because a video or a COCO results file cannot embed one.
"""

import hashlib
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from weatherbench.errors import UserError
from weatherbench.utils.atomic_write import build_write_error
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import PARTIAL_SUFFIX
from weatherbench.utils.serialization import read_json, write_json

MANIFEST_FILE = ".weatherbench-outputs.json"
STAGING_DIRECTORY = f".weatherbench-outputs{PARTIAL_SUFFIX}"


def read_output_hashes(directory: Path) -> dict[str, list[str]]:
    """Return the SHA-256 values that each output in `directory` may have, by its relative path."""
    path = directory / MANIFEST_FILE
    return read_json(path, dict[str, list[str]]) if path.exists() else {}


@contextmanager
def stage_outputs(directory: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield a staging directory in which to write the files `names`, and then move them all to `directory`.

    After an error, no file in `directory` has changed.

    Args:
        directory: The output directory, which need not exist.
        names: Relative POSIX paths. Their parent directories exist in the staging directory.

    Raises:
        UserError: If a file would replace anything but an unedited earlier output.
    """
    staging_directory = directory / STAGING_DIRECTORY
    _check_replaceable(directory, names)
    with lock_directory(directory):
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
        try:
            _create_parent_directories(staging_directory, names)
            yield staging_directory
            _check_replaceable(directory, names)  # the user may have saved a file meanwhile
            _move_outputs(staging_directory, directory, names)
        except OSError as error:
            raise build_write_error(directory, error) from error
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _check_replaceable(directory: Path, names: Collection[str]) -> None:
    hashes = read_output_hashes(directory)
    for name in names:
        path = directory / name
        blocking_paths = [directory / parent for parent in Path(name).parents if (directory / parent).is_file()]
        if path.is_symlink() or (path.exists() and not (path.is_file() and _hash_file(path) in hashes.get(name, ()))):
            blocking_paths.append(path)
        if blocking_paths:
            cause = "was edited after weatherbench wrote it" if name in hashes else "is not an output of this command"
            raise UserError(
                f"{blocking_paths[0]} is there already and {cause}. Choose another --out, or move that file away."
            )


def _move_outputs(staging_directory: Path, directory: Path, names: Collection[str]) -> None:
    old_hashes = read_output_hashes(directory)
    new_hashes = {name: [_hash_file(staging_directory / name)] for name in names}
    # Until all files have moved, either version counts as an output, so that a killed command can be repeated.
    both_hashes = {name: [*old_hashes.get(name, ()), *hashes] for name, hashes in new_hashes.items()}
    write_json(directory / MANIFEST_FILE, old_hashes | both_hashes)
    _create_parent_directories(directory, names)
    for name in names:
        (staging_directory / name).replace(directory / name)
    write_json(directory / MANIFEST_FILE, old_hashes | new_hashes)


def _create_parent_directories(directory: Path, names: Collection[str]) -> None:
    for parent in {(directory / name).parent for name in names}:
        parent.mkdir(parents=True, exist_ok=True)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
