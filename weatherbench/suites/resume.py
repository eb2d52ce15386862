"""Determines which files of an existing suite directory `generate` can reuse."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.suites import ownership
from weatherbench.suites.image_tasks import ImageTask
from weatherbench.suites.label_export import YOLO_CONFIG_FILE
from weatherbench.suites.manifest import Manifest
from weatherbench.suites.plan import SuitePlan
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.dependencies import find_changed_dependency
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.journal import Journal
from weatherbench.utils.progress import logger


def read_compatible_manifests(directory: Path, manifest: Manifest) -> list[Manifest]:
    """Return the manifests in `directory`. Raise a UserError unless each describes a subset of `manifest`."""
    existing_manifests = ownership.read_existing_manifests(directory)
    for existing in existing_manifests:
        if not all(_is_subset(plan, manifest.splits.get(split)) for split, plan in existing.splits.items()):
            raise UserError(
                f"{directory} holds another suite, or more of this one ({existing.recipe}, seed {existing.seed}, "
                f"split {' and '.join(existing.splits)}). Choose another directory for --out, or delete that one."
            )
    return existing_manifests


def _is_subset(subset: SuitePlan, superset: SuitePlan | None) -> bool:
    """Return whether `superset` has every condition and frame of `subset`, with identical pixels and labels."""
    if superset is None or (subset.recipe, subset.version) != (superset.recipe, superset.version):
        return False
    subset_ids = {key: {frame.id for frame in frames} for key, frames in subset.frames.items()}
    shared_frames = {
        key: [frame for frame in frames if frame.id in subset_ids.get(key, ())]
        for key, frames in superset.frames.items()
    }
    superset_fingerprints = replace(superset, frames=shared_frames).compute_condition_fingerprints()
    if not subset.compute_condition_fingerprints().items() <= superset_fingerprints.items():
        return False
    return all(
        condition.canaries == superset.conditions[name].canaries for name, condition in subset.conditions.items()
    )


def has_changed_dependency(journal: Journal) -> bool:
    """Return whether a file that a plug-in read for the unfinished suite has changed since.

    In `journal`, dependency versions are in lists, which distinguishes them from the hashes of written files.
    """
    for (versions,) in journal.read(tuple[dict[str, str]]):
        if path := find_changed_dependency(versions):
            logger.warning("%s has changed since this suite was started, so every image is rendered again.", path)
            return True
    return False


def inspect_existing_files(
    directory: Path,
    manifests: list[Manifest],
    suites: Mapping[str, SyntheticSuite],
    tasks: list[ImageTask],
    label_hashes: Mapping[str, str],
    workers: int | None,
) -> dict[str, str]:
    """Return the SHA-256 of each intact file of the suite in `directory`, after backing up the changed ones.

    Raises a UserError, before anything is written, if a path that the suite needs holds a file that is not its own.

    Args:
        directory: The suite's directory.
        manifests: The manifests that `directory` already holds.
        suites: The suites to write, by split.
        tasks: The image files to write.
        label_hashes: The SHA-256 of each label file to write, by path within the suite.
        workers: The number of threads that hash files.
    """
    recorded_hashes = ownership.read_recorded_hashes(directory, manifests)
    tasks_by_path = {path: task for task in tasks for path in task.conditions}
    required_paths = {*tasks_by_path, *label_hashes}
    ownership.check_new_directories(directory, required_paths, manifests)

    def inspect_file(name: str) -> tuple[str | None, bool]:
        """Return the file's SHA-256, and whether `generate` wrote that content."""
        content_hash = ownership.hash_existing_file(directory / name)
        if content_hash and name in tasks_by_path and name not in recorded_hashes:
            # A killed process may have written the image but not yet its journal entry.
            split, frame, conditions = tasks_by_path[name]
            expected_content = next(suites[split].encode_images(frame, [conditions[name]]))
            return content_hash, content_hash == hash_bytes(expected_content)
        return content_hash, content_hash in {*recorded_hashes.get(name, ()), label_hashes.get(name)}

    intact_hashes, changed_hashes = {}, {}
    names = sorted(required_paths | recorded_hashes.keys())
    for name, (content_hash, is_intact) in zip(names, map_in_threads(inspect_file, names, workers), strict=True):
        if content_hash is None:
            continue
        if is_intact:
            intact_hashes[name] = content_hash
        elif name not in recorded_hashes:
            raise ownership.build_unowned_file_error(directory / name)
        elif Path(name).name == YOLO_CONFIG_FILE:  # configuration that users edit on purpose, unlike images and labels
            raise UserError(f"{directory / name} has been edited. Move or delete it, and `generate` restores it.")
        elif name in required_paths:
            changed_hashes[name] = content_hash
    ownership.back_up_changed_files(directory, changed_hashes)
    return intact_hashes
