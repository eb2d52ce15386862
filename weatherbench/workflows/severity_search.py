"""The evaluations of one method during a sweep."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from weatherbench.analysis.sweeps.result import BreakingPoint, SeverityBound, SeverityMeasurement
from weatherbench.analysis.sweeps.scale import SeverityScale
from weatherbench.analysis.sweeps.search import RetainedFraction, find_crossings, select_next_position
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import InferenceEngine, SampleResult
from weatherbench.evaluation.evaluator import run_inference
from weatherbench.evaluation.latency import measure_latency
from weatherbench.evaluation.store import save_run
from weatherbench.methods.method import Method
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.runs.record import CLEAR
from weatherbench.runs.store import Run
from weatherbench.suites.recipe import ConditionRecipe
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.formatting import format_percent
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import slugify
from weatherbench.utils.progress import logger
from weatherbench.weather.effects import find_effect

MAX_PREFIX_LENGTH = 40  # of the effect's slug in a condition's name


@dataclass
class SeveritySearch:
    """Searches for the severity at which `method` falls below a fraction of its clear score.

    A position is a point on `scale`, from 0 (mildest) to 1 (severest). The position None is the clear image.
    """

    suite: SyntheticSuite
    effect_spec: str
    scale: SeverityScale
    method: Method
    protocol: ScoringProtocol
    batch_size: int | None
    workers: int | None

    def __post_init__(self) -> None:
        self._condition_prefix = slugify(find_effect(self.effect_spec).name)[-MAX_PREFIX_LENGTH:]
        self._results_by_condition: dict[str, list[SampleResult]] = {}

    def build_suite(self, positions: Iterable[float | None]) -> SyntheticSuite:
        """Return a suite with a condition for each of `positions`, rendered on the clear images."""
        conditions = {}
        for position in positions:
            if position is None:
                conditions[CLEAR] = ConditionRecipe()
            else:
                recipe = ConditionRecipe(self.effect_spec, self.scale.get_severity(position))
                conditions[self._get_condition_name(position)] = recipe
        suite = self.suite.with_conditions(conditions, self.suite.plan.conditions[CLEAR].frames)
        suite.plan = replace(suite.plan, partial=(*self.suite.plan.image_subset_notes, "severities that a sweep chose"))
        return suite

    def measure_score(self, position: float | None) -> BootstrapEstimate:
        """Evaluate the method at `position`, and return its primary metric. Nothing is written."""
        suite, condition = self.build_suite([position]), self._get_condition_name(position)
        accumulator = ResultAccumulator(suite, self.method)
        engine = InferenceEngine(
            accumulator.method, accumulator.class_indices, suite.plan.quality_size, False, self.batch_size
        )
        self._results_by_condition[condition] = list(run_inference(suite, engine, self.workers))
        accumulator.add_results(self._results_by_condition[condition])
        estimate = accumulator.estimate_map(condition, self.protocol)
        logger.info(
            "%s, %s: %s %s", self.method.info.name, condition, self.protocol.metric, format_percent(estimate.value)
        )
        return estimate

    def find_breaking_point(
        self, clear_score: BootstrapEstimate, keep: float, max_evaluations: int, run_directory: Path
    ) -> tuple[Run, BreakingPoint]:
        """Search for the severity at which the score falls below the fraction `keep` of `clear_score`.

        `max_evaluations` includes the clear evaluation. The measurements are saved as a run in `run_directory`.
        """
        scores: dict[float, BootstrapEstimate] = {}
        curve = {0.0: RetainedFraction(1, 1, 1)} if self._get_condition_name(0) == CLEAR else {}
        while (next_position := select_next_position(curve, keep)) is not None and 1 + len(scores) < max_evaluations:
            scores[next_position] = self.measure_score(next_position)
            ratio = scores[next_position] / clear_score
            low, high = ratio.compute_interval(highest=math.inf) or (ratio.value, ratio.value)
            curve[next_position] = RetainedFraction(ratio.value, low, high)
        run = self._save_run([None, *sorted(scores)], run_directory)

        severity, mild_bound, severe_bound = (
            self._to_bound(crossing.position) for crossing in find_crossings(curve, keep)
        )
        has_interval = clear_score.compute_interval() is not None
        # A break needs an interval that ends inside the range; any other outcome, one that lies wholly outside it.
        is_supported = mild_bound == severe_bound if isinstance(severity, str) else severe_bound != "severer"
        return run, BreakingPoint(
            method=self.method.info.name,
            run=run.folder.name,
            clear_map50=clear_score.value,
            outcome=_get_outcome(severity),
            severity=None if isinstance(severity, str) else severity,
            interval=(mild_bound, severe_bound) if has_interval else None,
            settled=next_position is None,
            measured=self._build_measurements(scores, curve, has_interval),
            objects=run.record.conditions[CLEAR].objects,
            inconclusive=not has_interval or (bool(clear_score.sparse_classes) and not is_supported),
        )

    def _get_condition_name(self, position: float | None) -> str:
        severity = 0 if position is None else self.scale.get_severity(position)
        return f"{self._condition_prefix}-{severity:.6g}" if severity else CLEAR

    def _to_bound(self, position: float) -> SeverityBound:
        if math.isfinite(position):
            return self.scale.get_severity(position)
        return "severer" if position > 0 else "milder"

    def _build_measurements(
        self, scores: Mapping[float, BootstrapEstimate], curve: Mapping[float, RetainedFraction], has_interval: bool
    ) -> list[SeverityMeasurement]:
        measurements = []
        for position in sorted(scores):
            fraction, low, high = curve[position]
            interval = (low, high) if has_interval else None
            severity = self.scale.get_severity(position)
            measurements.append(SeverityMeasurement(severity, scores[position].value, fraction, interval))
        return measurements

    def _save_run(self, positions: list[float | None], run_directory: Path) -> Run:
        suite = self.build_suite(positions)
        accumulator = ResultAccumulator(suite, self.method)
        for results in self._results_by_condition.values():
            accumulator.add_results(results)
        with lock_directory(run_directory):
            return save_run(run_directory, accumulator, self.protocol, measure_latency(self.method, next(iter(suite))))


def _get_outcome(severity: SeverityBound) -> Literal["breaks", "holds", "broken throughout"]:
    if severity == "severer":
        return "holds"
    return "broken throughout" if severity == "milder" else "breaks"
