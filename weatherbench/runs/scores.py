"""Computes a record's scores from ground truth and predictions, or from their matches."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from numpy.typing import NDArray

from weatherbench.metrics.average_precision import average_over_classes, compute_per_class_ap
from weatherbench.metrics.bootstrap import BootstrapEstimate, assign_groups, average_shared_classes, estimate_map
from weatherbench.metrics.matcher import match_predictions
from weatherbench.metrics.matches import Matches
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.registry.protocols import SUB_METRICS
from weatherbench.runs.record import CLEAR, SCORING_VERSION, ConditionResult, Interval, Record
from weatherbench.runs.relative_scores import (
    compute_rpc,
    compute_unpaired_interval,
    get_adverse_conditions,
    is_unpaired,
)
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.utils.executors import map_in_threads


@dataclass(frozen=True)
class ConditionMatches:
    """The matches from which all detection scores of one condition are computed."""

    classes: list[str]
    image_group_indices: NDArray[np.int64]  # the bootstrap group index of each image
    matches_by_variant: dict[str, Matches]  # by IoU threshold or level
    primary_variant: str  # the key in `matches_by_variant` of the primary metric

    @classmethod
    def from_predictions(
        cls, ground_truth: GroundTruth, predictions: Predictions, protocol: ScoringProtocol
    ) -> "ConditionMatches":
        """Match `predictions` to `ground_truth` under `protocol`."""
        variants = match_predictions(ground_truth, predictions, protocol)
        return cls(ground_truth.classes, assign_groups(ground_truth.frames), variants, protocol.primary_variant)

    @property
    def primary_matches(self) -> Matches:
        """The matches of the primary metric."""
        return self.matches_by_variant[self.primary_variant]

    def estimate_map(self, protocol: ScoringProtocol) -> BootstrapEstimate:
        """Return the primary metric with its bootstrap resamples, at the recall points of `protocol`."""
        return estimate_map(self.primary_matches, protocol.recall_points, self.image_group_indices, self.classes)


def score_record(
    record: Record, ground_truths: Mapping[str, GroundTruth], predictions: Mapping[str, Predictions]
) -> Record:
    """Return `record` with its detection scores recomputed under its protocol and the current scoring version.

    `ground_truths` and `predictions` are keyed by condition. Only the conditions of `predictions` are scored.
    """

    def match_condition(name: str) -> ConditionMatches:
        return ConditionMatches.from_predictions(ground_truths[name], predictions[name], record.protocol)

    current_record = replace(record, scoring_version=SCORING_VERSION)
    return _add_change_intervals(*score_record_from_matches(current_record, list(predictions), match_condition))


def score_record_from_matches(
    record: Record, conditions: list[str], get_matches: Callable[[str], ConditionMatches]
) -> tuple[Record, dict[str, BootstrapEstimate]]:
    """Return `record` with its detection scores recomputed, and each condition's estimate for paired comparisons.

    Args:
        record: Its scores follow its own `scoring_version`. The estimates always follow the current one.
        conditions: The names of the conditions to score.
        get_matches: Returns the matches of a condition. It is called from several threads.
    """

    def score_condition(name: str) -> tuple[ConditionResult, BootstrapEstimate]:
        result, estimate = _score_condition(record.conditions[name], get_matches(name), record.protocol)
        if record.scoring_version == 1:
            result = replace(
                result, map50_ci=_drop_sparse_class_margins(estimate).compute_interval(), sparse_classes=()
            )
        return result, estimate

    # A new thread has its own malloc arena, so it cannot reuse the memory that reading the predictions freed.
    scores = map_in_threads(score_condition, conditions) if len(conditions) > 1 else map(score_condition, conditions)
    results = dict(zip(conditions, scores, strict=True))
    estimates = {name: estimate for name, (_, estimate) in results.items()}
    scored_conditions = record.conditions | {name: result for name, (result, _) in results.items()}
    scored_record = replace(record, conditions=scored_conditions)
    if any(result.change_ci for result in record.conditions.values()):  # a stored record must not gain a field
        scored_record = _add_change_intervals(scored_record, estimates)
    return add_summary_scores(scored_record, estimates), estimates


def _add_change_intervals(record: Record, estimates: Mapping[str, BootstrapEstimate]) -> Record:
    """Return `record` with the `change_ci` of each unpaired condition of `estimates` whose classes are not clear's."""
    if CLEAR not in estimates:
        return record
    conditions, clear_classes = dict(record.conditions), estimates[CLEAR].shared_classes
    for name, estimate in estimates.items():
        change_ci: Interval | UnsetType | None = UNSET
        if is_unpaired(record, name) and estimate.shared_classes != clear_classes:
            classes = estimate.shared_classes & clear_classes
            adverse, clear = estimate.select_classes(classes), estimates[CLEAR].select_classes(classes)
            if adverse and clear:
                change_ci = compute_unpaired_interval(
                    adverse.value, adverse.compute_interval(), clear.value, clear.compute_interval()
                )
        conditions[name] = replace(conditions[name], change_ci=change_ci)
    return replace(record, conditions=conditions)


