"""The greedy matchers of COCO and VOC. A cell is one class in one image; detections match only within their cell."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.metrics.class_ranges import find_class_starts, run_on_class_ranges
from weatherbench.metrics.matches import Boxes, MatchCriteria, Matches, compute_overlap
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.utils.jit import compile_kernel

Indices = NDArray[np.int64]
Outcomes = NDArray[np.int8]

COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
VOC_SIZE_OFFSET = 1.0  # VOC counts both end pixels
TRUE_POSITIVE, FALSE_POSITIVE = 1, 2  # an ignored detection has the outcome 0
OBJECT, DIFFICULT = int(AnnotationKind.OBJECT), int(AnnotationKind.DIFFICULT)


class _CellAnnotations(NamedTuple):
    """The ground truth, sorted by cell."""

    rows: Indices  # into the `GroundTruth`
    image: Indices
    xywh: Boxes
    kinds: Indices
    class_starts: Indices  # the first index of each class, followed by the total count


class _DetectionCells(NamedTuple):
    """The cell of each detection of one or more classes."""

    starts: Indices  # the first index of the cell in `_CellAnnotations`
    stops: Indices
    ranks: Indices  # the number of earlier detections in the cell


def match_coco(ground_truth: GroundTruth, ranked: Predictions, protocol: ScoringProtocol) -> dict[str, Matches]:
    """Match `ranked` to `ground_truth` as pycocotools does: at ten IoUs if `protocol.iou` is 0.5, else at that one."""
    thresholds = COCO_IOU_THRESHOLDS if protocol.iou == COCO_IOU_THRESHOLDS[0] else np.array([protocol.iou])
    annotations = _sort_by_cell(ground_truth, protocol, objects_first=True)
    max_detections = protocol.max_detections_per_class or protocol.entry.max_detections_per_class or len(ranked.score)
    assign = partial(_assign_coco, annotations, thresholds, max_detections)
    return _match_classes(ground_truth, ranked, annotations, thresholds, assign, max_detections=max_detections)


def match_voc(ground_truth: GroundTruth, ranked: Predictions, protocol: ScoringProtocol) -> dict[str, Matches]:
    """Match `ranked` to `ground_truth` as the VOC devkit does, at the threshold `protocol.iou`."""
    assert protocol.iou is not None
    annotations = _sort_by_cell(ground_truth, protocol, objects_first=False)
    assign = partial(_assign_voc, annotations, protocol.iou)
    return _match_classes(ground_truth, ranked, annotations, np.array([protocol.iou]), assign, VOC_SIZE_OFFSET)


def _sort_by_cell(ground_truth: GroundTruth, protocol: ScoringProtocol, objects_first: bool) -> _CellAnnotations:
    rows = np.flatnonzero((ground_truth.kind != DIFFICULT) | protocol.keeps_difficult)
    cells = ground_truth.label[rows] * len(ground_truth.frames) + ground_truth.image[rows]
    order_in_cell = ground_truth.kind[rows] != OBJECT if objects_first else rows
    rows = rows[np.lexsort((order_in_cell, cells))]
    class_starts = find_class_starts(ground_truth.label[rows], len(ground_truth.classes))
    return _CellAnnotations(
        rows, ground_truth.image[rows], ground_truth.xywh[rows], ground_truth.kind[rows], class_starts
    )


def _match_classes(
    ground_truth: GroundTruth,
    ranked: Predictions,
    annotations: _CellAnnotations,
    thresholds: NDArray[np.float64],
    assign: Callable[[Boxes, _DetectionCells], tuple[Outcomes, Indices]],
    size_offset: float = 0.0,
    max_detections: int | None = None,
) -> dict[str, Matches]:
    """Return the matches of each of `thresholds`, from calls of `assign` on the detections of ranges of classes.

    `size_offset` and `max_detections` are those that `assign` applies, and are recorded in the `MatchCriteria`.
    """
    class_starts = find_class_starts(ranked.label, len(ground_truth.classes))
    true_positives, false_positives = np.empty((2, len(thresholds), len(ranked.score)), np.int8)
    matched_rows, annotation_rows = np.empty(len(ranked.score), np.int64), np.append(annotations.rows, -1)

    def match_range(first_label: int, stop_label: int) -> None:
        rows = slice(class_starts[first_label], class_starts[stop_label])
        cells = _locate_cells(annotations, ranked.image[rows], ranked.label[rows], len(ground_truth.frames))
        outcomes, matched_indices = assign(ranked.xywh[rows], _DetectionCells(*cells))
        true_positives[:, rows], false_positives[:, rows] = outcomes == TRUE_POSITIVE, outcomes == FALSE_POSITIVE
        matched_rows[rows] = annotation_rows[matched_indices]

    run_on_class_ranges(match_range, class_starts)
    is_object = ground_truth.kind == OBJECT
    object_counts = ground_truth.count_per_image(is_object)
    variants = {}
    for index, threshold in enumerate(thresholds):
        outcome_columns = true_positives[index], false_positives[index]
        matches = Matches(ranked.image, ranked.label, ranked.score, *outcome_columns, object_counts)
        if index == 0:
            class_thresholds = np.full(len(ground_truth.classes), threshold)
            criteria = MatchCriteria(is_object, class_thresholds, size_offset, max_detections)
            matches = replace(matches, xywh=ranked.xywh, matched_ground_truth=matched_rows, criteria=criteria)
        variants[f"{threshold:.2f}"] = matches
    return variants


@compile_kernel
def _locate_cells(annotations: _CellAnnotations, image: Indices, label: Indices, image_count: int) -> Indices:
    """Return the three columns of `_DetectionCells` for detections that are sorted by `label`.

    The lookup table holds one class at a time: one for all cells would need image_count × class_count entries.
    """
    cells = np.zeros((3, len(image)), np.int64)
    image_cells = np.zeros((image_count, 3), np.int64)
    cell_labels = np.full(image_count, -1)  # the class to which each row of `image_cells` belongs
    for row in range(len(image)):
        if row == 0 or label[row] != label[row - 1]:
            for index in range(annotations.class_starts[label[row]], annotations.class_starts[label[row] + 1]):
                image_index = annotations.image[index]
                if cell_labels[image_index] != label[row]:
                    cell_labels[image_index] = label[row]
                    image_cells[image_index, 0], image_cells[image_index, 2] = index, 0
                image_cells[image_index, 1] = index + 1
        if cell_labels[image[row]] != label[row]:
            cell_labels[image[row]] = label[row]
            image_cells[image[row], 0] = image_cells[image[row], 1] = image_cells[image[row], 2] = 0
        for column in range(3):
            cells[column, row] = image_cells[image[row], column]
        image_cells[image[row], 2] += 1
    return cells


@compile_kernel
def _assign_coco(
    annotations: _CellAnnotations,
    thresholds: NDArray[np.float64],
    max_detections: int,
    xywh: Boxes,
    cells: _DetectionCells,
) -> tuple[Outcomes, Indices]:
    """Give each detection the unmatched object of highest IoU, else an ignored box, which any number may share.

    Returns the outcomes (thresholds × detections), and each detection's annotation at `thresholds[0]`, or −1.
    """
    annotation_xywh, kinds = annotations.xywh, annotations.kinds
    outcomes, matched_indices = np.zeros((len(thresholds), len(xywh)), np.int8), np.full(len(xywh), -1)
    is_matched = np.zeros((len(thresholds), len(kinds)), np.bool_)
    overlaps = np.empty(len(kinds))
    for row in range(len(xywh)):
        if cells.ranks[row] >= max_detections:
            continue
        max_overlap = 0.0
        for index in range(cells.starts[row], cells.stops[row]):
            overlaps[index] = compute_overlap(xywh, row, annotation_xywh, index, 0.0, kinds[index] != OBJECT)
            max_overlap = max(max_overlap, overlaps[index])
        for variant in range(len(thresholds)):
            best_index, best_overlap = -1, thresholds[variant]
            if max_overlap >= thresholds[variant]:
                for index in range(cells.starts[row], cells.stops[row]):
                    if kinds[index] != OBJECT and best_index >= 0:
                        break
                    if overlaps[index] >= best_overlap and not is_matched[variant, index]:
                        best_index, best_overlap = index, overlaps[index]
            if best_index < 0:
                outcomes[variant, row] = FALSE_POSITIVE
            elif kinds[best_index] == OBJECT:
                outcomes[variant, row] = TRUE_POSITIVE
                is_matched[variant, best_index] = True
                if variant == 0:
                    matched_indices[row] = best_index
    return outcomes, matched_indices


@compile_kernel
def _assign_voc(
    annotations: _CellAnnotations, threshold: float, xywh: Boxes, cells: _DetectionCells
) -> tuple[Outcomes, Indices]:
    """Give each detection only the box of highest IoU, even if that is matched already. Sizes count both end pixels.

    Returns each detection's outcome, and its annotation or −1.
    """
    annotation_xywh, kinds = annotations.xywh, annotations.kinds
    outcomes, matched_indices = np.zeros(len(xywh), np.int8), np.full(len(xywh), -1)
    is_matched = np.zeros(len(kinds), np.bool_)
    for row in range(len(xywh)):
        best_index, best_overlap, is_in_region = -1, 0.0, False
        for index in range(cells.starts[row], cells.stops[row]):
            overlap = compute_overlap(xywh, row, annotation_xywh, index, VOC_SIZE_OFFSET, kinds[index] > DIFFICULT)
            if kinds[index] > DIFFICULT:
                is_in_region |= overlap >= threshold
            elif overlap >= threshold and overlap > best_overlap:
                best_index, best_overlap = index, overlap
        if best_index >= 0 and kinds[best_index] == OBJECT and not is_matched[best_index]:
            outcomes[row] = TRUE_POSITIVE
            is_matched[best_index] = True
            matched_indices[row] = best_index
        elif not is_in_region and (best_index < 0 or kinds[best_index] == OBJECT):
            outcomes[row] = FALSE_POSITIVE
    return outcomes, matched_indices
