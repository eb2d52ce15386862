"""A finished run's AP and recall by distance and by size, from its saved predictions."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from weatherbench.errors import UserError, get_by_name
from weatherbench.metrics.bins import BREAKDOWNS, format_bin_names, split_matches_by_bin
from weatherbench.metrics.bootstrap import assign_groups, estimate_map, estimate_recall
from weatherbench.metrics.limits import raise_matching_cap
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.matches import Matches
from weatherbench.metrics.protocols import ScoringProtocol, find_protocol
from weatherbench.runs.record import Interval
from weatherbench.runs.store import Run, open_run
from weatherbench.utils.executors import map_in_threads

# Ultralytics' default for deployment. At the score threshold of `eval`, some box matches nearly every object.
DEFAULT_RECALL_SCORE = 0.25


class BinScores(Struct, frozen=True):
    """The scores of one bin. They are None if it holds no object."""

    objects: int
    map50: float | None = None
    map50_ci: Interval | None = None
    recall: float | None = None
    recall_ci: Interval | None = None


Breakdown = dict[str, dict[str, BinScores]]
"""By condition, and then by bin name."""


def get_breakdown_protocol(protocol: ScoringProtocol) -> ScoringProtocol:
    """Return the protocol under which a run that was scored by `protocol` is broken down."""
    name = protocol.entry.breakdown_protocol
    return protocol if name is None else find_protocol(name, protocol.iou)


def slices(
    run: Run | str | Path,
    by: str = "distance",
    edges: Sequence[float] | None = None,
    recall_score: float = DEFAULT_RECALL_SCORE,
) -> Breakdown:
    """Return the AP and recall of a finished run by condition, and then by bin.

    Args:
        run: The run, or its directory.
        by: `distance` in meters, or `size` in pixels.
        edges: Increasing bin edges, in the unit of `by`. By default, 10, 20, 30 and 50 m, or 32 and 96 px.
        recall_score: The minimum score of the detections that count toward recall.

    Raises:
        UserError: If the run's labels lack the quantity `by`.
    """
    run = open_run(run)
    if not (breakdowns := compute_breakdowns(run, {by: edges}, recall_score)):
        raise UserError(f"The labels of {run.folder} {BREAKDOWNS[by].unavailable_reason}.")
    return breakdowns[by]


def compute_breakdowns(
    run: Run, edges: Mapping[str, Sequence[float] | None], recall_score: float
) -> dict[str, Breakdown]:
    """Return several breakdowns of `run` from one matching. Those that its labels cannot support are omitted.

    Args:
        run: A finished run with a detector.
        edges: The bin edges by key of `BREAKDOWNS`. None selects the default edges.
        recall_score: The minimum score of the detections that count toward recall.
    """
    bin_edges, bin_names = {}, {}
    for kind, custom_edges in edges.items():
        entry = get_by_name("slice", kind, BREAKDOWNS)
        bin_edges[kind] = entry.default_edges if custom_edges is None else tuple(custom_edges)
        bin_names[kind] = format_bin_names(kind, bin_edges[kind])
    if not math.isfinite(recall_score):
        raise UserError(f"recall_score must be a finite number, got {recall_score}.")
    protocol = get_breakdown_protocol(run.record.protocol)
    if protocol != run.record.protocol:
        protocol = raise_matching_cap(protocol, run.truths.values())
    kinds = [kind for kind in edges if any(map(BREAKDOWNS[kind].is_available, run.truths.values()))]
    if not kinds:
        return {}

    def score_bin(matches: Matches, group: NDArray[np.int64]) -> BinScores:
        object_count = int(matches.object_counts.count.sum())
        if not object_count:
            return BinScores(0)
        ap = estimate_map(matches, protocol.recall_points, group)
        recall = estimate_recall(matches, recall_score, group)
        return BinScores(object_count, ap.value, ap.compute_interval(), recall.value, recall.compute_interval())

    def score_condition(condition: str) -> dict[str, dict[str, BinScores]]:
        ground_truth = run.truths[condition]
        matches = match_primary_variant(ground_truth, run.predictions(condition), protocol)
        group = assign_groups(ground_truth.frames)
        scores = {}
        for kind in kinds:
            bins = zip(bin_names[kind], split_matches_by_bin(ground_truth, matches, kind, bin_edges[kind]), strict=True)
            scores[kind] = {name: score_bin(bin_matches, group) for name, bin_matches in bins}
        return scores

    condition_scores = dict(zip(run.truths, map_in_threads(score_condition, run.truths), strict=True))
    return {kind: {condition: scores[kind] for condition, scores in condition_scores.items()} for kind in kinds}
