"""The paired difference between two methods, each one run or several seeds."""

import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from weatherbench.analysis.seed_spread import SeedEstimates, compute_difference_margin, widen_interval
from weatherbench.errors import UserError
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.runs.preprocessor_size import get_legacy_preprocessor_size
from weatherbench.runs.record import Interval, Record
from weatherbench.runs.scores import estimate_mpc
from weatherbench.runs.seeds import get_method_name, get_seed_mismatch_reason, group_seeds
from weatherbench.runs.store import Run, open_runs
from weatherbench.structures.method_info import describe_preprocessor_size
from weatherbench.suites.canary import is_canary_close
from weatherbench.utils.executors import map_in_threads

MAX_LISTED_NAMES = 12


class PairedDifference(Struct, frozen=True):
    """The scores `a` and `b` of two methods on the same images, and the confidence interval of their difference.

    The score of a method with several seeds is their mean.
    """

    a: float
    b: float
    difference: float  # b − a
    interval: Interval | None
    significant: bool  # the interval excludes 0
    sparse_classes: tuple[str, ...] = ()  # those that widen the interval
    common: "PairedDifference | None" = None  # over only the other classes, where there are both kinds
    a_std: float | None = None  # the sample standard deviation between seeds; None for one run
    b_std: float | None = None

    @classmethod
    def from_estimates(cls, a: BootstrapEstimate, b: BootstrapEstimate) -> "PairedDifference":
        """Compute `b` minus `a`, one run each. Both must be resampled from the same groups."""
        return cls.from_seeds(SeedEstimates([a]), SeedEstimates([b]))

    @classmethod
    def from_seeds(cls, a: SeedEstimates, b: SeedEstimates) -> "PairedDifference":
        """Compute the mean of `b` minus that of `a`. The interval counts both the images and the seeds."""
        difference = b.mean - a.mean
        if interval := difference.compute_interval(lowest=-1):
            interval = widen_interval(difference.value, interval, compute_difference_margin(a, b), lowest=-1)
        return cls(
            a.mean.value,
            b.mean.value,
            difference.value,
            interval,
            significant=interval is not None and not interval[0] <= 0 <= interval[1],
            sparse_classes=difference.sparse_classes,
            common=cls.from_seeds(a.common, b.common) if a.common and b.common else None,
            a_std=a.std,
            b_std=b.std,
        )

    @property
    def is_inconclusive(self) -> bool:
        """Whether there are too few objects or groups for a verdict. That is not evidence of a tie."""
        return not self.significant and (self.interval is None or bool(self.sparse_classes))


class Comparison(Struct, frozen=True):
    """The paired differences between the methods `a` and `b`."""

    a: str
    b: str
    protocol: str
    metric: str
    conditions: dict[str, PairedDifference]
    mpc: PairedDifference | None  # over the conditions that both runs have
    groups: dict[str, int]
    objects: dict[str, dict[str, int]] = {}  # by condition, and then by class
    mpc_classes: tuple[str, ...] = ()  # those that have objects in every condition of `mpc`
    notes: tuple[str, ...] = ()  # the seed counts, and the size of each preprocessor that downscales
    seed_counts: tuple[int, int] = (1, 1)  # of `a` and `b`


def compare(
    a: Iterable[Run | str | Path] | Run | str | Path, b: Iterable[Run | str | Path] | Run | str | Path
) -> Comparison:
    """Return the score of `b` minus that of `a` in each shared condition, with paired bootstrap intervals.

    For several seeds of a method, the score is their mean, and the intervals count their spread.

    Args:
        a: The reference: a run or its directory, or the seeds of one method, as a list or a directory of runs.
        b: The run or the seeds to compare with it.

    Raises:
        UserError: If the runs differ in their protocol, images or labels, or a side holds more than one method.
    """
    runs_a, runs_b = _open_seeds(a), _open_seeds(b)
    record_a, record_b = runs_a[0].record, runs_b[0].record
    conditions = [name for name in record_a.conditions if name in record_b.conditions]
    runs = [*runs_a, *runs_b]
    for run in runs[1:]:
        if reason := get_incomparability_reason(record_a, run.record, conditions):
            raise UserError(f"Cannot compare {runs_a[0].folder} with {run.folder}: {reason}.")
    estimates = list(map_in_threads(lambda run: run.compute_estimates(conditions), runs))
    mpcs = list(filter(None, map(estimate_mpc, estimates)))
    methods, split_index = [run.record.method for run in runs], len(runs_a)

    def subtract_sides(scores: Sequence[BootstrapEstimate]) -> PairedDifference:
        return PairedDifference.from_seeds(
            SeedEstimates(scores[:split_index], methods[:split_index]),
            SeedEstimates(scores[split_index:], methods[split_index:]),
        )

    notes = [_describe_seed_counts(len(runs_a), len(runs_b)), *map(describe_downscaling, (record_a, record_b))]
    return Comparison(
        a=get_method_name([run.record for run in runs_a]),
        b=get_method_name([run.record for run in runs_b]),
        protocol=record_a.protocol.name,
        metric=record_a.protocol.metric,
        conditions={
            name: subtract_sides([run_estimates[name] for run_estimates in estimates])
            for name in conditions
            if not math.isnan(estimates[0][name].value)
        },
        mpc=subtract_sides(mpcs) if len(mpcs) == len(runs) else None,
        groups={name: record_a.conditions[name].groups or 0 for name in conditions},
        objects={name: record_a.conditions[name].objects for name in conditions},
        mpc_classes=tuple(sorted(mpcs[0].shared_classes)) if mpcs else (),
        notes=tuple(dict.fromkeys(filter(None, notes))),
        seed_counts=(len(runs_a), len(runs_b)),
    )


