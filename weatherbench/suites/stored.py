"""A suite read from the directory that `generate` wrote."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from weatherbench.datasets.ids import IdIndex
from weatherbench.datasets.listing import list_visible_paths
from weatherbench.errors import UserError
from weatherbench.ops.image_io import decode_image
from weatherbench.ops.png import decode_suite_png
from weatherbench.structures.images import Image
from weatherbench.structures.samples import Frame
from weatherbench.suites.manifest import (
    MANIFEST_FILE,
    Manifest,
    find_unmodified_condition,
    get_image_path,
    get_primary_split,
    get_reference_path,
    read_manifest,
)
from weatherbench.suites.suite import Suite
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.paths import get_home_directory
from weatherbench.utils.progress import logger, track_progress
from weatherbench.utils.serialization import read_bytes, read_text

_LATEST_SUITE_FILE = "last-suite.txt"  # in the data directory
_REPAIR_HINT = "Run the same `weatherbench generate` command again to restore it."


class StoredSuite(Suite):
    """The `split` of the suite that `manifest` describes in `directory`. Each file's hash is checked when read."""

    def __init__(self, directory: Path, manifest: Manifest, split: str) -> None:
        super().__init__(manifest.splits[split])
        self.directory = directory.absolute()
        self._hashes = {path: image.sha256 for path, image in manifest.images.items()}
        self._clear_conditions = {key: find_unmodified_condition(self.plan, key) for key in self.plan.frames}
        self._full_plan = self.plan  # `plan` may be replaced by a subset

    def load_images(self, frame: Frame, conditions: Iterable[str]) -> tuple[Image, Iterator[Image]]:
        """Read the clear image of `frame` now, and its image under each of `conditions` lazily."""
        names = list(conditions)
        frames_key = self._full_plan.conditions[names[0]].frames
        clear_condition = self._clear_conditions[frames_key]
        if clear_condition:
            clear = self._read_image(get_image_path(self.plan, clear_condition, frame))
        else:
            clear = self._read_image(get_reference_path(self.plan, frames_key, frame))
        images = (
            clear if name == clear_condition else self._read_image(get_image_path(self.plan, name, frame))
            for name in names
        )
        return clear, images

    def _read_image(self, name: str) -> Image:
        path = self.directory / name
        if not path.is_file() or hash_bytes(data := read_bytes(path)) != self._hashes.get(name):
            raise UserError(f"{path} is {_find_file_error(path, self._hashes.get(name))}. {_REPAIR_HINT}")
        return decode_suite_png(data) if self.plan.image_format == "png" else decode_image(data, path)


def open_stored_suite(directory: Path, split: str) -> StoredSuite:
    """Open `split` of the suite in `directory`."""
    manifest = read_manifest(directory)
    if split not in manifest.splits:
        raise UserError(f"{directory} has no {split} split. Name its recipe and --source, or `generate --split all`.")
    if _has_stale_fingerprint(manifest):
        raise UserError(f"{directory / MANIFEST_FILE} no longer matches its fingerprint. Generate the suite again.")
    return StoredSuite(directory, manifest, split)


def resolve_stored_ids(directory: Path, references: Collection[str]) -> set[str]:
    """Return the ids that `references` denote in any split of the suite in `directory`.

    A reference that matches nothing raises a UserError, unless the suite omits test images that it could denote.
    """
    splits = read_manifest(directory).splits
    index = IdIndex(image for plan in splits.values() for image in plan.list_images())
    if "test" in splits and not splits["test"].partial:
        return index.resolve_references(references, f"The list of ids to withhold from {directory}")
    ids, unmatched, _ = index.match_all(references)
    if unmatched:
        logger.warning("%d ids to withhold, such as %r, are not in %s.", len(unmatched), unmatched[0], directory)
    return ids


def verify(folder: str | Path) -> dict[str, str]:
    """Return "missing", "changed" or "extra" for each invalid file of the suite in `folder`, by relative path."""
    directory = Path(folder)
    manifest = read_manifest(directory)
    hashes = {name: image.sha256 for name, image in manifest.images.items()} | manifest.files
    errors = {MANIFEST_FILE: "changed"} if _has_stale_fingerprint(manifest) else {}
    with track_progress("Verifying", len(hashes)) as advance_progress:
        results = map_in_threads(lambda name: _find_file_error(directory / name, hashes[name]), hashes)
        for name, error in zip(hashes, results, strict=True):
            if error:
                errors[name] = error
            advance_progress(1)
    # Other tools read every file in these directories, so an extra file would change their scores.
    for subdirectory in sorted({name.rpartition("/")[0] for name in hashes}):
        if subdirectory.endswith(("/images", "/labels")):
            names = (f"{subdirectory}/{path.name}" for path in list_visible_paths(directory / subdirectory))
            errors |= {name: "extra" for name in names if name not in hashes}
    return errors


def _find_file_error(path: Path, expected_hash: str | None) -> str | None:
    if not path.is_file():
        return "missing"
    return "changed" if hash_bytes(read_bytes(path)) != expected_hash else None


def _has_stale_fingerprint(manifest: Manifest) -> bool:
    return manifest.fingerprint != manifest.splits[get_primary_split(manifest.splits)].compute_fingerprint()


def register_latest_suite(directory: Path) -> None:
    """Record `directory` as the suite that commands use by default."""
    write_atomic(get_home_directory() / _LATEST_SUITE_FILE, str(directory.resolve()))


def find_latest_suite() -> Path | None:
    """Return the directory of the suite generated last, if it still exists."""
    pointer_file = get_home_directory() / _LATEST_SUITE_FILE
    directory = Path(read_text(pointer_file)) if pointer_file.exists() else None
    return directory if directory and (directory / MANIFEST_FILE).exists() else None
