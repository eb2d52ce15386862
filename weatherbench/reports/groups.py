"""Partitions runs into groups with comparable scores. Runs are ranked only within a group."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from weatherbench.analysis.comparison import get_data_mismatch_reason, get_incomparability_reason
from weatherbench.analysis.seed_means import average_records, average_scores
from weatherbench.analysis.seed_spread import SeedEstimates
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.matches import Matches
from weatherbench.reports.notes import MPC_EXPANSION
from weatherbench.runs.preprocessor_size import format_preprocessor_size
from weatherbench.runs.record import CLEAR, Interval, Record
from weatherbench.runs.relative_scores import (
    compute_class_mean,
    compute_rpc,
    get_adverse_conditions,
    get_shared_classes,
)
from weatherbench.runs.scores import estimate_mpc
from weatherbench.runs.seeds import group_seeds
from weatherbench.runs.store import PREDICTIONS_DIRECTORY, Run

CONTAMINATION_MARK = "†"
SIZE_SUFFIX_PATTERN = re.compile(r" \(preprocessor at [^()]+\)$")  # matches the end of `ReportEntry.label`


@dataclass(frozen=True)
class ReportEntry:
    """One run, or the seeds of one method, as a row of the tables and a series of the charts."""

    name: str
    record: Record
    get_matches: Callable[[str], Matches] | None = None  # takes a condition; None without predictions
    run: Run | None = None
    get_estimates: Callable[[], dict[str, BootstrapEstimate]] | None = None  # by condition; None without predictions
    seeds: tuple["ReportEntry", ...] = ()  # if set, `record` holds their means, and the three fields above are None

    @classmethod
    def from_seeds(cls, seeds: Sequence["ReportEntry"]) -> "ReportEntry":
        """Return the entry that averages `seeds`, or the only one of them."""
        if len(seeds) == 1:
            return seeds[0]
        record = average_records([seed.record for seed in seeds])
        return cls(record.method.name, record, seeds=tuple(seeds))

    @property
    def runs(self) -> tuple["ReportEntry", ...]:
        """An entry for each run: those of `seeds`, or else this one."""
        return self.seeds or (self,)

    @cached_property
    def estimates(self) -> dict[str, BootstrapEstimate]:
        """The bootstrap estimate of each condition of a single run. It is empty without predictions."""
        return self.get_estimates() if self.get_estimates else {}

    @cached_property
    def overall_estimate(self) -> BootstrapEstimate:
        """The bootstrap estimate of a single run's mPC, or of its mAP if clear is the only condition with a score."""
        # Only a record of scoring version 1 has an mPC where the adverse conditions share no class.
        return estimate_mpc(self.estimates) or estimate_mpc(self.estimates, scoring_version=1) or self.estimates[CLEAR]

    @property
    def is_contaminated(self) -> bool:
        """Whether the weights were trained on test images."""
        return bool(self.record.test_images_trained_on)

    @cached_property
    def mpc(self) -> float | None:
        """The mPC over the classes that every adverse condition has. A stored one may mix class sets."""
        results = [self.record.conditions[name] for name in get_adverse_conditions(self.record)]
        if len({frozenset(result.classes_averaged) for result in results}) <= 1:
            return self.record.mpc
        classes = get_shared_classes(results)
        return fmean(compute_class_mean(result, classes) for result in results) if classes else None

    @property
    def mpc_ci(self) -> Interval | None:
        """The stored confidence interval, or None if the stored mPC differs from `mpc`."""
        if self.mpc is None or self.record.mpc is None or not math.isclose(self.mpc, self.record.mpc):
            return None
        return self.record.mpc_ci

    @cached_property
    def rpc(self) -> float | None:
        """The rPC over the classes that every condition has."""
        if self.seeds:
            return average_scores([seed.rpc for seed in self.seeds])
        return compute_rpc(self.record, get_adverse_conditions(self.record))

    @property
    def total_latency_ms(self) -> float | None:
        """The latency of the preprocessor plus that of the detector, or None unless each of them was timed."""
        method, latency = self.record.method, self.record.latency
        if latency is None:
            return None
        stages = (method.preprocessor, latency.preprocessor_ms), (method.detector, latency.detector_ms)
        latencies_ms = [latency_ms for component, latency_ms in stages if component]
        if not latencies_ms or None in latencies_ms:
            return None
        return sum(filter(None, latencies_ms))

    @property
    def label(self) -> str:
        """The name with its caveats, so that they appear in every table and legend."""
        label = f"{self.name} {CONTAMINATION_MARK}" if self.is_contaminated else self.name
        if self.seeds:
            label += f" ({len(self.seeds)} seeds)"
        size = format_preprocessor_size(self.record)
        return f"{label} (preprocessor at {size})" if size else label


