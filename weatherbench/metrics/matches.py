"""A row for each detection, from which every score and interval is computed."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.metrics.class_ranges import find_class_starts, run_on_class_ranges
from weatherbench.metrics.predictions import Predictions
from weatherbench.structures.object_counts import ObjectCounts
from weatherbench.utils.jit import compile_kernel

Boxes = NDArray[np.float64]


class MatchCriteria(NamedTuple):
    """The rules that a matcher applied, for analyses of the detections that it did not match."""

    is_object: NDArray[np.bool_]  # of each annotation: whether it is scored
    iou_thresholds: NDArray[np.float64]  # by class
    size_offset: float = 0.0  # see `compute_overlap`
    max_detections: int | None = None  # of one class in one image; later ones are ignored


@dataclass(frozen=True)
class Matches:
    """The outcome of each detection, sorted by class and then by descending score."""

    image: NDArray[np.int64]  # indices into the ground truth's frames
    label: NDArray[np.int64]  # indices into the ground truth's classes
    score: NDArray[np.float64]
    # What each detection adds to the two totals. An ignored detection adds to neither.
    true_positives: NDArray[np.int8]
    false_positives: NDArray[np.int8]
    object_counts: ObjectCounts  # of the ground truth
    threshold_marks: NDArray[np.bool_] | None = None  # KITTI only: the detections whose scores may be thresholds
    # Breakdowns and error analysis need these three. A leaderboard's rows omit them, and a secondary variant may.
    xywh: Boxes | None = None
    matched_ground_truth: NDArray[np.int64] | None = None  # a true positive's row in the ground truth, else −1
    criteria: MatchCriteria | None = None


def rank_predictions(predictions: Predictions) -> NDArray[np.int64]:
    """Return the indices that sort `predictions` as `Matches` are. Ties are ordered by image, then by input order."""
    order = np.argsort(predictions.image, kind="stable")
    class_count = int(predictions.label.max(initial=0)) + 1
    label = predictions.label.astype(np.min_scalar_type(class_count)).take(order)  # small integers sort by radix
    class_order = np.argsort(label, kind="stable")
    order, class_starts = order.take(class_order), find_class_starts(label.take(class_order), class_count)

    def sort_by_score(first_label: int, stop_label: int) -> None:
        for start, stop in pairwise(class_starts[first_label : stop_label + 1].tolist()):
            rows = order[start:stop]
            rows[:] = rows.take(np.argsort(-predictions.score.take(rows), kind="stable"))

    run_on_class_ranges(sort_by_score, class_starts)
    return order


@compile_kernel
def compute_overlap(
    detections: Boxes, row: int, annotations: Boxes, annotation_row: int, size_offset: float, is_region: bool
) -> float:
    """Return the IoU of the xywh boxes `detections[row]` and `annotations[annotation_row]`.

    `size_offset` is added to each width and height: VOC counts both end pixels, so it passes 1. If `is_region`, the
    intersection is divided by the detection's area instead of the union.
    """
    left = max(detections[row, 0], annotations[annotation_row, 0])
    top = max(detections[row, 1], annotations[annotation_row, 1])
    right = min(
        detections[row, 0] + detections[row, 2], annotations[annotation_row, 0] + annotations[annotation_row, 2]
    )
    bottom = min(
        detections[row, 1] + detections[row, 3], annotations[annotation_row, 1] + annotations[annotation_row, 3]
    )
    width, height = right - left + size_offset, bottom - top + size_offset
    if width <= 0 or height <= 0:
        return 0.0
    intersection = width * height
    detection_area = (detections[row, 2] + size_offset) * (detections[row, 3] + size_offset)
    if is_region:
        return intersection / detection_area
    annotation_area = (annotations[annotation_row, 2] + size_offset) * (annotations[annotation_row, 3] + size_offset)
    return intersection / (detection_area + annotation_area - intersection)
