"""A finished run's lost AP by error type and its confusion matrices, from its saved predictions."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from weatherbench.analysis.breakdowns import DEFAULT_RECALL_SCORE
from weatherbench.errors import UserError
from weatherbench.metrics.error_types import assign_error_types, compute_confusion_matrix, compute_lost_ap
from weatherbench.runs.store import PREDICTIONS_DIRECTORY, Run, open_run
from weatherbench.utils.executors import map_in_threads


@dataclass(frozen=True)
class ConditionErrors:
    """The errors of one run in one condition.

    Attributes:
        lost_ap: What fixing each error type alone would add to the primary metric, as a fraction of 1. The keys are
            missed, wrong_class, localization, class_and_localization, duplicate and background. It is empty if the
            condition has no objects.
        missed_objects: The number of objects that no detection of any score finds, mislabels or poorly localizes.
        classes: The class names, in the order of `confusion`.
        confusion: Counts by ground-truth class (rows) and predicted class (columns). An additional last column holds
            the undetected objects, and an additional last row the other false positives.
    """

    lost_ap: dict[str, float]
    missed_objects: int
    classes: list[str]
    confusion: NDArray[np.int64]


def compute_errors(run: Run | str | Path, min_score: float = DEFAULT_RECALL_SCORE) -> dict[str, ConditionErrors]:
    """Return the AP that a finished run loses to each of TIDE's error types, and its confusion matrix, by condition.

    Args:
        run: The run, or its directory. Its own protocol matches the detections.
        min_score: The minimum score of the detections in the confusion matrix. The lost AP uses all detections.

    Raises:
        UserError: If the run has no saved predictions.
    """
    run = open_run(run)
    if not math.isfinite(min_score):
        raise UserError(f"The score threshold of the confusion matrix must be a finite number, got {min_score}.")
    if not (run.folder / PREDICTIONS_DIRECTORY).is_dir():
        raise UserError(f"{run.folder} has no saved predictions, from which errors are computed.")
    ground_truths = run.truths

    def analyze_condition(condition: str) -> ConditionErrors:
        ground_truth, matches = ground_truths[condition], run.matches(condition)
        errors = assign_error_types(ground_truth, matches)
        return ConditionErrors(
            compute_lost_ap(ground_truth, errors, run.record.protocol.recall_points),
            int(errors.is_missed.sum()),
            ground_truth.classes,
            compute_confusion_matrix(ground_truth, matches, min_score),
        )

    return dict(zip(run.record.conditions, map_in_threads(analyze_condition, run.record.conditions), strict=True))
