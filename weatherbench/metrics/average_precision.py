"""Average precision from matches, for many weightings of the images at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weatherbench.metrics.class_ranges import find_class_starts, run_on_class_ranges
from weatherbench.metrics.matches import Matches
from weatherbench.utils.jit import compile_kernel

Indices = NDArray[np.int64]
Counts = NDArray[np.int8]
Weights = NDArray[np.uint8]
Totals = NDArray[np.int32]
Floats = NDArray[np.float64]


def compute_per_class_ap(matches: Matches, recall_point_count: int | None) -> Floats:
    """Return the AP of each class in `matches`, of shape (class_count,). A class without objects gets NaN.

    Precision is sampled at `recall_point_count` evenly spaced recalls. None integrates over all recalls.
    """
    single_group = np.zeros(matches.object_counts.image_count, np.int64)
    return compute_weighted_ap(matches, recall_point_count, single_group, np.ones((1, 1), np.uint8))[:, 0]


def compute_weighted_ap(matches: Matches, recall_point_count: int | None, group: Indices, weights: Weights) -> Floats:
    """Return the AP of each class in each resample, of shape (class_count, resample_count); NaN without objects.

    Args:
        matches: The matches of one variant.
        recall_point_count: The number of evenly spaced recalls at which precision is sampled. None uses all recalls.
        group: The group index of each image.
        weights: How many times each group counts in each resample, of shape (group_count, resample_count).
    """
    objects = matches.object_counts
    class_starts = find_class_starts(matches.label, objects.class_count)
    recalls = np.linspace(0, 1, recall_point_count or 0)
    object_counts = np.zeros((objects.class_count, weights.shape[1]), np.int32)
    _add_class_objects(group.take(objects.image), objects.label, objects.count, weights, object_counts)
    class_aps = np.zeros(object_counts.shape)

    def fill_interpolated_aps(first_label: int, stop_label: int) -> None:
        columns, labels = (
            (matches.image, matches.true_positives, matches.false_positives),
            slice(first_label, stop_label),
        )
        starts = class_starts[first_label : stop_label + 1]
        _fill_interpolated_aps(columns, starts, group, weights, object_counts[labels], recalls, class_aps[labels])

    def fill_kitti_aps(first_label: int, stop_label: int) -> None:
        for label in range(first_label, stop_label):
            rows = slice(class_starts[label], class_starts[label + 1])
            class_aps[label] = _compute_kitti_ap(matches, rows, group, weights, object_counts[label], len(recalls))

    run_on_class_ranges(fill_interpolated_aps if matches.threshold_marks is None else fill_kitti_aps, class_starts)
    return np.where(object_counts > 0, class_aps, np.nan)


def average_over_classes(class_aps: Floats) -> Floats:
    """Return the mean of `class_aps` over axis 0, ignoring classes with NaN. The result is NaN if all have NaN."""
    has_objects = ~np.isnan(class_aps)
    return np.where(
        has_objects.any(axis=0), np.nansum(class_aps, axis=0) / np.maximum(has_objects.sum(axis=0), 1), np.nan
    )


def compute_weighted_totals(group: Indices, counts: NDArray[Any], weights: Weights) -> Totals:
    """Return the weighted sum of `counts` in each resample, of shape (resample_count,).

    Args:
        group: The group index of each item of `counts`.
        counts: Integers or booleans.
        weights: How many times each group counts in each resample, of shape (group_count, resample_count).
    """
    totals = np.zeros(weights.shape[1], np.int32)
    _add_weighted_counts(np.bincount(group, counts).astype(np.int32), weights, totals)
    return totals


@compile_kernel
def _add_weighted_counts(group_counts: Totals, weights: Weights, totals: Totals) -> None:
    for group in range(len(group_counts)):
        count = group_counts[group]
        if count:
            for resample in range(len(totals)):
                totals[resample] += count * weights[group, resample]


@compile_kernel
def _add_class_objects(group: Indices, label: Indices, count: Indices, weights: Weights, totals: Totals) -> None:
    for row in range(len(group)):
        weight, class_totals, object_count = weights[group[row]], totals[label[row]], count[row]
        for resample in range(len(class_totals)):
            class_totals[resample] += object_count * weight[resample]


@compile_kernel
def _fill_interpolated_aps(
    columns: tuple[Indices, Counts, Counts],
    class_starts: Indices,
    group: Indices,
    weights: Weights,
    object_counts: Totals,
    recalls: Floats,
    class_aps: Floats,
) -> None:
    """Fill `class_aps` with the area under the precision envelope, or with its mean at `recalls` if there are any."""
    image, true_positives, false_positives = columns
    group_count, resample_count = weights.shape
    for label in range(len(class_aps)):
        start, stop = class_starts[label], class_starts[label + 1]
        while stop > start and not true_positives[stop - 1]:  # false positives after the last true one have no effect
            stop -= 1
        row_groups = np.empty(stop - start, np.int64)
        group_tp_counts, group_fp_counts = np.zeros(group_count, np.int32), np.zeros(group_count, np.int32)
        for row in range(start, stop):
            row_group = row_groups[row - start] = group[image[row]]
            group_tp_counts[row_group] += true_positives[row]
            group_fp_counts[row_group] += false_positives[row]
        tp_totals, fp_totals = np.zeros(resample_count, np.int32), np.zeros(resample_count, np.int32)
        _add_weighted_counts(group_tp_counts, weights, tp_totals)
        _add_weighted_counts(group_fp_counts, weights, fp_totals)

        recall_index = np.empty(resample_count, np.int64)  # of the highest recall that is reached
        for resample in range(resample_count):
            recall = tp_totals[resample] / max(object_counts[label, resample], 1)
            index = max(min(int(recall * len(recalls)) + 1, len(recalls) - 1), 0)  # an upper bound
            while index > 0 and recalls[index] > recall:
                index -= 1
            recall_index[resample] = index
        max_precision, area = np.zeros(resample_count), np.zeros(resample_count)
        _accumulate_envelope(
            (row_groups, true_positives[start:stop], false_positives[start:stop]),
            weights,
            object_counts[label],
            recalls,
            (tp_totals, fp_totals, recall_index, max_precision, area),
        )
        for resample in range(resample_count):
            if len(recalls):
                class_aps[label, resample] = (area[resample] + max_precision[resample]) / len(recalls)
            else:
                class_aps[label, resample] = area[resample] / max(object_counts[label, resample], 1)


@compile_kernel
def _accumulate_envelope(
    rows: tuple[Indices, Counts, Counts],
    weights: Weights,
    object_counts: Totals,
    recalls: Floats,
    state: tuple[Totals, Totals, Indices, Floats, Floats],
) -> None:
    """Update `state` from the last row to the first, so that the running maximum of precision is the envelope."""
    group, true_positives, false_positives = rows
    tp_totals, fp_totals, recall_index, max_precision, area = state
    required_tp = np.empty(len(tp_totals), np.int32)  # to reach the highest recall not yet sampled
    if len(recalls):
        for resample in range(len(tp_totals)):
            required_tp[resample] = _compute_required_true_positives(
                recalls[recall_index[resample]], object_counts[resample]
            )
    row = len(group)
    while row > 0:
        if row >= 4 and _are_four_set(false_positives, row - 4):
            row -= 4  # the cache misses of four rows of `weights` overlap
            group_0, group_1, group_2, group_3 = group[row], group[row + 1], group[row + 2], group[row + 3]
            for resample in range(len(tp_totals)):
                fp_totals[resample] -= (
                    weights[group_0, resample]
                    + weights[group_1, resample]
                    + weights[group_2, resample]
                    + weights[group_3, resample]
                )
            continue
        row -= 1
        weight = weights[group[row]]
        if false_positives[row]:
            for resample in range(len(tp_totals)):
                fp_totals[resample] -= weight[resample]
        elif true_positives[row]:
            for resample in range(len(tp_totals)):
                tp_total = np.float64(tp_totals[resample])  # a sum of integers is int64, which AVX2 cannot convert
                precision = tp_total / max(tp_total + np.float64(fp_totals[resample]), 1.0)
                max_precision[resample] = max(max_precision[resample], precision)
                tp_totals[resample] -= weight[resample]
            if len(recalls) == 0:
                for resample in range(len(tp_totals)):
                    area[resample] += max_precision[resample] * weight[resample]
                continue
            for resample in range(len(tp_totals)):
                while tp_totals[resample] < required_tp[resample]:
                    area[resample] += max_precision[resample]
                    recall_index[resample] -= 1
                    required_tp[resample] = _compute_required_true_positives(
                        recalls[recall_index[resample]], object_counts[resample]
                    )


@compile_kernel
def _are_four_set(flags: Counts, start: int) -> bool:
    return bool(flags[start] & flags[start + 1] & flags[start + 2] & flags[start + 3])


@compile_kernel
def _compute_required_true_positives(recall: float, object_count: int) -> int:
    """Return the minimum true-positive count that reaches `recall`, by pycocotools' floating-point comparison."""
    tp_count = int(recall * object_count)
    return tp_count + 1 if object_count and tp_count / object_count < recall else tp_count


