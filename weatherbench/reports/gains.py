"""Each preprocessor's gain over the same detector alone, and its verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from weatherbench.analysis.comparison import PairedDifference
from weatherbench.analysis.multiple_comparisons import find_discoveries
from weatherbench.analysis.seed_spread import SeedEstimates
from weatherbench.reports.groups import ReportEntry, RunGroup, collect_seed_estimates
from weatherbench.structures.method_info import is_matching_baseline
from weatherbench.utils.executors import map_in_threads

type EstimatePair = tuple[SeedEstimates, SeedEstimates]


class Verdict(StrEnum):
    """Whether a preprocessor helps. The opening sentences, the gain table and the boards all state this one."""

    HELPS = "helps"
    HURTS = "hurts"
    MAY_HELP = "may help"  # significant only without the correction for multiple comparisons
    MAY_HURT = "may hurt"
    NOT_SIGNIFICANT = "not significant"
    INCONCLUSIVE = "no verdict"
    CONTAMINATED = "trained on test images"


@dataclass(frozen=True)
class Gain:
    """The score of `entry` minus that of its detector alone, which `baseline` shows."""

    entry: ReportEntry
    baseline: ReportEntry
    baseline_runs: tuple[ReportEntry, ...]  # those runs of `baseline` whose detector `entry` uses
    verdict: Verdict = Verdict.CONTAMINATED  # `compute_gains` sets both verdicts of an uncontaminated gain
    common_verdict: Verdict | None = None  # without the sparse classes, if there are both sparse and common ones

    @property
    def is_contaminated(self) -> bool:
        """Whether `entry` or `baseline` was trained on test images."""
        return self.entry.is_contaminated or self.baseline.is_contaminated

    @cached_property
    def difference(self) -> PairedDifference:
        """The gain in the overall score."""
        return self._compute_difference(None)

    @cached_property
    def conditions(self) -> dict[str, PairedDifference]:
        """The gain in each condition that has a score in both."""
        baseline_estimates = self.baseline_runs[0].estimates
        return {
            name: self._compute_difference(name)
            for name in self.entry.record.conditions
            if name in baseline_estimates and not math.isnan(baseline_estimates[name].value)
        }

    def collect_estimates(self, condition: str | None = None) -> EstimatePair:
        """Return the estimates of the baseline and of `entry` in `condition`, or by default of the overall score."""
        return collect_seed_estimates(self.baseline_runs, condition), collect_seed_estimates(self.entry.runs, condition)

    def _compute_difference(self, condition: str | None) -> PairedDifference:
        return PairedDifference.from_seeds(*self.collect_estimates(condition))


def compute_gains(group: RunGroup) -> list[Gain]:
    """Return the gain of each entry of `group` that has a preprocessor, if its detector is in the group alone too.

    Both need predictions and an overall score.
    """
    entries = [
        entry
        for entry in group.entries
        if group.get_overall_score(entry)[0] is not None and all(run.get_estimates for run in entry.runs)
    ]
    gains = list(filter(None, (_find_gain(entry, entries) for entry in entries if entry.record.method.preprocessor)))
    runs = {id(run): run for gain in gains for run in (*gain.entry.runs, *gain.baseline_runs)}
    list(map_in_threads(lambda run: run.estimates, runs.values()))  # each run caches its own

    pairs = {index: gain.collect_estimates() for index, gain in enumerate(gains) if not gain.is_contaminated}
    common_pairs = {index: (a.common, b.common) for index, (a, b) in pairs.items() if a.common and b.common}
    verdicts = _compute_verdicts(pairs, len(pairs))
    common_verdicts = _compute_verdicts(common_pairs, len(pairs) + len(common_pairs))  # a second test of each gain
    return [
        replace(gain, verdict=verdicts.get(index, gain.verdict), common_verdict=common_verdicts.get(index))
        for index, gain in enumerate(gains)
    ]


def _compute_verdicts(pairs: Mapping[int, EstimatePair], comparison_count: int) -> dict[int, Verdict]:
    discoveries, verdicts = find_discoveries(list(pairs.values()), comparison_count), {}
    for position, (key, pair) in enumerate(pairs.items()):
        difference = PairedDifference.from_seeds(*pair)
        if position in discoveries:
            verdicts[key] = Verdict.HELPS if difference.difference > 0 else Verdict.HURTS
        elif difference.significant:
            verdicts[key] = Verdict.MAY_HELP if difference.difference > 0 else Verdict.MAY_HURT
        else:
            verdicts[key] = Verdict.INCONCLUSIVE if difference.is_inconclusive else Verdict.NOT_SIGNIFICANT
    return verdicts


def _find_gain(entry: ReportEntry, candidates: list[ReportEntry]) -> Gain | None:
    """Return the gain of `entry` over the first of `candidates` that has the detector of each of its seeds."""
    for candidate in candidates:
        indices = [
            index
            for run in entry.runs
            for index, baseline_run in enumerate(candidate.runs)
            if is_matching_baseline(baseline_run.record.method, run.record.method)
        ]
        if len(indices) == len(entry.runs):
            return Gain(entry, candidate, tuple(candidate.runs[index] for index in dict.fromkeys(indices)))
    return None
