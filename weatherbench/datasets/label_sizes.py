"""Decides which size pixel coordinates refer to, where a label file states another size than its image has."""

from collections.abc import Iterable

from weatherbench.datasets.source import SourceEntry
from weatherbench.errors import UserError
from weatherbench.structures.images import Size

LABEL_SIZES = ("stated", "image")
# The fraction of an edge's length by which a box may extend past a size and still fit it. The second value applies
# only if the boxes fit neither size with the first.
MAX_OVERHANGS = (0.05, 0.15)


def has_size_mismatch(entry: SourceEntry, image_size: Size) -> bool:
    """Return whether `entry` has pixel boxes and states a size more than one pixel away from `image_size`."""
    if entry.has_normalized_boxes or not entry.boxes or not entry.stated_size or min(entry.stated_size) <= 0:
        return False
    return any(abs(stated - actual) > 1 for stated, actual in zip(entry.stated_size, image_size, strict=True))


def find_fitting_sizes(entries: Iterable[SourceEntry], stated_size: Size, image_size: Size) -> list[str]:
    """Return those of LABEL_SIZES whose size contains every box of `entries`."""
    boxes = [box.xyxy for entry in entries for box in entry.boxes]
    right, bottom = max(box[2] for box in boxes), max(box[3] for box in boxes)
    for overhang in MAX_OVERHANGS:
        fitting_sizes = [
            name
            for name, (width, height) in zip(LABEL_SIZES, (stated_size, image_size), strict=True)
            if right <= width * (1 + overhang) + 1 and bottom <= height * (1 + overhang) + 1
        ]
        if fitting_sizes:
            break
    return fitting_sizes


def infer_label_size(entries: list[SourceEntry], stated_size: Size, image_size: Size) -> str:
    """Return the only one of LABEL_SIZES that the boxes of `entries` fit, or raise a UserError.

    All `entries` state `stated_size` and have images of `image_size`.
    """
    fitting_sizes = find_fitting_sizes(entries, stated_size, image_size)
    if fitting_sizes == ["stated"] and stated_size == image_size[::-1]:
        cause = "the image may have been rotated after it was labeled"  # scaling would misplace every box
    elif len(fitting_sizes) == 1:
        return fitting_sizes[0]
    else:
        cause = "the boxes fit both sizes" if fitting_sizes else "the boxes fit neither size"
    raise UserError(
        f"{entries[0].labels} states the size {stated_size.width} × {stated_size.height}, but {entries[0].image} is "
        f"{image_size.width} × {image_size.height}, and {cause}. Give --label-size stated if the images were resized "
        "after labeling, which scales the boxes, or --label-size image if only the stated size is wrong."
    )
