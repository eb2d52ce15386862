"""Keeps `generate` from writing over, or into, anything that it did not write itself."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from weatherbench.datasets.discovery import find_source
from weatherbench.errors import UserError
from weatherbench.suites.manifest import JOURNAL_FILE, MANIFEST_FILE, UNFINISHED_MANIFEST_FILE, Manifest, read_manifest
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.journal import Journal
from weatherbench.utils.paths import PARTIAL_SUFFIX, get_home_directory, is_empty_directory, is_safe_file_name, slugify
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_bytes

_TEMPORARY_FILE = re.compile(rf"\.\d+-\d+{re.escape(PARTIAL_SUFFIX)}")  # as `write_atomic` names them
_OUTPUT_HINT = "Choose a new or empty directory for --out."


def read_existing_manifests(directory: Path) -> list[Manifest]:
    """Return the finished and unfinished manifests in `directory`, or none if it is empty or absent.

    Raises a UserError if it holds other files but no manifest, or if a file with a reserved name is not a suite's.
    """
    if is_empty_directory(directory):
        return []
    names = [name for name in (MANIFEST_FILE, UNFINISHED_MANIFEST_FILE) if os.path.lexists(directory / name)]
    if not names:
        raise UserError(f"{directory} holds files that are not a suite. {_OUTPUT_HINT}")
    if UNFINISHED_MANIFEST_FILE not in names and os.path.lexists(directory / JOURNAL_FILE):
        raise build_unowned_file_error(directory / JOURNAL_FILE)
    manifests = []
    for name in names:
        try:
            manifest = read_manifest(directory, name)
        except UserError as error:
            raise UserError(f"{directory / name} is not a suite's manifest ({error}) {_OUTPUT_HINT}") from error
        if not manifest.splits:
            raise build_unowned_file_error(directory / name)
        manifests.append(manifest)
    return manifests


def read_recorded_hashes(directory: Path, manifests: list[Manifest]) -> dict[str, set[str]]:
    """Return, by path within the suite in `directory`, each SHA-256 that `generate` recorded for that file."""
    records = [{name: image.sha256 for name, image in manifest.images.items()} for manifest in manifests]
    records += [manifest.files for manifest in manifests]
    records += Journal(directory / JOURNAL_FILE).read(dict[str, str])
    hashes: dict[str, set[str]] = {}
    for record in records:
        for name, content_hash in record.items():
            if all(map(is_safe_file_name, name.split("/"))):
                hashes.setdefault(name, set()).add(content_hash)
    return hashes


def check_outside_source(directory: Path, source_paths: Iterable[Path]) -> None:
    """Raise a UserError if `directory` is, or is inside, an image directory of a source at one of `source_paths`.

    A source's root is exempt, even if it holds images: readers skip the suites in it.
    """
    target = directory.resolve()
    for source_path in source_paths:
        root = source_path.parent if source_path.is_file() else source_path
        # The unresolved path matters where an image directory is a symbolic link.
        if not (target.is_relative_to(root) or directory.absolute().is_relative_to(root)):
            continue
        splits = find_source(source_path).splits.values()
        parents = {entry.image.parent for read in splits for entry in read() if entry.image}
        ancestors = {path for parent in parents for path in parent.parents if path.name.lower() == "images"}
        image_directories = parents | {path for path in ancestors if path.is_relative_to(root)}
        for image_directory in sorted(image_directories):
            if image_directory != root and target.is_relative_to(image_directory.resolve()):
                raise UserError(
                    f"{directory} is inside {image_directory}, which holds the source's images. "
                    "Choose a directory outside it for --out."
                )


def check_new_directories(directory: Path, names: Iterable[str], manifests: list[Manifest]) -> None:
    """Raise a UserError if any of the files `names` would go into a condition's directory that is not the suite's."""
    suite_directories = {
        f"{split}/{condition}"
        for manifest in manifests
        for split, plan in manifest.splits.items()
        for condition in plan.conditions
    }
    directories = {"/".join(name.split("/")[:2]) for name in names if name.startswith(("test/", "train/"))}
    for name in sorted(directories - suite_directories):
        if not is_empty_directory(directory / name):
            raise build_unowned_file_error(directory / name)


def hash_existing_file(path: Path) -> str | None:
    """Return the SHA-256 of the file at `path`, or None if nothing is there. Anything else raises a UserError."""
    if path.is_file():
        return hash_bytes(read_bytes(path))
    if os.path.lexists(path):
        raise build_unowned_file_error(path)
    return None


def back_up_changed_files(directory: Path, hashes: Mapping[str, str]) -> None:
    """Copy changed files, given as SHA-256 by path within the suite in `directory`, to the data directory."""
    backup_directory = get_home_directory() / "replaced" / slugify(directory.name)
    for name, content_hash in hashes.items():
        write_atomic(backup_directory / content_hash[:12] / name, read_bytes(directory / name))
    if hashes:
        logger.warning(
            "Restoring %d changed files. Their current content is kept in %s.", len(hashes), backup_directory
        )


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files that a killed `generate` left in `directory`."""
    for path in directory.rglob(f".*{PARTIAL_SUFFIX}"):
        if _TEMPORARY_FILE.fullmatch(path.name):
            path.unlink()


def build_unowned_file_error(path: Path) -> UserError:
    """Return the error for something at `path` that `generate` did not write."""
    return UserError(f"{path} was not written by `generate`, which needs that path. Move it, or choose another --out.")
