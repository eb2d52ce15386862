"""Scores relative to the clear condition. Both operands of each are means over the same classes."""

import math
from collections.abc import Collection, Iterable
from statistics import fmean

import numpy as np

from weatherbench.metrics.margins import MAX_SPARSE_OBJECTS
from weatherbench.runs.record import CLEAR, ConditionResult, Interval, Record


def get_shared_classes(results: Iterable[ConditionResult]) -> frozenset[str]:
    """Return the classes that have objects in every scored condition of `results`."""
    class_sets = [frozenset(result.classes_averaged) for result in results if result.classes_averaged]
    return frozenset.intersection(*class_sets) if class_sets else frozenset()


def get_adverse_conditions(record: Record) -> list[str]:
    """Return the names of the scored conditions of `record`, other than clear."""
    return [name for name, result in record.conditions.items() if name != CLEAR and result.map50 is not None]


def get_mpc_classes(record: Record) -> frozenset[str] | None:
    """Return the classes that the mPC of `record` averages, or None if it mixes class sets (scoring version 1)."""
    results = [record.conditions[name] for name in get_adverse_conditions(record)]
    if record.scoring_version == 1 and len({frozenset(result.classes_averaged) for result in results}) > 1:
        return None
    return get_shared_classes(results)


def get_sparse_classes(result: ConditionResult) -> set[str]:
    """Return the sparse classes of `result`. Scoring version 1 lists none, so the object counts are read too."""
    return {name for name, count in result.objects.items() if 0 < count <= MAX_SPARSE_OBJECTS}.union(
        result.sparse_classes
    )


def compute_change(record: Record, condition: str) -> float | None:
    """Return the mAP of `condition` in `record` minus that of clear, over the classes that have objects in both.

    Returns None for clear itself, if either has no score, or if they share no class.
    """
    scores = None if condition == CLEAR else _compute_shared_class_means(record, [condition])
    return None if scores is None else scores[0] - scores[1]


def is_unpaired(record: Record, condition: str) -> bool:
    """Return whether `condition` shows other scenes than the clear condition of `record`, as real weather does."""
    if condition == CLEAR or CLEAR not in record.conditions:
        return False
    result = record.conditions[condition]
    return result.effect is None or bool(result.unpaired)


def compute_change_interval(record: Record, condition: str) -> Interval | None:
    """Return the 95% confidence interval of `compute_change` if `condition` is unpaired in `record`, else None.

    It follows from the intervals of the two scores. If those average different classes, it is the stored `change_ci`.
    """
    if not is_unpaired(record, condition):
        return None
    result, clear = record.conditions[condition], record.conditions[CLEAR]
    if set(result.classes_averaged) != set(clear.classes_averaged):
        return result.change_ci or None
    if result.map50 is None or clear.map50 is None:
        return None
    return compute_unpaired_interval(result.map50, result.map50_ci, clear.map50, clear.map50_ci)


def compute_unpaired_interval(
    score: float, interval: Interval | None, baseline: float, baseline_interval: Interval | None
) -> Interval | None:
    """Return the confidence interval of `score` - `baseline`, which are independent, or None if either has none.

    The margins that move the difference in the same direction add in quadrature, as in Newcombe's interval for two
    proportions. That retains their asymmetry, and the margins of sparse classes.
    """
    if not interval or not baseline_interval:
        return None
    lower_margin = math.hypot(score - interval[0], baseline_interval[1] - baseline)
    upper_margin = math.hypot(interval[1] - score, baseline - baseline_interval[0])
    return score - baseline - lower_margin, score - baseline + upper_margin


def compute_rpc(record: Record, conditions: Collection[str], excluded_classes: Collection[str] = ()) -> float | None:
    """Return the mean mAP of `conditions` divided by that of clear, over the classes that have objects in all of them.

    Returns None if any has no score in `record`, if they share no class outside `excluded_classes`, or if clear has 0.
    """
    scores = _compute_shared_class_means(record, conditions, excluded_classes)
    return scores[0] / scores[1] if scores and scores[1] else None


def compute_class_mean(result: ConditionResult, classes: Collection[str]) -> float:
    """Return the mean AP of `classes` in `result`. Each of them must have objects there."""
    if result.map50 is not None and set(classes) == set(result.classes_averaged):
        return result.map50
    return fmean(result.ap50[name] or 0.0 for name in classes)


def _compute_shared_class_means(
    record: Record, conditions: Collection[str], excluded_classes: Collection[str] = ()
) -> tuple[float, float] | None:
    """Return the mean mAP of `conditions`, and the mAP of clear."""
    if not conditions or CLEAR not in record.conditions:
        return None
    results = [record.conditions[name] for name in (*conditions, CLEAR)]
    classes = get_shared_classes(results).difference(excluded_classes)
    if not classes or any(result.map50 is None for result in results):
        return None
    *adverse, clear = (compute_class_mean(result, classes) for result in results)
    return float(np.mean(adverse)), clear  # as mPC is computed, to the last bit
