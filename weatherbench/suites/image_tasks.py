"""The unit of work of `generate`: rendering and writing the image files of one frame."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from weatherbench.structures.samples import Frame
from weatherbench.suites.manifest import find_unmodified_condition, get_image_path, get_reference_path
from weatherbench.suites.plan import SuitePlan
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.hashing import hash_bytes


class ImageTask(NamedTuple):
    """The image files of one frame."""

    split: str
    frame: Frame
    conditions: dict[str, str | None]  # by path within the suite; None is the clear reference


def iterate_image_tasks(plan: SuitePlan) -> Iterator[ImageTask]:
    """Yield a task for each frame of `plan`."""
    for frames_key, frames in plan.frames.items():
        condition_names = plan.get_conditions_for_frames(frames_key)
        needs_reference = find_unmodified_condition(plan, frames_key) is None
        for frame in frames:
            conditions: dict[str, str | None] = {}
            if needs_reference:
                conditions[get_reference_path(plan, frames_key, frame)] = None
            conditions |= {get_image_path(plan, name, frame): name for name in condition_names}
            yield ImageTask(plan.split, frame, conditions)


def write_images(suites: Mapping[str, SyntheticSuite], directory: Path, task: ImageTask) -> dict[str, str]:
    """Write the files of `task`, from `suites` by split, under `directory`. Return their SHA-256 by relative path."""
    hashes = {}
    contents = suites[task.split].encode_images(task.frame, task.conditions.values())
    for path, content in zip(task.conditions, contents, strict=True):
        write_atomic(directory / path, content)
        hashes[path] = hash_bytes(content)
    return hashes
