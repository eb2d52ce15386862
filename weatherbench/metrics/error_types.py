"""Splits lost AP into the error types of TIDE (Bolya et al., 2020), and counts class confusions.

Both start from a protocol's own matches, so that they explain the score that it reports.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.metrics.average_precision import compute_per_class_ap
from weatherbench.metrics.matches import Boxes, Matches, compute_overlap, rank_predictions
from weatherbench.metrics.predictions import Predictions
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.utils.jit import compile_kernel

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

ERROR_TYPES = ("missed", "wrong_class", "localization", "class_and_localization", "duplicate", "background")
MISSED, WRONG_CLASS, LOCALIZATION, CLASS_AND_LOCALIZATION, DUPLICATE, BACKGROUND = range(len(ERROR_TYPES))
NO_ERROR = -1
BACKGROUND_IOU = 0.1  # a false positive that overlaps no object by more than this is on the background


class _Objects(NamedTuple):
    """The annotations that the protocol scores, sorted by image, and its rules of overlap."""

    xywh: Boxes
    label: Indices
    image_starts: Indices  # the first index of each image, followed by the object count
    iou_thresholds: Floats  # by class
    size_offset: float


@dataclass(frozen=True)
class ErrorAssignment:
    """The error type of each detection in `matches`, and the objects that those errors account for."""

    matches: Matches
    error_types: NDArray[np.int8]  # indices into `ERROR_TYPES`, or `NO_ERROR`
    # The highest-scoring wrong-class or localization error on each undetected object that has one:
    candidate_rows: Indices  # into `matches`
    candidate_labels: Indices  # the class of that object
    is_missed: Flags  # of each annotation: an undetected object without such a candidate


def assign_error_types(ground_truth: GroundTruth, matches: Matches) -> ErrorAssignment:
    """Return the errors in `matches`, the result of `match_primary_variant` on `ground_truth`."""
    assert matches.xywh is not None and matches.criteria is not None
    objects, object_rows = _select_objects(ground_truth, matches)
    is_detected = _flag_detected_annotations(ground_truth, matches, -np.inf)[object_rows]
    detections = matches.xywh, matches.image, matches.label, matches.score, matches.true_positives
    max_detections = matches.criteria.max_detections or len(matches.score)
    error_types, candidate_rows = _classify_detections(detections, objects, is_detected, max_detections)
    has_candidate = candidate_rows >= 0
    is_missed = np.zeros(len(ground_truth.label), np.bool_)
    is_missed[object_rows] = ~is_detected & ~has_candidate
    return ErrorAssignment(matches, error_types, candidate_rows[has_candidate], objects.label[has_candidate], is_missed)


def compute_lost_ap(
    ground_truth: GroundTruth, errors: ErrorAssignment, recall_point_count: int | None
) -> dict[str, float]:
    """Return the mAP that fixing each of `ERROR_TYPES` alone would add. It is empty if there are no objects.

    Args:
        ground_truth: The ground truth that was matched.
        errors: The result of `assign_error_types`.
        recall_point_count: The number of recalls at which precision is sampled. None uses all recalls.
    """
    class_aps = compute_per_class_ap(errors.matches, recall_point_count)
    has_objects = ~np.isnan(class_aps)
    if not has_objects.any():
        return {}
    lost_ap, max_aps = {}, _compute_max_aps(errors.matches, recall_point_count)
    for error_type, name in enumerate(ERROR_TYPES):
        fixed = _fix_errors(ground_truth, errors, error_type)
        # Removing missed objects must not lower a class's maximum AP. If it leaves none, all the AP was lost to them.
        fixed_aps, fixed_max_aps = (
            compute_per_class_ap(fixed, recall_point_count),
            _compute_max_aps(fixed, recall_point_count),
        )
        fractions = np.divide(fixed_aps, fixed_max_aps, out=np.ones_like(fixed_aps), where=fixed_max_aps > 0)
        gains = fractions * max_aps - class_aps
        lost_ap[name] = max(float(gains[has_objects].mean()), 0.0)
    return lost_ap


def compute_confusion_matrix(ground_truth: GroundTruth, matches: Matches, min_score: float) -> Indices:
    """Return the counts by ground-truth class (rows) and predicted class (columns) of detections from `min_score` up.

    The diagonal holds the true positives of `matches`. In order of score, each false positive then takes the
    undetected object of another class that it overlaps most, if that reaches the IoU threshold. An additional last
    column counts the remaining objects, and an additional last row the remaining false positives.
    """
    assert matches.xywh is not None
    objects, object_rows = _select_objects(ground_truth, matches)
    is_detected = _flag_detected_annotations(ground_truth, matches, min_score)[object_rows]
    rows = np.flatnonzero((matches.false_positives > 0) & (matches.score >= min_score))
    rows = rows[np.argsort(-matches.score[rows], kind="stable")]
    class_count = len(ground_truth.classes)
    predicted_labels = np.where(is_detected, objects.label, class_count)
    is_unmatched = _match_other_classes(
        matches.xywh[rows], matches.image[rows], matches.label[rows], objects, predicted_labels
    )
    matrix = np.zeros((class_count + 1, class_count + 1), np.int64)
    np.add.at(matrix, (objects.label, predicted_labels), 1)
    np.add.at(matrix[class_count], matches.label[rows[is_unmatched]], 1)
    return matrix


def _compute_max_aps(matches: Matches, recall_point_count: int | None) -> Floats:
    """Return each class's AP for a perfect detector, or 0 without objects. KITTI needs an object per recall point."""
    object_counts = matches.object_counts.sum_by_class()
    if matches.threshold_marks is None or recall_point_count is None:
        return (object_counts > 0).astype(np.float64)
    return np.clip((object_counts - 1) / recall_point_count, 0, 1)


