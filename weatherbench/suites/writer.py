"""Writes a suite to a directory."""

import shutil
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.ops.pixel_ranges import PixelRangeOption
from weatherbench.suites import ownership
from weatherbench.suites.factory import build_synthetic_suites
from weatherbench.suites.image_tasks import ImageTask, iterate_image_tasks, write_images
from weatherbench.suites.label_export import build_suite_label_files
from weatherbench.suites.manifest import (
    JOURNAL_FILE,
    MANIFEST_FILE,
    UNFINISHED_MANIFEST_FILE,
    Manifest,
    build_stored_image,
    get_primary_split,
)
from weatherbench.suites.recipe import ImageFormat
from weatherbench.suites.resume import has_changed_dependency, inspect_existing_files, read_compatible_manifests
from weatherbench.suites.sources import SourcePaths
from weatherbench.suites.stored import register_latest_suite
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.dependencies import DependencyTracker
from weatherbench.utils.executors import ENGINES, map_in_threads
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.journal import Journal
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import get_home_directory, slugify
from weatherbench.utils.progress import logger, track_progress
from weatherbench.utils.ray_executor import map_on_ray
from weatherbench.utils.serialization import write_json

DISK_SPACE_MARGIN = 1.15  # a factor on the size estimate, which comes from one frame


def generate(
    recipe: str | Path,
    source: SourcePaths = None,
    out: str | Path | None = None,
    *,
    split: str = "test",
    conditions: Collection[str] | None = None,
    limit: int | None = None,
    ids: Collection[str] | None = None,
    seed: int = 0,
    image_format: ImageFormat | None = None,
    depth: str | None = None,
    label_size: str | None = None,
    pixel_range: PixelRangeOption = None,
    metadata: str | Path | None = None,
    download: bool = False,
    workers: int | None = None,
    engine: str = "local",
) -> Path:
    """Write the suite of `recipe` and return its directory. A repeated call resumes, repairs or extends that suite.

    Args:
        recipe: The name of a built-in recipe, or the path of a YAML file.
        source: The path of the data set, or a path for each source name of the recipe.
        out: The output directory. By default, one in the data directory that is named after the fingerprint.
        split: "test", "train" or "all".
        conditions: The names of the conditions to write. By default, all.
        limit: The maximum number of images for each condition.
        ids: The images to select, as ids, file names or paths.
        seed: The seed of the effects and of random severities.
        image_format: "png" or "jpg". Overrides the recipe's key, as do the next three.
        depth: The spec of a depth source, such as "lidar".
        label_size: "stated" or "image": the size that boxes refer to, where the label's and the image's differ.
        pixel_range: The maximum, or the minimum and maximum, of source images with more than 8 bits per channel.
        metadata: A CSV file with an image in its first column, and the image's attributes in the others.
        download: Whether to download a missing public data set.
        workers: The number of threads or Ray workers.
        engine: "local" or "ray".
    """
    if engine not in ENGINES:
        raise build_unknown_name_error("engine", engine, ENGINES)
    suites = build_synthetic_suites(
        recipe,
        source,
        split,
        conditions,
        limit,
        ids,
        seed,
        image_format,
        download,
        depth,
        label_size=label_size,
        pixel_range=pixel_range,
        metadata=metadata,
    )
    primary_suite = suites[get_primary_split(suites)]
    manifest = Manifest(
        recipe=primary_suite.plan.recipe,
        version=primary_suite.plan.version,
        seed=seed,
        fingerprint=primary_suite.plan.compute_fingerprint(),
        splits={name: suite.plan for name, suite in suites.items()},
        images={},
        files={},
    )
    directory = Path(out) if out else _get_default_directory(manifest, split)
    # Validate first, because the lock creates a file in the directory.
    if not read_compatible_manifests(directory, manifest):
        ownership.check_outside_source(directory, primary_suite.source_paths)
    with lock_directory(directory):
        _write_suite(directory.absolute(), suites, manifest, workers, engine)
    with suppress(UserError):  # the data directory may be read-only, and the default suite is optional
        if "test" in suites:
            register_latest_suite(directory)
    return directory


def _get_default_directory(manifest: Manifest, split: str) -> Path:
    prefix = manifest.recipe if split == "test" else f"{manifest.recipe}-{split}"
    return get_home_directory() / "suites" / slugify(f"{prefix}-{manifest.fingerprint[:8]}")


