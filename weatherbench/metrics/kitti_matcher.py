"""The KITTI devkit's 2D matching, as a row for each detection."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.metrics.matches import Boxes, MatchCriteria, Matches, compute_overlap
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.structures.label_map import normalize_class_name
from weatherbench.utils.jit import compile_kernel

Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]
Counts = NDArray[np.int8]


class DifficultyLevel(NamedTuple):
    """The limits within which an object counts at one level."""

    min_height: float  # pixels; objects must be taller, and shorter detections are ignored
    max_occlusion: int
    max_truncation: float


DIFFICULTY_LEVELS = {
    "moderate": DifficultyLevel(25, 1, 0.3),
    "easy": DifficultyLevel(40, 0, 0.15),
    "hard": DifficultyLevel(25, 2, 0.5),
}


def match_kitti(ground_truth: GroundTruth, ranked: Predictions, protocol: ScoringProtocol) -> dict[str, Matches]:
    """Match `ranked` to `ground_truth` at each difficulty level. `protocol.iou` overrides the classes' thresholds."""
    iou_thresholds = np.array([protocol.iou or _get_iou_threshold(name) for name in ground_truth.classes])
    image_order = np.lexsort((-ranked.score, ranked.image))
    predictions, rank_order = ranked.select(image_order), np.argsort(image_order)
    image_indices = np.arange(len(ground_truth.frames) + 1)
    detection_starts = np.searchsorted(predictions.image, image_indices)
    annotation_starts = np.searchsorted(ground_truth.image, image_indices)
    is_region, row_count = ground_truth.kind == AnnotationKind.REGION, len(rank_order)
    variants = {}
    for name, level in DIFFICULTY_LEVELS.items():
        is_in_level = (
            (ground_truth.kind == AnnotationKind.OBJECT)
            & (ground_truth.xywh[:, 3] > level.min_height)
            & (ground_truth.occlusion <= level.max_occlusion)
            & (ground_truth.truncation <= level.max_truncation)
        )
        is_too_short = predictions.xywh[:, 3] < level.min_height
        detections = _DetectionColumns(predictions.xywh, predictions.label, is_too_short, detection_starts)
        annotations = _AnnotationColumns(
            ground_truth.xywh, ground_truth.label, is_in_level, is_region, annotation_starts
        )

        threshold_marks = np.zeros(row_count, np.bool_)
        is_matched = np.zeros((len(iou_thresholds), row_count), np.bool_)
        _mark_thresholds(detections, annotations, iou_thresholds, is_matched, threshold_marks)

        true_positives, false_positives = np.zeros((2, row_count), np.int8)
        scratch = np.empty_like(rank_order), np.zeros(row_count, np.bool_), np.zeros(row_count, np.bool_)
        matched_rows = _count_outcomes(
            detections, annotations, iou_thresholds, scratch, true_positives, false_positives
        )

        variants[name] = Matches(
            ranked.image,
            ranked.label,
            ranked.score,
            true_positives[rank_order],
            false_positives[rank_order],
            ground_truth.count_per_image(is_in_level),
            threshold_marks[rank_order],
            ranked.xywh,
            matched_rows[rank_order],
            MatchCriteria(is_in_level, iou_thresholds),
        )
    return variants


def _get_iou_threshold(class_name: str) -> float:
    return 0.7 if normalize_class_name(class_name) == "car" else 0.5


class _DetectionColumns(NamedTuple):
    """`Predictions` as a kernel argument, sorted by image and then by descending score."""

    xywh: Boxes
    label: Indices
    is_too_short: Flags
    image_starts: Indices  # the first row of each image, followed by the row count


class _AnnotationColumns(NamedTuple):
    """`GroundTruth` as a kernel argument."""

    xywh: Boxes
    label: Indices
    is_in_level: Flags
    is_region: Flags
    image_starts: Indices


@compile_kernel
def _compute_matching_overlap(
    detections: _DetectionColumns, row: int, annotations: _AnnotationColumns, annotation_row: int, iou_thresholds: Boxes
) -> float:
    """Return the overlap of a detection and an annotation, or 0 unless it exceeds the threshold of the class."""
    overlap = compute_overlap(
        detections.xywh, row, annotations.xywh, annotation_row, 0.0, annotations.is_region[annotation_row]
    )
    return overlap if overlap > iou_thresholds[annotations.label[annotation_row]] else 0.0