@dataclass
class RunGroup:
    """Runs that were scored on the same data under the same protocol."""

    entries: list[ReportEntry] = field(default_factory=list)
    separation_reason: str | None = None  # why it is not comparable with the first group

    @property
    def conditions(self) -> list[str]:
        """The conditions of all entries, starting with those of the entry that has the most."""
        entries = sorted(self.entries, key=lambda entry: -len(entry.record.conditions))
        return list(dict.fromkeys(name for entry in entries for name in entry.record.conditions))

    @property
    def labels(self) -> list[str]:
        """The label of each entry."""
        return [entry.label for entry in self.entries]

    @property
    def reference_record(self) -> Record:
        """The record that supplies the group's protocol: the first with a detector, if there is one."""
        return next((entry for entry in self.entries if entry.record.method.detector), self.entries[0]).record

    @property
    def metric_name(self) -> str:
        """The name of the protocol's primary metric, such as mAP50."""
        return self.reference_record.protocol.metric

    @property
    def title(self) -> str:
        """The distinct recipe names of the entries."""
        return " and ".join(dict.fromkeys(entry.record.suite.recipe for entry in self.entries))

    @property
    def has_one_condition(self) -> bool:
        """Whether there is only one condition, and so no mean over conditions."""
        return len(self.conditions) == 1

    @property
    def overall_metric_name(self) -> str:
        """The name of the score that `get_overall_score` returns."""
        return self.metric_name if self.has_one_condition else "mPC"

    @property
    def expanded_overall_metric_name(self) -> str:
        """`overall_metric_name`, for its first use on a page."""
        return self.metric_name if self.has_one_condition else f"mPC ({MPC_EXPANSION})"

    def get_mpc(self, entry: ReportEntry) -> float | None:
        """Return the mPC of `entry`, or None if it lacks an adverse condition that another entry has a score for."""
        conditions = {name for member in self.entries for name in get_adverse_conditions(member.record)}
        return entry.mpc if conditions <= entry.record.conditions.keys() else None

    def get_rpc(self, entry: ReportEntry) -> float | None:
        """Return the rPC of `entry`, or None if `get_mpc` returns None."""
        return None if self.get_mpc(entry) is None else entry.rpc

    def get_overall_score(self, entry: ReportEntry) -> tuple[float | None, Interval | None]:
        """Return the mPC of `entry` and its confidence interval, or its mAP if there is only one condition."""
        if self.has_one_condition:
            (result,) = entry.record.conditions.values()
            return result.map50, result.map50_ci
        return self.get_mpc(entry), entry.mpc_ci

    def get_object_counts(self, condition: str) -> dict[str, int]:
        """Return the object count of each class in `condition`. It is empty if no entry has a score there."""
        results = (entry.record.conditions.get(condition) for entry in self.entries)
        return next((result.objects for result in results if result and result.objects), {})


def group_runs(runs: Sequence[Run]) -> list[RunGroup]:
    """Return the groups of `partition_runs` for display: seeds are merged, and names are distinct under each title."""
    groups = partition_runs(runs)
    name_counts = Counter((group.title, entry.record.method.name) for group in groups for entry in group.entries)

    def remove_name_suffix(entry: ReportEntry, title: str) -> ReportEntry:
        name = entry.record.method.name
        return replace(entry, name=name) if name_counts[title, name] == 1 else entry

    return [
        replace(group, entries=merge_seeds([remove_name_suffix(entry, group.title) for entry in group.entries]))
        for group in groups
    ]


def partition_runs(runs: Sequence[Run]) -> list[RunGroup]:
    """Put each of `runs`, under a distinct name, into the first group that it is comparable with, or into a new one."""
    groups: list[RunGroup] = []
    for entry in _build_entries(runs):
        reasons = [_get_separation_reason(entry.record, group) for group in groups]
        if None in reasons:
            groups[reasons.index(None)].entries.append(entry)
        else:
            groups.append(RunGroup([entry], reasons[0] if reasons else None))
    return groups


def merge_seeds(entries: Sequence[ReportEntry]) -> list[ReportEntry]:
    """Return `entries`, which are single runs, with one entry in place of the seeds of each method.

    If that entry's name would be another's too, it takes the name of its first seed.
    """
    groups = group_seeds([entry.record for entry in entries])
    merged = [ReportEntry.from_seeds([entries[index] for index in group]) for group in groups]
    name_counts = Counter(entry.name for entry in merged)
    return [replace(entry, name=entry.runs[0].name) if name_counts[entry.name] > 1 else entry for entry in merged]


def collect_seed_estimates(runs: Sequence[ReportEntry], condition: str | None = None) -> SeedEstimates:
    """Return the estimates of `runs`, the seeds of one method, in `condition`, or by default of the overall score."""
    return SeedEstimates(
        [run.overall_estimate if condition is None else run.estimates[condition] for run in runs],
        [run.record.method for run in runs],
    )


def _get_separation_reason(record: Record, group: RunGroup) -> str | None:
    for member in group.entries:
        shared_conditions = [name for name in member.record.conditions if name in record.conditions]
        if member.record.method.detector and record.method.detector:
            reason = get_incomparability_reason(member.record, record, shared_conditions)
        else:
            reason = get_data_mismatch_reason(member.record, record, shared_conditions)
        if reason:
            return reason
    return None


def _build_entries(runs: Sequence[Run]) -> Iterator[ReportEntry]:
    """Yield an entry for each run. A duplicate method name gets the directory's name, or else the run's position."""
    name_counts = Counter(run.record.method.name for run in runs)
    directory_counts = Counter((run.record.method.name, run.folder.resolve().name) for run in runs)
    for position, run in enumerate(runs, 1):
        name, directory_name = run.record.method.name, run.folder.resolve().name
        if directory_counts[name, directory_name] > 1:
            name += f" (run {position})"
        elif name_counts[name] > 1:
            name += f" ({directory_name})"
        if (run.folder / PREDICTIONS_DIRECTORY).is_dir():
            yield ReportEntry(name, run.record, run.matches, run, run.compute_estimates)
        else:
            yield ReportEntry(name, run.record, run=run)