def _write_suite(
    directory: Path, suites: dict[str, SyntheticSuite], manifest: Manifest, workers: int | None, engine: str
) -> None:
    """Write the missing files of `suites` to `directory`, and then `manifest`. The caller holds the directory lock."""
    journal = Journal(directory / JOURNAL_FILE)
    existing_manifests = read_compatible_manifests(directory, manifest)
    tasks = [task for suite in suites.values() for task in iterate_image_tasks(suite.plan)]
    label_files = build_suite_label_files(manifest.splits)
    label_hashes = {path: hash_bytes(content) for path, content in label_files.items()}
    hashes: dict[str, str] = {}
    if existing_manifests:
        hashes = inspect_existing_files(directory, existing_manifests, suites, tasks, label_hashes, workers)
    pending_tasks = _list_pending_tasks(tasks, reusable_paths=() if has_changed_dependency(journal) else hashes)
    image_count = sum(len(task.conditions) for task in tasks)
    reused_count = image_count - sum(len(task.conditions) for task in pending_tasks)
    _check_disk_space(directory, suites, pending_tasks)
    if reused_count:
        logger.info("%s of %s images are already there.", f"{reused_count:,}", f"{image_count:,}")

    # The manifest is removed while files are written, so that no reader treats the suite as complete.
    write_json(directory / UNFINISHED_MANIFEST_FILE, manifest)
    journal.append(hashes)
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    with (
        track_progress("Rendering", image_count, reused_count) as advance_progress,
        closing(
            map_on_ray(partial(_create_node_writer, suites, directory), pending_tasks, workers)
            if engine == "ray"
            else map_in_threads(partial(write_images, suites, directory), pending_tasks, workers)
        ) as task_results,
        ThreadPoolExecutor(1) as label_executor,
    ):
        journal.append(label_hashes)
        label_future = label_executor.submit(_write_label_files, directory, label_files)
        dependencies = DependencyTracker()
        for written_hashes in task_results:
            if versions := dependencies.pop_changed_versions():
                journal.append([versions])
            journal.append(written_hashes)
            hashes |= written_hashes
            advance_progress(len(written_hashes))

    images = {
        path: build_stored_image(manifest.splits[task.split], condition, task.frame, hashes[path])
        for task in tasks
        for path, condition in task.conditions.items()
    }
    label_future.result()
    if existing_manifests:
        for path in hashes.keys() - images.keys() - label_files.keys():  # references superseded by a clear condition
            (directory / path).unlink(missing_ok=True)
        ownership.remove_temporary_files(directory)
    write_json(directory / MANIFEST_FILE, replace(manifest, images=images, files=label_hashes))
    journal.clear()
    (directory / UNFINISHED_MANIFEST_FILE).unlink()
    logger.info("Wrote %s images of %s.", f"{image_count:,}", manifest.recipe)


def _list_pending_tasks(tasks: list[ImageTask], reusable_paths: Collection[str]) -> list[ImageTask]:
    pending_tasks = []
    for task in tasks:
        if conditions := {path: name for path, name in task.conditions.items() if path not in reusable_paths}:
            pending_tasks.append(task._replace(conditions=conditions))
    return pending_tasks


def _create_node_writer(suites: Mapping[str, SyntheticSuite], directory: Path) -> Callable[[ImageTask], dict[str, str]]:
    """Return the task function of a Ray node, after checking that the node can access `directory`."""
    if not (directory / UNFINISHED_MANIFEST_FILE).exists():
        raise UserError(f"A Ray node cannot access {directory}. Every node must mount it at the same path.")
    return partial(write_images, suites, directory)


def _write_label_files(directory: Path, files: Mapping[str, bytes]) -> None:
    for path, content in files.items():
        write_atomic(directory / path, content)


def _check_disk_space(directory: Path, suites: Mapping[str, SyntheticSuite], tasks: list[ImageTask]) -> None:
    """Raise a UserError if the size of `tasks`, extrapolated from one of them, exceeds the free space."""
    if not tasks:
        return
    pixel_counts = [task.frame.size.width * task.frame.size.height * len(task.conditions) for task in tasks]
    sample_index = len(tasks) // 2
    split, frame, conditions = tasks[sample_index]
    sample_bytes = sum(map(len, suites[split].encode_images(frame, conditions.values())))
    required_bytes = sample_bytes / pixel_counts[sample_index] * sum(pixel_counts) * DISK_SPACE_MARGIN
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise UserError(
            f"The suite needs about {required_bytes / 1e6:,.0f} MB, but {directory} has {free_bytes / 1e6:,.0f} MB "
            "free. Free disk space, choose another --out, or use `eval --suite RECIPE`, which renders in memory."
        )