@compile_kernel
def _mark_thresholds(
    detections: _DetectionColumns,
    annotations: _AnnotationColumns,
    iou_thresholds: Boxes,
    is_matched: Flags,
    threshold_marks: Flags,
) -> None:
    """Set `threshold_marks` for each highest-scoring unmatched detection of an object in the level.

    As in the devkit, a too-short detection of any class can match an annotation, and then marks no threshold.
    """
    for image in range(len(detections.image_starts) - 1):
        for annotation_row in range(annotations.image_starts[image], annotations.image_starts[image + 1]):
            label = annotations.label[annotation_row]
            if annotations.is_region[annotation_row]:
                continue
            for row in range(detections.image_starts[image], detections.image_starts[image + 1]):
                is_eligible = (detections.label[row] == label or detections.is_too_short[row]) and not is_matched[
                    label, row
                ]
                if (
                    is_eligible
                    and _compute_matching_overlap(detections, row, annotations, annotation_row, iou_thresholds) > 0
                ):
                    is_matched[label, row] = True
                    threshold_marks[row] |= annotations.is_in_level[annotation_row] and not detections.is_too_short[row]
                    break


@compile_kernel
def _count_outcomes(
    detections: _DetectionColumns,
    annotations: _AnnotationColumns,
    iou_thresholds: Boxes,
    scratch: tuple[Indices, Flags, Flags],
    true_positives: Counts,
    false_positives: Counts,
) -> Indices:
    """Fill `true_positives` and `false_positives`. At each score, an annotation gets its best-overlapping detection.

    A new detection can thus displace an earlier one, so its row holds the change that it makes to the image's
    totals. Returns the object that each detection adds to the matched ones, or −1.
    """
    matched_rows, is_detected = np.full(len(true_positives), -1), np.zeros(len(annotations.label), np.bool_)
    candidates, is_matched, is_in_region = scratch  # a candidate is a detection that overlaps an annotation
    for image in range(len(detections.image_starts) - 1):
        annotation_rows = range(annotations.image_starts[image], annotations.image_starts[image + 1])
        candidate_count = previous_tp_count = previous_fp_count = 0
        for row in range(detections.image_starts[image], detections.image_starts[image + 1]):
            is_candidate = False
            for annotation_row in annotation_rows:
                if (
                    annotations.label[annotation_row] == detections.label[row]
                    and _compute_matching_overlap(detections, row, annotations, annotation_row, iou_thresholds) > 0
                ):
                    is_in_region[row] |= annotations.is_region[annotation_row]
                    is_candidate |= not annotations.is_region[annotation_row]
            if detections.is_too_short[row] or not is_candidate:
                false_positives[row] = not (detections.is_too_short[row] or is_in_region[row])
                continue
            candidates[candidate_count] = row
            candidate_count += 1
            tp_count = fp_count = 0
            for annotation_row in annotation_rows:
                if annotations.is_region[annotation_row]:
                    continue
                best_row, best_overlap = -1, 0.0
                for candidate in candidates[:candidate_count]:
                    overlap = _compute_matching_overlap(
                        detections, candidate, annotations, annotation_row, iou_thresholds
                    )
                    if (
                        overlap > best_overlap
                        and detections.label[candidate] == annotations.label[annotation_row]
                        and not is_matched[candidate]
                    ):
                        best_row, best_overlap = candidate, overlap
                if best_row >= 0:
                    is_matched[best_row] = True
                    if annotations.is_in_level[annotation_row]:
                        tp_count += 1
                        if not is_detected[annotation_row]:
                            matched_rows[row], is_detected[annotation_row] = annotation_row, True
            for candidate in candidates[:candidate_count]:
                if not (is_matched[candidate] or is_in_region[candidate]):
                    fp_count += 1
                is_matched[candidate] = False
            true_positives[row], false_positives[row] = tp_count - previous_tp_count, fp_count - previous_fp_count
            previous_tp_count, previous_fp_count = tp_count, fp_count
    return matched_rows