def _compute_kitti_ap(
    matches: Matches, rows: slice, group: Indices, weights: Weights, object_counts: Totals, recall_point_count: int
) -> Floats:
    """Return KITTI's AP in each resample for the class whose detections are `rows` of `matches`."""
    assert matches.threshold_marks is not None
    row_groups, is_threshold = group[matches.image[rows]], matches.threshold_marks[rows]
    columns = row_groups, matches.true_positives[rows], matches.false_positives[rows], matches.score[rows]
    threshold_counts = compute_weighted_totals(row_groups, is_threshold, weights)
    precisions = np.zeros((len(object_counts), recall_point_count + 1))
    _sample_kitti_precisions(*columns, is_threshold, weights, object_counts, threshold_counts, precisions)
    return np.maximum.accumulate(precisions[:, :0:-1], axis=1).mean(axis=1)  # the devkit excludes recall 0


@compile_kernel
def _sample_kitti_precisions(
    group: Indices,
    true_positives: Counts,
    false_positives: Counts,
    score: Floats,
    is_threshold: NDArray[np.bool_],
    weights: Weights,
    object_counts: Totals,
    threshold_counts: Totals,
    precisions: Floats,
) -> None:
    """Fill `precisions` with the precision at the score threshold nearest to each recall point, as KITTI does."""
    resample_count, recall_point_count = len(object_counts), precisions.shape[1] - 1
    tp_totals, fp_totals, passed_thresholds = (
        np.zeros(resample_count, np.int32),
        np.zeros(resample_count, np.int32),
        np.zeros(resample_count, np.int32),
    )
    recall_index, target_recall = np.zeros(resample_count, np.int32), np.zeros(resample_count)
    next_row = 0  # the totals include the rows before this index
    for row in range(len(is_threshold)):
        if not is_threshold[row]:
            continue
        while next_row < len(score) and score[next_row] >= score[row]:
            weight = weights[group[next_row]]
            for resample in range(len(object_counts)):
                tp_totals[resample] += true_positives[next_row] * weight[resample]
                fp_totals[resample] += false_positives[next_row] * weight[resample]
            next_row += 1
        for resample in range(len(object_counts)):
            for _ in range(weights[group[row], resample]):
                passed_thresholds[resample] += 1
                current_recall, next_recall = (
                    passed_thresholds[resample] / object_counts[resample],
                    (passed_thresholds[resample] + 1) / object_counts[resample],
                )
                if (
                    passed_thresholds[resample] == threshold_counts[resample]
                    or next_recall - target_recall[resample] >= target_recall[resample] - current_recall
                ) and recall_index[resample] <= recall_point_count:
                    precisions[resample, recall_index[resample]] = tp_totals[resample] / max(
                        tp_totals[resample] + fp_totals[resample], 1
                    )
                    recall_index[resample] += 1
                    target_recall[resample] += 1 / recall_point_count
