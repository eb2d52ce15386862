"""The output layouts of YOLOv5 and YOLOX: a row of box, objectness and class scores for each anchor."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from weatherbench.errors import UserError
from weatherbench.methods.detectors.onnx_config import OnnxConfig
from weatherbench.metrics.conventions import check_value_ranges
from weatherbench.structures.images import Size

OBJECTNESS_LAYOUTS = ("yolov5", "yolox")
MAX_MEAN_CELL_OFFSET = 8  # raw centers lie about one cell from their own; centers in pixels average half the input


def convert_objectness_rows(
    rows: np.ndarray, canvas: Size, config: OnnxConfig, score_threshold: float, context: str
) -> NDArray[np.float32]:
    """Return the `rows` that can exceed `score_threshold` in Ultralytics' layout, (cxcywh and class scores) × K.

    Args:
        rows: N × (box, objectness, a score for each class), the model's output for one image.
        canvas: The size of the model's input.
        config: Its `layout` is "yolov5" for cxcywh boxes in pixels, or "yolox" for boxes relative to grid cells.
        score_threshold: Rows whose objectness is at most this are dropped.
        context: The output, as the subject of an error message.

    Raises:
        UserError: The values contradict `config.layout`.
    """
    boxes = rows[:, :4]
    if config.layout == "yolox":
        boxes = _decode_grid_boxes(boxes, canvas, config.strides, context)
    elif (boxes[:, 2:] < 0).any():
        raise UserError(f"{context} has negative box sizes. For boxes relative to grid cells, use `layout: yolox`.")
    check_value_ranges(boxes, rows[:, 4:].ravel(), context)
    indices = np.flatnonzero(~(rows[:, 4] <= score_threshold))  # the negated comparison keeps NaN
    return np.hstack([boxes[indices], rows[indices, 4:5] * rows[indices, 5:]]).T


def _decode_grid_boxes(
    boxes: NDArray[np.float32], canvas: Size, strides: tuple[int, ...], context: str
) -> NDArray[np.float32]:
    """Convert `boxes`, N × (center offset in cells, logarithm of the size in cells), to cxcywh in pixels."""
    cells, cell_strides = _build_grid(canvas, strides)
    if len(boxes) != len(cells):
        raise UserError(
            f"{context} has {len(boxes):,} rows, but `layout: yolox` with `strides: {list(strides)}` has "
            f"{len(cells):,} at {canvas.width} × {canvas.height} pixels. Correct `layout` or `strides`."
        )
    if boxes[:, :2].mean() > MAX_MEAN_CELL_OFFSET:
        raise UserError(f"{context} has boxes in pixels, not relative to grid cells. Use `layout: yolov5`.")
    with np.errstate(over="ignore"):  # the validation of the detections reports infinity
        return np.hstack([boxes[:, :2] + cells, np.exp(boxes[:, 2:])]) * cell_strides


@lru_cache(16)
def _build_grid(canvas: Size, strides: tuple[int, ...]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the (x, y) index (N × 2) and the stride (N × 1) of each cell, level by level in row-major order."""
    levels = []
    for stride in strides:
        y, x = np.indices((canvas.height // stride, canvas.width // stride), np.float32).reshape(2, -1)
        levels.append(np.column_stack([x, y, np.full_like(x, stride)]))
    grid = np.concatenate(levels)
    return grid[:, :2], grid[:, 2:]