def add_summary_scores(record: Record, estimates: Mapping[str, BootstrapEstimate]) -> Record:
    """Return `record` with the mPC and rPC (Michaelis et al., 2019) of `estimates`, which are keyed by condition."""
    mpc = estimate_mpc(estimates, record.scoring_version)
    if record.scoring_version == 1:
        mpc = mpc and _drop_sparse_class_margins(mpc)
        clear_map = record.conditions[CLEAR].map50 if CLEAR in record.conditions else None
        rpc = mpc.value / clear_map if mpc and clear_map else None
    else:
        rpc = compute_rpc(record, get_adverse_conditions(record))
    return replace(record, mpc=mpc and mpc.value, mpc_ci=mpc and mpc.compute_interval(), rpc=rpc)


def estimate_mpc(
    estimates: Mapping[str, BootstrapEstimate], scoring_version: int = SCORING_VERSION
) -> BootstrapEstimate | None:
    """Return the mean of the adverse conditions' `estimates` (mPC), by the rules of `scoring_version`.

    Returns None if no class has objects in every adverse condition that has a score.
    """
    adverse_estimates = [
        estimate for name, estimate in estimates.items() if name != CLEAR and not math.isnan(estimate.value)
    ]
    if not adverse_estimates:
        return None
    return (
        BootstrapEstimate.from_mean(adverse_estimates)
        if scoring_version == 1
        else average_shared_classes(adverse_estimates)
    )


def _drop_sparse_class_margins(estimate: BootstrapEstimate) -> BootstrapEstimate:
    return BootstrapEstimate.from_mean([source.estimate_mean_without_margins() for source in estimate.sources])


def _score_condition(
    result: ConditionResult, matches: ConditionMatches, protocol: ScoringProtocol
) -> tuple[ConditionResult, BootstrapEstimate]:
    """Return `result` with the detection scores of `matches`, and the estimate of its primary metric."""
    variant_aps = {
        name: compute_per_class_ap(variant, protocol.recall_points)
        for name, variant in matches.matches_by_variant.items()
    }

    def get_class_aps(variant: str) -> dict[str, float | None]:
        return dict(zip(matches.classes, map(_convert_nan_to_none, variant_aps[variant].tolist()), strict=True))

    estimate = matches.estimate_map(protocol)
    primary_aps = get_class_aps(matches.primary_variant)
    scored_result = replace(
        result,
        map50=_convert_nan_to_none(estimate.value),
        map50_ci=estimate.compute_interval(),
        groups=int(matches.image_group_indices.max()) + 1,
        ap50=primary_aps,
        classes_averaged=tuple(name for name, ap in primary_aps.items() if ap is not None),
        objects=dict(zip(matches.classes, matches.primary_matches.object_counts.sum_by_class().tolist(), strict=True)),
        sparse_classes=estimate.sparse_classes,
        levels={level: get_class_aps(level) for level in protocol.entry.levels if level in variant_aps},
        **_compute_sub_metric_fields(variant_aps, protocol),
    )
    return scored_result, estimate


def _compute_sub_metric_fields(
    variant_aps: Mapping[str, NDArray[np.float64]], protocol: ScoringProtocol
) -> dict[str, float | None]:
    """Return the value of each sub-metric field. Those of other protocols are None, which clears an earlier score."""
    fields: dict[str, float | None] = {metric.key: None for metric in SUB_METRICS if metric.averaged_variants}
    if len(variant_aps) == 1:  # a custom IoU threshold gives only the primary metric
        return fields
    for metric in protocol.entry.sub_metrics:
        if metric.averaged_variants and variant_aps.keys() >= set(metric.averaged_variants):
            maps = [float(average_over_classes(variant_aps[variant])) for variant in metric.averaged_variants]
            fields[metric.key] = _convert_nan_to_none(float(np.mean(maps)))
    return fields


def _convert_nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
