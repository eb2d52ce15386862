"""Positions the class and score of a gallery image's boxes so that no two captions overlap."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

from weatherbench.runs.gallery import GalleryBox
from weatherbench.structures.images import Size

LINE_HEIGHT, CHARACTER_WIDTH = 12, 7  # CSS pixels, for the font that style.css sets


class BoxCaption(NamedTuple):
    """The caption of `box`. Its top left corner is at `x` and `y`, in percent of the image's size."""

    box: GalleryBox
    text: str
    x: float
    y: float


def format_caption(box: GalleryBox) -> str:
    """Return the class of `box`, followed by its score if it is a detection."""
    return box.name if box.score is None else f"{box.name} {box.score:.2f}"


def position_captions(boxes: Sequence[GalleryBox], frame_size: Size, display_width: float) -> list[BoxCaption]:
    """Return the captions that fit above or below their `boxes` in an image shown `display_width` CSS pixels wide.

    Errors precede true positives, and large boxes precede small ones.
    """
    scale = display_width / frame_size.width
    display_height = frame_size.height * scale
    captions, occupied = [], list[tuple[float, float, float]]()
    for box in sorted(boxes, key=lambda box: (box.kind == "hit", -box.xywh[2] * box.xywh[3])):
        text, (box_x, box_y, _, box_height) = format_caption(box), box.xywh
        width = CHARACTER_WIDTH * cell_len(text)
        left = max(min(box_x * scale, display_width - width), 0)
        for preferred_top in (box_y * scale - LINE_HEIGHT, (box_y + box_height) * scale):
            top = max(min(preferred_top, display_height - LINE_HEIGHT), 0)
            if not any(
                left < other_right and other_left < left + width and abs(top - other_top) < LINE_HEIGHT
                for other_left, other_right, other_top in occupied
            ):
                occupied.append((left, left + width, top))
                captions.append(BoxCaption(box, text, 100 * left / display_width, 100 * top / display_height))
                break
    return captions
