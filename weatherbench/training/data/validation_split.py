"""The split of a suite's training frames into training and validation frames."""

from collections import Counter
from collections.abc import Iterable

from weatherbench.structures.samples import Frame
from weatherbench.utils.hashing import derive_seed

SPLIT_SEED_LABEL = "held out"  # its value determines the split


def split_validation_frames(
    frames: Iterable[Frame], val_fraction: float, max_val_images: int
) -> tuple[list[Frame], list[Frame]]:
    """Split `frames` into training and validation frames, without dividing a group.

    Validation takes up to `val_fraction` of the frames, and at most `max_val_images`. If every group is too large, it
    takes the smallest. The split is independent of the run's seed, so all runs validate on the same frames.
    """
    frames = list(frames)
    group_sizes = Counter(map(_get_group, frames))
    remaining_count = min(round(val_fraction * len(frames)), max_val_images)
    val_groups = set()
    if remaining_count and len(group_sizes) > 1:
        for group in sorted(group_sizes, key=lambda group: derive_seed(SPLIT_SEED_LABEL, group)):
            if group_sizes[group] <= remaining_count:
                val_groups.add(group)
                remaining_count -= group_sizes[group]
        if not val_groups:
            val_groups.add(min(group_sizes, key=lambda group: group_sizes[group]))
    train_frames = [frame for frame in frames if _get_group(frame) not in val_groups]
    val_frames = [frame for frame in frames if _get_group(frame) in val_groups]
    return train_frames, val_frames[:max_val_images]


def _get_group(frame: Frame) -> str:
    return frame.group or frame.sha256