def split_into_two_methods(paths: Iterable[Path]) -> tuple[list[Run], list[Run]]:
    """Return the seeds of each of the two methods among the runs in `paths`, starting with the first run's."""
    methods = _open_methods(paths)
    if len(methods) != 2:
        listing = ", ".join(str(runs[0].folder) for runs in methods)
        raise UserError(
            f"Expected the runs of two methods, got {len(methods)}: {listing}. "
            "Runs are one method if they differ only in the training seed."
        )
    return methods[0], methods[1]


def _open_methods(runs: Iterable[Run | str | Path] | Run | str | Path) -> list[list[Run]]:
    opened_runs = open_runs(runs)
    return [[opened_runs[index] for index in group] for group in group_seeds([run.record for run in opened_runs])]


def _open_seeds(runs: Iterable[Run | str | Path] | Run | str | Path) -> list[Run]:
    seeds, *other_methods = _open_methods(runs)
    if other_methods:
        first, other = seeds[0], other_methods[0][0]
        reason = get_seed_mismatch_reason(first.record, other.record)
        raise UserError(f"{first.folder} and {other.folder} are not seeds of one method: {reason}.")
    return seeds


def _describe_seed_counts(count_a: int, count_b: int) -> str | None:
    if count_a == count_b == 1:
        return None
    side_a, side_b = ("one run" if count == 1 else f"the mean ± std of {count} seeds" for count in (count_a, count_b))
    return f"A is {side_a}, and B is {side_b}. The confidence intervals count the spread between seeds."


def describe_downscaling(record: Record) -> str | None:
    """Return the sentence that states the size to which `record`'s preprocessor reduces images, if it does."""
    if (preprocessor := record.method.preprocessor) and (long_edge := get_legacy_preprocessor_size(record)):
        return f"{preprocessor.name} works at {long_edge} pixels, so the detector gets its output enlarged."
    return describe_preprocessor_size(record.method)


def has_same_rules(left: ScoringProtocol, right: ScoringProtocol) -> bool:
    """Return whether `left` equals `right` apart from `max_detections_per_class`, which follows from the labels."""
    return replace(left, max_detections_per_class=None) == replace(right, max_detections_per_class=None)


def get_incomparability_reason(a: Record, b: Record, conditions: list[str]) -> str | None:
    """Return the reason that the scores of `a` and `b` in `conditions` are not comparable, or None if they are."""
    if conditions and a.protocol != b.protocol:
        protocols = " and ".join(f"{record.protocol.name} {record.protocol.metric}" for record in (a, b))
        return f"their protocols differ ({protocols}); score one again with `score RUN --protocol NAME --out DIR`"
    for name in conditions:
        result_a, result_b = a.conditions[name], b.conditions[name]
        if result_a.groups is None or result_b.groups is None:
            return "one of them has no detector"
        if result_a.images == result_b.images and set(result_a.classes_averaged) != set(result_b.classes_averaged):
            return describe_class_difference(result_a.classes_averaged, result_b.classes_averaged, ("one", "the other"))
    return get_data_mismatch_reason(a, b, conditions)


def describe_class_difference(left: Collection[str], right: Collection[str], subjects: tuple[str, str]) -> str:
    """Return a clause that names the classes in only `left` or only `right`. `subjects` name the two collections."""
    left_subject, right_subject = subjects
    clauses = []
    if left_only := set(left) - set(right):
        clauses.append(f"{left_subject} averages {format_names(left_only)}, and {right_subject} does not")
    if right_only := set(right) - set(left):
        clauses.append(f"{right_subject} averages {format_names(right_only)}, and {left_subject} does not")
    return "; ".join(clauses)


def format_names(names: Collection[str]) -> str:
    """Return `names` sorted and joined by commas. Those past `MAX_LISTED_NAMES` are only counted."""
    text = ", ".join(sorted(names)[:MAX_LISTED_NAMES])
    return text if len(names) <= MAX_LISTED_NAMES else f"{text} and {len(names) - MAX_LISTED_NAMES:,} more"


def get_data_mismatch_reason(a: Record, b: Record, conditions: list[str]) -> str | None:
    """Return how the pixels or labels of `a` and `b` differ in `conditions`, or None if they are the same."""
    if not conditions:
        return "they share no condition"
    for name in conditions:
        result_a, result_b = a.conditions[name], b.conditions[name]
        if result_a.images != result_b.images:
            return f"{name} has {result_a.images:,} images in one and {result_b.images:,} in the other"
        if result_a.fingerprint != result_b.fingerprint:
            settings = ("recipe", "version", "seed", "image_format", "depth")
            differing_settings = [key for key in settings if getattr(a.suite, key) != getattr(b.suite, key)]
            if (
                not differing_settings
                and result_a.objects == result_b.objects
                and list(result_a.objects) != list(result_b.objects)
            ):
                return (
                    "they list the same classes in different orders, so their fingerprints cannot show that the images "
                    "are the same; evaluate both with one order of `classes` in the recipe"
                )
            return f"{name} differs in its {', '.join(differing_settings) or 'source files, labels, classes or effect'}"
        if not is_canary_close(result_a.canary, result_b.canary):
            return f"{name} was drawn differently, as its canary image shows"
    return None