def _select_objects(ground_truth: GroundTruth, matches: Matches) -> tuple[_Objects, Indices]:
    """Return the objects that `matches` scores, and their rows in `ground_truth`."""
    assert matches.criteria is not None
    rows = np.flatnonzero(matches.criteria.is_object)
    image_starts = np.searchsorted(ground_truth.image[rows], np.arange(len(ground_truth.frames) + 1))
    overlap_rules = matches.criteria.iou_thresholds, matches.criteria.size_offset
    return _Objects(ground_truth.xywh[rows], ground_truth.label[rows], image_starts, *overlap_rules), rows


def _flag_detected_annotations(ground_truth: GroundTruth, matches: Matches, min_score: float) -> Flags:
    assert matches.matched_ground_truth is not None
    is_detected = np.zeros(len(ground_truth.label), np.bool_)
    is_detected[matches.matched_ground_truth[(matches.true_positives > 0) & (matches.score >= min_score)]] = True
    return is_detected


def _fix_errors(ground_truth: GroundTruth, errors: ErrorAssignment, error_type: int) -> Matches:
    """Return the matches without the errors of `error_type`. Each candidate of that type becomes a true positive."""
    matches = errors.matches
    assert matches.criteria is not None
    if error_type == MISSED:
        remaining_objects = matches.criteria.is_object & ~errors.is_missed
        return replace(matches, object_counts=ground_truth.count_per_image(remaining_objects))

    matches = replace(matches, false_positives=np.where(errors.error_types == error_type, 0, matches.false_positives))
    is_fixed = errors.error_types[errors.candidate_rows] == error_type
    if error_type == WRONG_CLASS:
        return _add_true_positives(matches, errors.candidate_rows[is_fixed], errors.candidate_labels[is_fixed])
    is_new_true_positive = np.zeros(len(matches.score), np.bool_)  # these keep their class, and so their rank
    is_new_true_positive[errors.candidate_rows[is_fixed]] = True
    return replace(
        matches,
        true_positives=np.where(is_new_true_positive, 1, matches.true_positives),
        threshold_marks=None if matches.threshold_marks is None else matches.threshold_marks | is_new_true_positive,
    )


