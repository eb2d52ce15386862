"""The scenes as a source. A split is rendered into the data directory on first read, with labels in KITTI's format."""

from functools import cache, partial
from pathlib import Path

import cv2

from weatherbench.datasets.formats.kitti import KITTI_LABEL_MAP, read_boxes
from weatherbench.datasets.source import DatasetSource, SourceEntry
from weatherbench.datasets.streets.labels import compute_annotations
from weatherbench.datasets.streets.render import render_scene
from weatherbench.datasets.streets.scene import sample_scene
from weatherbench.ops.png import encode_png
from weatherbench.registry.datasets import STREETS
from weatherbench.structures.samples import Annotation
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.paths import get_home_directory
from weatherbench.utils.progress import logger, track_progress

VERSION = 1  # increment, with the recipe's version, whenever a pixel or a label changes
SCENE_SEEDS = {"test": range(60), "train": range(100_000, 102_000)}

# A suite is identified by its test files' bytes, and compressors differ between machines.
IMAGE_SUFFIX_BY_SPLIT = {"test": ".bmp", "train": ".png"}


def open_streets() -> DatasetSource:
    """Return the built-in synthetic data set."""
    name = f"{STREETS}-v{VERSION}"
    root = get_home_directory().absolute() / name
    splits = {split: cache(partial(_read_split, root / split, split)) for split in SCENE_SEEDS}
    note = f"{len(SCENE_SEEDS['train']):,} training and {len(SCENE_SEEDS['test']):,} test scenes, drawn by weatherbench"
    return DatasetSource(root, "drawn streets", splits, note, lambda: KITTI_LABEL_MAP, "coco", name)


def _read_split(directory: Path, split: str) -> list[SourceEntry]:
    """Writes are atomic and deterministic, so an interrupted or concurrent process is harmless."""
    files = {
        seed: (
            directory / "image_2" / f"{seed:06}{IMAGE_SUFFIX_BY_SPLIT[split]}",
            directory / "label_2" / f"{seed:06}.txt",
        )
        for seed in SCENE_SEEDS[split]
    }
    if missing_seeds := [seed for seed, paths in files.items() if not all(map(Path.exists, paths))]:
        logger.info("Rendering %s of the %s scenes. They are cached for later runs.", f"{len(missing_seeds):,}", split)
        with track_progress("Rendering", len(missing_seeds)) as advance:
            for _ in map_in_threads(lambda seed: _write_scene(seed, *files[seed]), missing_seeds):
                advance(1)
    return [SourceEntry(image.stem, image, labels, read_boxes(labels)) for image, labels in files.values()]


def _write_scene(seed: int, image_file: Path, label_file: Path) -> None:
    scene = sample_scene(seed)
    image, face_indices = render_scene(scene)
    is_bitmap = image_file.suffix == ".bmp"
    write_atomic(image_file, cv2.imencode(".bmp", image[..., ::-1])[1].tobytes() if is_bitmap else encode_png(image))
    write_atomic(label_file, "".join(map(_format_kitti_row, compute_annotations(scene, face_indices))))


def _format_kitti_row(box: Annotation) -> str:
    """Of KITTI's 3D fields only z is set, to the distance. The others have KITTI's values for unknown."""
    corners = " ".join(map(str, box.xyxy))
    return f"{box.name} {box.truncation:z.2f} {box.occlusion} -10 {corners} -1 -1 -1 0 0 {box.distance} -10\n"
