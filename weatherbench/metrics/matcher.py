"""Matches detections to the ground truth with the matcher of a protocol."""

from collections.abc import Callable
from pkgutil import resolve_name

from weatherbench.metrics.matches import Matches, rank_predictions
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.structures.ground_truth import GroundTruth

Matcher = Callable[[GroundTruth, Predictions, ScoringProtocol], dict[str, Matches]]
"""Takes predictions in the order of `rank_predictions`, and returns the matches of each variant by its name."""


def match_predictions(
    ground_truth: GroundTruth, predictions: Predictions, protocol: ScoringProtocol
) -> dict[str, Matches]:
    """Match `predictions` to `ground_truth`, and return the matches of each variant (IoU or level) of `protocol`."""
    if protocol.score_floor is not None:
        predictions = predictions.select(predictions.score > protocol.score_floor)
    matcher: Matcher = resolve_name(protocol.entry.matcher)
    return matcher(ground_truth, predictions.select(rank_predictions(predictions)), protocol)


def match_primary_variant(ground_truth: GroundTruth, predictions: Predictions, protocol: ScoringProtocol) -> Matches:
    """Match `predictions` to `ground_truth`, and return the matches of the primary metric of `protocol`."""
    return match_predictions(ground_truth, predictions, protocol)[protocol.primary_variant]
