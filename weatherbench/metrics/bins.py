"""Splits matches into bins of the objects' distance or size. A true positive belongs to the bin of its object."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.errors import UserError
from weatherbench.metrics.matches import Boxes, Matches
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

MAX_BIN_EDGES = 50


class BreakdownEntry(NamedTuple):
    """A quantity by which scores can be broken down."""

    unit: str
    default_edges: tuple[float, ...]
    # From the ground truth and the detections' labels and xywh boxes: the value of each annotation and of each
    # detection, NaN if unknown.
    measure: Callable[[GroundTruth, Indices, Boxes], tuple[Floats, Floats]]
    is_available: Callable[[GroundTruth], bool] = lambda ground_truth: True
    unavailable_reason: str = ""  # completes "The labels of RUN ..."


def _has_distances(ground_truth: GroundTruth) -> bool:
    return bool(np.isfinite(ground_truth.distance[ground_truth.kind == AnnotationKind.OBJECT]).any())


def _measure_distances(ground_truth: GroundTruth, labels: Indices, xywh: Boxes) -> tuple[Floats, Floats]:
    """Return distances in meters. That of a detection follows from its height and the median object of its class."""
    has_distance = (ground_truth.kind == AnnotationKind.OBJECT) & np.isfinite(ground_truth.distance)
    heights_at_one_meter = np.full(len(ground_truth.classes), np.nan)
    for label in np.unique(ground_truth.label[has_distance]):
        rows = has_distance & (ground_truth.label == label)
        heights_at_one_meter[label] = np.median(ground_truth.distance[rows] * ground_truth.xywh[rows, 3])
    return ground_truth.distance, heights_at_one_meter[labels] / np.maximum(xywh[:, 3], 1e-9)


def _measure_sizes(ground_truth: GroundTruth, labels: Indices, xywh: Boxes) -> tuple[Floats, Floats]:
    """Return sizes in pixels as COCO defines them: the square root of a box's area."""
    return np.sqrt(ground_truth.xywh[:, 2] * ground_truth.xywh[:, 3]), np.sqrt(xywh[:, 2] * xywh[:, 3])


BREAKDOWNS = {
    "distance": BreakdownEntry(
        unit="m",
        default_edges=(10.0, 20.0, 30.0, 50.0),
        measure=_measure_distances,
        is_available=_has_distances,
        unavailable_reason="carry no distances. KITTI's format does",
    ),
    "size": BreakdownEntry(unit="px", default_edges=(32.0, 96.0), measure=_measure_sizes),
}


def format_bin_names(breakdown: str, edges: Sequence[float]) -> list[str]:
    """Return the name of each bin, such as "10-20 m". `breakdown` is a key of `BREAKDOWNS`; `edges` are in its unit."""
    if not 0 < len(edges) <= MAX_BIN_EDGES:
        raise UserError(f"The {breakdown} bins must have 1 to {MAX_BIN_EDGES} edges, got {len(edges)}.")
    if not all(low < high for low, high in pairwise([0, *edges, math.inf])):
        raise UserError(f"The edges of the {breakdown} bins must be finite, above 0 and rising, got {list(edges)}.")
    unit = BREAKDOWNS[breakdown].unit
    bounded_names = [f"{low:g}-{high:g} {unit}" for low, high in pairwise([0, *edges])]
    return [*bounded_names, f"{edges[-1]:g}+ {unit}"]


def split_matches_by_bin(
    ground_truth: GroundTruth, matches: Matches, breakdown: str, edges: Sequence[float]
) -> list[Matches]:
    """Return `matches` restricted to each bin. A bin includes its lower edge; an unknown value is in no bin.

    Args:
        ground_truth: The ground truth that was matched.
        matches: Matches that have `xywh` and `matched_ground_truth`.
        breakdown: A key of `BREAKDOWNS`.
        edges: Increasing bin edges, in the unit of `breakdown`.
    """
    assert matches.xywh is not None and matches.matched_ground_truth is not None
    annotation_bins, detection_bins = (
        np.where(np.isnan(values), -1, np.digitize(values, edges))
        for values in BREAKDOWNS[breakdown].measure(ground_truth, matches.label, matches.xywh)
    )
    matched_bins = np.append(annotation_bins, -1)[matches.matched_ground_truth]
    is_object = ground_truth.kind == AnnotationKind.OBJECT
    return [
        replace(
            matches,
            true_positives=np.where(matched_bins == bin_index, matches.true_positives, 0),
            false_positives=np.where(detection_bins == bin_index, matches.false_positives, 0),
            object_counts=ground_truth.count_per_image(is_object & (annotation_bins == bin_index)),
        )
        for bin_index in range(len(edges) + 1)
    ]
