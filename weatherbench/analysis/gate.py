"""Pass or fail, for continuous integration: a run against thresholds, and against a baseline run."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from weatherbench.analysis.comparison import (
    PairedDifference,
    format_names,
    get_data_mismatch_reason,
    get_incomparability_reason,
    has_same_rules,
)
from weatherbench.errors import UserError, get_by_name
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.protocols import find_protocol
from weatherbench.runs.record import CLEAR, Record, SuiteInfo, build_unscored_conditions
from weatherbench.runs.relative_scores import compute_class_mean, compute_rpc, get_sparse_classes
from weatherbench.runs.scores import estimate_mpc
from weatherbench.runs.store import Run, open_run
from weatherbench.suites.plan import SuitePlan
from weatherbench.utils.formatting import format_interval, format_percent

Thresholds = Mapping[str | None, float]
TOLERANCE = 1e-12  # a smaller difference in mAP is rounding
NEGLIGIBLE_CLASS_DECREASE = 0.01  # in the AP of one sparse class


class Gate:
    """Checks a run against minimum scores, as fractions of 1, and against a baseline run.

    Args:
        min_map50: The minimum primary metric of all conditions, or by condition. The key None applies to the rest.
        min_rpc: The minimum rPC of the run, or by condition (its score divided by clear's). The key None is the
            run's.
        baseline: A run, or its directory. A score significantly below the baseline's fails.
    """

    def __init__(
        self,
        min_map50: float | Thresholds | None = None,
        min_rpc: float | Thresholds | None = None,
        baseline: Run | str | Path | None = None,
    ) -> None:
        self.min_map50 = _normalize_thresholds(min_map50, "min_map50")
        self.min_rpc = _normalize_thresholds(min_rpc, "min_rpc")
        self.baseline = None if baseline is None else open_run(baseline)
        self._baseline_estimates = self.baseline.compute_estimates() if self.baseline else {}

    def check_plan(self, plan: SuitePlan, protocol: str | None = None, out: str | Path | None = None) -> None:
        """Raise a `UserError`, before any inference, if the gate could not be decided on an evaluation.

        Args:
            plan: The plan of the suite to evaluate.
            protocol: The name of the scoring protocol. By default, that of `plan`.
            out: The evaluation's output directory, which must not contain the baseline.
        """
        self._check_conditions(list(plan.conditions), plan.empty_conditions)
        if not self.baseline:
            return
        record = self.baseline.record
        baseline_directory = self.baseline.folder.resolve()
        if out and Path(out).resolve() in (baseline_directory, baseline_directory.parent):
            _reject_baseline("this --out could replace it, and a failed run would then judge the next. Choose another")
        if not has_same_rules(record.protocol, find_protocol(protocol or plan.protocol)):
            _reject_baseline(f"its protocol is {record.protocol.name} ({record.protocol.metric})")
        planned_record = replace(record, suite=SuiteInfo.from_plan(plan), conditions=build_unscored_conditions(plan))
        _reject_baseline(get_data_mismatch_reason(record, planned_record, list(plan.conditions)))
        self._check_baseline_power(plan.conditions)

    def failures(self, run: Run | str | Path) -> list[str]:
        """Return one message for each check that `run` fails. Empty only if every check was made and held.

        Raises:
            UserError: If a check cannot be made on `run`.
        """
        run = open_run(run)
        self._check_conditions(list(run.record.conditions), run.record.suite.empty_conditions)
        failures = list(self._find_threshold_failures(run.record))
        if self.baseline:
            conditions = list(run.record.conditions)
            _reject_baseline(get_incomparability_reason(self.baseline.record, run.record, conditions))
            self._check_baseline_power(conditions)
            estimates = run.compute_estimates()
            differences = self._compare_with_baseline(estimates)
            failures += filter(
                None, (_describe_regression(name, difference) for name, difference in differences.items())
            )
            if not failures:
                self._check_regressions_are_testable(differences)
                failures = self._find_sparse_class_failures(self.baseline.record, estimates)
        return failures

    def _check_conditions(self, conditions: list[str], empty_conditions: Collection[str]) -> None:
        threshold_conditions = [name for name in (*self.min_map50, *self.min_rpc) if name is not None]
        checks_all = self.baseline is not None or None in self.min_map50 or None in self.min_rpc
        if unchecked := [name for name in empty_conditions if checks_all or name in threshold_conditions]:
            raise UserError(
                f"The gate cannot check {', '.join(unchecked)}: there are no images. "
                "Supply them, or list the other conditions with --conditions."
            )
        for name in threshold_conditions:
            get_by_name("condition in a threshold:", name, dict.fromkeys(conditions))
        if self.min_rpc and (CLEAR not in conditions or len(conditions) < 2):
            raise UserError("rPC needs the condition clear, and one other.")
        if self.baseline and (
            missing_conditions := [name for name in conditions if name not in self.baseline.record.conditions]
        ):
            _reject_baseline(f"it lacks {', '.join(missing_conditions)}. Choose its conditions with --conditions")

    def _check_baseline_power(self, conditions: Collection[str]) -> None:
        """Refuse a baseline that has too few objects to detect a regression in one of `conditions`.

        A condition that has its own threshold is exempt, and so is one whose baseline is 0, which cannot regress.
        """
        estimates = {name: self._baseline_estimates[name] for name in conditions}
        if unlabeled := [name for name, estimate in estimates.items() if math.isnan(estimate.value)]:
            _reject_baseline(f"{', '.join(unlabeled)} has no objects. List the other conditions with --conditions")
        underpowered = {name: estimate for name, estimate in estimates.items() if not _can_detect_regression(estimate)}
        if len(underpowered) == len(estimates):
            _reject_baseline("even a score of 0 would not be significantly under it. Use more images, or --min-map50")
        if unchecked := [
            name
            for name, estimate in underpowered.items()
            if estimate.value > 0 and estimate.drop_sparse_classes() is None and name not in self.min_map50
        ]:
            _reject_baseline(
                f"in {', '.join(unchecked)}, even a score of 0 would not be significantly under it. "
                f"Use more images, or give each a threshold, as in --min-map50 {unchecked[0]}=5%"
            )

    def _check_regressions_are_testable(self, differences: Mapping[str, PairedDifference]) -> None:
        """Refuse to pass a condition that scores under the baseline, if the baseline is too small to test that."""
        for name, estimate in self._baseline_estimates.items():
            if name not in differences or name in self.min_map50:
                continue
            difference = differences[name]
            decrease = -min(difference.difference, (difference.common or difference).difference)
            if decrease > TOLERANCE and (
                estimate.drop_sparse_classes() is None or not _can_detect_regression(estimate)
            ):
                _reject_baseline(
                    f"{name} fell by {100 * decrease:.3g} points from {format_percent(difference.a)}, and there are "
                    f"too few objects to test that. Use more images, or a threshold, as in --min-map50 {name}=5%"
                )

    def _find_threshold_failures(self, record: Record) -> Iterator[str]:
        """Yield a failure for each threshold that `record` misses, over all classes or without the sparse ones."""
        for name, result in record.conditions.items():
            if (minimum := self.min_map50.get(name, self.min_map50.get(None))) is not None:
                sparse_classes = get_sparse_classes(result)
                common_classes = set(result.classes_averaged) - sparse_classes
                common_score = compute_class_mean(result, common_classes) if common_classes else None
                label = f"{name}: {record.protocol.metric}"
                yield from _check_threshold(label, minimum, result.map50, common_score, sparse_classes)
        for key, minimum in self.min_rpc.items():
            names = [name for name in record.conditions if name != CLEAR] if key is None else [key]
            sparse_classes = set().union(*(get_sparse_classes(record.conditions[name]) for name in (*names, CLEAR)))
            rpc, common_rpc = compute_rpc(record, names), compute_rpc(record, names, sparse_classes)
            yield from _check_threshold(f"{key}: rPC" if key else "rPC", minimum, rpc, common_rpc, sparse_classes)

    def _find_sparse_class_failures(self, baseline: Record, estimates: Mapping[str, BootstrapEstimate]) -> list[str]:
        """Return the significant regressions of single sparse classes. Refuse to pass those that cannot be tested.

        A sparse class widens the interval of its condition, and the test of the common classes omits it, so neither
        test detects its regression. A decrease of at most one object's fraction of the class, or of at most
        `NEGLIGIBLE_CLASS_DECREASE`, is tolerated. A condition that has its own threshold is exempt.
        """
        failures, untestable_regressions = [], []
        for name, estimate in estimates.items():
            if name in self.min_map50:
                continue
            for class_name in estimate.sparse_classes:
                baseline_ap = self._baseline_estimates[name].select_classes([class_name])
                ap = estimate.select_classes([class_name])
                assert baseline_ap and ap
                object_count = baseline.conditions[name].objects[class_name]
                if baseline_ap.value - ap.value <= max(1 / object_count, NEGLIGIBLE_CLASS_DECREASE) + TOLERANCE:
                    continue
                if failure := _describe_regression(
                    f"{name}, {class_name}", PairedDifference.from_estimates(baseline_ap, ap)
                ):
                    failures.append(failure)
                else:
                    untestable_regressions.append(
                        f"in {name}, the AP of {class_name} fell from {format_percent(baseline_ap.value)} to "
                        f"{format_percent(ap.value)}, and the class has too few objects or groups to test that. "
                        f"Use more images, or a threshold, as in --min-map50 {name}=5%"
                    )
        if untestable_regressions and not failures:
            _reject_baseline(untestable_regressions[0])
        return failures

    def _compare_with_baseline(self, estimates: Mapping[str, BootstrapEstimate]) -> dict[str, PairedDifference]:
        baseline_estimates = {name: self._baseline_estimates[name] for name in estimates}
        differences = {
            name: PairedDifference.from_estimates(baseline_estimates[name], estimates[name]) for name in estimates
        }
        if (
            len(estimates.keys() - {CLEAR}) > 1
            and (baseline_mpc := estimate_mpc(baseline_estimates))
            and (mpc := estimate_mpc(estimates))
        ):
            differences["mPC"] = PairedDifference.from_estimates(baseline_mpc, mpc)
        return differences


def _normalize_thresholds(thresholds: float | Thresholds | None, parameter_name: str) -> dict[str | None, float]:
    """Validate `thresholds` and return them by condition. A single number gets the key None."""
    if thresholds is None:
        return {}
    if not isinstance(thresholds, Mapping):
        thresholds = {None: thresholds}
    for value in thresholds.values():
        if not 0 <= value <= 1:
            raise UserError(f"{parameter_name} must be from 0 to 1 (0% to 100% on the command line), not {value:g}.")
    return dict(thresholds)


def _check_threshold(
    label: str, minimum: float, score: float | None, common_score: float | None, sparse_classes: Collection[str]
) -> Iterator[str]:
    """Yield a failure if `score` is missing or under `minimum`, or if `common_score` is under it."""
    if score is None or math.isnan(score):
        yield f"{label} has no value, and must be at least {100 * minimum:g}%."
    elif score < minimum:
        yield f"{label} is {100 * score:.6g}%, under {100 * minimum:g}%."
    elif common_score is not None and common_score < minimum:
        yield (
            f"{label} is {100 * common_score:.6g}%, under {100 * minimum:g}%, "
            f"without the classes that have too few objects ({format_names(sparse_classes)})."
        )


def _can_detect_regression(baseline: BootstrapEstimate) -> bool:
    """Return whether a score of 0 would be significantly under `baseline`."""
    return _describe_regression("", PairedDifference.from_estimates(baseline, baseline.make_zero())) is not None


def _describe_regression(name: str, difference: PairedDifference) -> str | None:
    """Return the failure message if the score fell significantly, over all classes or over the common ones."""
    if difference.significant and difference.difference < 0:
        change = f"{format_percent(difference.difference, '+')}, from {format_interval(difference.interval, '+')}"
        scores = f"{format_percent(difference.b)} is significantly under the baseline's {format_percent(difference.a)}"
        return f"{name}: {scores} ({change})."
    return _describe_regression(f"{name}, common classes", difference.common) if difference.common else None


def _reject_baseline(reason: str | None) -> None:
    if reason:
        raise UserError(f"The baseline cannot judge this run: {reason}.")
