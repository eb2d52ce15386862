"""The bisection search for a method's breaking point, over positions from 0 (mildest) to 1 (severest)."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

# The maximum distances between measured positions.
MAX_GAP_AT_CROSSING = 1 / 16
MAX_GAP_AT_INTERVAL_BOUNDS = 1 / 8
MAX_GAP_BEFORE_CROSSING = 1 / 4
MIN_GAP = 1 / 64  # a narrow confidence interval lowers the first two limits, down to this


class RetainedFraction(NamedTuple):
    """A score divided by the clear score, with the bounds of its confidence interval."""

    value: float
    low: float
    high: float


class ThresholdCrossing(NamedTuple):
    """The first position at which a curve falls below a threshold."""

    position: float  # infinite if it is outside the measured positions
    previous_position: float = math.nan  # the nearest measured positions
    next_position: float = math.nan


def find_crossings(curve: Mapping[float, RetainedFraction], threshold: float) -> list[ThresholdCrossing]:
    """Return where the value, the lower bound and the upper bound of `curve`, by position, fall below `threshold`."""
    positions = sorted(curve)
    columns = zip(*(curve[position] for position in positions), strict=True)
    return [_find_crossing(list(zip(positions, fractions, strict=True)), threshold) for fractions in columns]


def _find_crossing(points: list[tuple[float, float]], threshold: float) -> ThresholdCrossing:
    if points[0][1] < threshold:
        return ThresholdCrossing(-math.inf)
    for (start, start_fraction), (end, end_fraction) in pairwise(points):
        if end_fraction < threshold:
            position = start + (end - start) * (start_fraction - threshold) / (start_fraction - end_fraction)
            return ThresholdCrossing(position, start, end)
    return ThresholdCrossing(math.inf)


def select_next_position(curve: Mapping[float, RetainedFraction], threshold: float) -> float | None:
    """Return the position to measure next to locate where `curve` falls below `threshold`, or None on convergence."""
    if not curve.keys() - {0}:
        return 0.5
    estimate, milder_bound, severer_bound = find_crossings(curve, threshold)
    interval_width = min(severer_bound.position, 1) - max(milder_bound.position, 0)
    gap_limits = (
        (estimate, min(max(interval_width / 4, MIN_GAP), MAX_GAP_AT_CROSSING)),
        (milder_bound, min(max(interval_width / 2, MIN_GAP), MAX_GAP_AT_INTERVAL_BOUNDS)),
        (severer_bound, min(max(interval_width / 2, MIN_GAP), MAX_GAP_AT_INTERVAL_BOUNDS)),
    )
    for crossing, max_gap in gap_limits:
        nearest_endpoint = 1.0 if crossing.position > 0 else 0.0
        if math.isinf(crossing.position) and nearest_endpoint not in curve:
            return nearest_endpoint
        if crossing.next_position - crossing.previous_position > max_gap:
            return (crossing.previous_position + crossing.next_position) / 2
    # The curve need not be monotonic: a restorer that was trained on severe weather may fail in mild weather.
    milder_positions = sorted({0, *(position for position in curve if position < estimate.position)})
    for start, end in pairwise(milder_positions):
        if end - start > MAX_GAP_BEFORE_CROSSING:
            return (start + end) / 2
    return None