def _add_true_positives(matches: Matches, rows: Indices, labels: Indices) -> Matches:
    """Return `matches` with a true positive of each of `labels`, which has the image and score of one of `rows`."""
    image, score = np.append(matches.image, matches.image[rows]), np.append(matches.score, matches.score[rows])
    label = np.append(matches.label, labels)
    order = rank_predictions(Predictions(image, label, score, np.empty((0, 4))))

    def extend_column[Value: np.generic](column: NDArray[Value], value: int) -> NDArray[Value]:
        return np.append(column, np.full(len(rows), value, column.dtype)).take(order)

    return Matches(
        image.take(order),
        label.take(order),
        score.take(order),
        extend_column(matches.true_positives, 1),
        extend_column(matches.false_positives, 0),
        matches.object_counts,
        None if matches.threshold_marks is None else extend_column(matches.threshold_marks, True),
    )


@compile_kernel
def _classify_detections(
    detections: tuple[Boxes, Indices, Indices, Floats, NDArray[np.int8]],
    objects: _Objects,
    is_detected: Flags,
    max_detections: int,
) -> tuple[NDArray[np.int8], Indices]:
    """Return the error type of each detection, and the row of each object's candidate or −1.

    As in TIDE, an ignored detection has a type too: it costs no precision, but can be an object's candidate. One past
    `max_detections` of its class and image has none.
    """
    xywh, image, label, score, true_positives = detections
    object_xywh, object_label, image_starts, iou_thresholds, size_offset = objects
    error_types, candidate_rows = np.full(len(image), NO_ERROR, np.int8), np.full(len(object_label), -1)
    cell_labels, cell_counts = np.full(len(image_starts), -1), np.zeros(len(image_starts), np.int64)
    for row in range(len(image)):
        if cell_labels[image[row]] != label[row]:
            cell_labels[image[row]], cell_counts[image[row]] = label[row], 0
        cell_counts[image[row]] += 1
        if true_positives[row] or cell_counts[image[row]] > max_detections:
            continue

        same_index = other_index = -1  # the best overlap in the detection's class, and the best match in another
        same_iou = other_iou = max_iou = 0.0
        for index in range(image_starts[image[row]], image_starts[image[row] + 1]):
            iou = compute_overlap(xywh, row, object_xywh, index, size_offset, False)
            max_iou = max(max_iou, iou)
            if object_label[index] == label[row]:
                if iou > same_iou:
                    same_index, same_iou = index, iou
            elif iou > other_iou and iou >= iou_thresholds[object_label[index]]:
                other_index, other_iou = index, iou

        target = -1
        if BACKGROUND_IOU <= same_iou <= iou_thresholds[label[row]]:
            error_types[row], target = LOCALIZATION, same_index
        elif other_index >= 0:
            error_types[row], target = WRONG_CLASS, other_index
        elif same_iou >= iou_thresholds[label[row]]:
            error_types[row] = DUPLICATE
        else:
            error_types[row] = BACKGROUND if max_iou <= BACKGROUND_IOU else CLASS_AND_LOCALIZATION
        if target < 0 or is_detected[target]:
            continue
        if candidate_rows[target] < 0 or score[row] > score[candidate_rows[target]]:
            candidate_rows[target] = row
    return error_types, candidate_rows


@compile_kernel
def _match_other_classes(
    xywh: Boxes, image: Indices, label: Indices, objects: _Objects, predicted_labels: Indices
) -> Flags:
    """Set `predicted_labels` of the objects that these detections take, and return which detections take none.

    An object is available while its predicted label is the class count.
    """
    object_xywh, object_label, image_starts, iou_thresholds, size_offset = objects
    is_unmatched = np.ones(len(image), np.bool_)
    for row in range(len(image)):
        best_index, best_iou = -1, 0.0
        for index in range(image_starts[image[row]], image_starts[image[row] + 1]):
            if predicted_labels[index] == len(iou_thresholds) and object_label[index] != label[row]:
                iou = compute_overlap(xywh, row, object_xywh, index, size_offset, False)
                if iou > best_iou and iou >= iou_thresholds[object_label[index]]:
                    best_index, best_iou = index, iou
        if best_index >= 0:
            predicted_labels[best_index], is_unmatched[row] = label[row], False
    return is_unmatched
