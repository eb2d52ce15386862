"""Class-wise non-maximum suppression on the CPU."""

import numpy as np
from numpy.typing import NDArray

from weatherbench.utils.jit import compile_kernel


def apply_nms(
    xyxy: NDArray[np.floating], labels: NDArray[np.integer], iou_threshold: float, max_count: int
) -> NDArray[np.int64]:
    """Return the indices of the first `max_count` boxes that class-wise NMS keeps.

    `xyxy` (N × 4) and `labels` (N) are sorted by descending score. A box is suppressed by a kept box of its class with
    an IoU above `iou_threshold`.
    """
    kept_indices = np.empty(min(max_count, len(xyxy)), np.int64)
    boxes, classes = np.ascontiguousarray(xyxy, np.float32), np.ascontiguousarray(labels, np.int64)
    return kept_indices[: _find_kept_indices(boxes, classes, iou_threshold, kept_indices)]


@compile_kernel
def _find_kept_indices(
    xyxy: NDArray[np.float32], labels: NDArray[np.int64], iou_threshold: float, kept_indices: NDArray[np.int64]
) -> int:
    """Fill `kept_indices` and return their count. No box suppresses an earlier one, so the scan can stop when full."""
    count = 0
    for index in range(len(xyxy)):
        if count == len(kept_indices):
            break
        box = xyxy[index]
        for kept_index in kept_indices[:count]:
            kept_box = xyxy[kept_index]
            width, height = (
                min(box[2], kept_box[2]) - max(box[0], kept_box[0]),
                min(box[3], kept_box[3]) - max(box[1], kept_box[1]),
            )
            if width > 0 and height > 0 and labels[kept_index] == labels[index]:
                area_sum = (box[2] - box[0]) * (box[3] - box[1]) + (kept_box[2] - kept_box[0]) * (
                    kept_box[3] - kept_box[1]
                )
                if width * height / (area_sum - width * height) > iou_threshold:
                    break
        else:
            kept_indices[count] = index
            count += 1
    return count
