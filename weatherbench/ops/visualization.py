"""Plots boxes and captions on images."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
from PIL import Image as Pillow

from weatherbench.ops.resize import get_image_size, resize_image
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Image, Size

Color = tuple[int, int, int]

# All are light enough for black captions.
CLASS_COLORS: list[Color] = [
    (0, 230, 118),
    (255, 214, 0),
    (0, 200, 255),
    (255, 110, 199),
    (255, 145, 0),
    (190, 150, 255),
    (255, 90, 80),
    (180, 255, 60),
    (110, 150, 255),
    (150, 255, 235),
    (215, 170, 120),
    (255, 200, 215),
]
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class PlotBox(NamedTuple):
    """One box to plot."""

    xyxy: Sequence[float]
    color: Color
    caption: str  # may be empty


def get_class_color(class_index: int) -> Color:
    """Return the color of the class `class_index`. Colors repeat after `len(CLASS_COLORS)` classes."""
    return CLASS_COLORS[class_index % len(CLASS_COLORS)]


def format_caption(class_name: str, score: float) -> str:
    """Return the caption of a detection of `class_name` with `score`."""
    return f"{class_name} {score:.2f}"


def select_plotted_detections(detections: Detections, score_threshold: float) -> Detections:
    """Return the sorted `detections` above `score_threshold` in reverse, so that the best is drawn on top."""
    return detections.select(np.flatnonzero(detections.scores > score_threshold)[::-1])


def build_detection_boxes(detections: Detections, classes: Sequence[str], score_threshold: float) -> list[PlotBox]:
    """Return the `detections` above `score_threshold`, in drawing order and captioned from `classes`."""
    selected = select_plotted_detections(detections, score_threshold)
    return [
        PlotBox(xyxy, get_class_color(label), format_caption(classes[label], score))
        for xyxy, score, label in zip(*(column.tolist() for column in selected), strict=True)
    ]


def convert_for_display(image: np.ndarray, size: Size) -> Image:
    """Return `image`, H × W × 3 of uint8 or of floats from 0 to 1, as uint8 of `size`."""
    if image.dtype != np.uint8:
        image = cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)  # rounds and saturates
    if min(np.divide(get_image_size(image), size)) >= 2:  # bilinear interpolation would skip pixels
        return cast(Image, cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return resize_image(image, size)


def draw_boxes(image: Image, boxes: Sequence[PlotBox]) -> None:
    """Draw `boxes` on `image` in place, in their order. A box without a caption has a thinner line."""
    width, height = get_image_size(image)
    line_width = max(round((width + height) / 1000), 2)
    font_scale = max((width + height) / 4000, 0.38)
    corners = [[round(value) for value in box.xyxy] for box in boxes]
    for (left, top, right, bottom), (_, color, caption) in zip(corners, boxes, strict=True):
        right, bottom = max(min(right, width) - 1, left), max(min(bottom, height) - 1, top)
        for inset in range(line_width if caption else line_width // 2):
            cv2.rectangle(image, (left + inset, top + inset), (right - inset, bottom - inset), color)
    for (left, top, _, _), (_, color, caption) in zip(corners, boxes, strict=True):
        if caption:
            (text_width, text_height), descent = cv2.getTextSize(caption, _FONT, font_scale, 1)
            label_width, label_height = text_width + 2 * line_width, text_height + descent + line_width
            x, y = max(min(left, width - label_width), 0), max(top - label_height, 0)
            cv2.rectangle(image, (x, y, label_width, label_height), color, cv2.FILLED)
            cv2.putText(image, caption, (x + line_width, y + text_height), _FONT, font_scale, (0, 0, 0), 1, cv2.LINE_AA)


def plot_boxes(
    image: Image, frame_size: Size, max_size: Size, boxes: Iterable[tuple[Sequence[float], Color, str]]
) -> Pillow.Image:
    """Return `image` scaled to fit `max_size`, with `boxes` on it.

    Each box is its xyxy coordinates in an image of `frame_size`, its color, and its caption.
    """
    size = frame_size.fit_within(max_size)
    canvas = np.array(Pillow.fromarray(image).resize(size))
    scale = size.width / frame_size.width
    draw_boxes(canvas, [PlotBox([value * scale for value in xyxy], color, caption) for xyxy, color, caption in boxes])
    return Pillow.fromarray(canvas)
