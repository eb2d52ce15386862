"""The margin that the spread between training seeds adds to a confidence interval.

Margins add in quadrature, each with the Student's t of its own seed count (Banerjee's interval). docs/protocols.md
gives the error rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import stdev

from weatherbench.metrics.bootstrap import BootstrapEstimate, get_t_quantile
from weatherbench.runs.record import Interval
from weatherbench.runs.seeds import get_component_seed
from weatherbench.structures.method_info import MethodInfo


@dataclass(frozen=True)
class SeedEstimates:
    """One score of each seed of a method, all resampled from the same groups of images."""

    estimates: Sequence[BootstrapEstimate]
    methods: Sequence[MethodInfo] = ()  # of each seed; without them, the seeds are independent of any others

    @property
    def scores(self) -> list[float]:
        """The score of each seed."""
        return [estimate.value for estimate in self.estimates]

    @property
    def std(self) -> float | None:
        """The sample standard deviation of `scores`, or None for one seed."""
        return compute_std(self.scores)

    @cached_property
    def mean(self) -> BootstrapEstimate:
        """The mean over the seeds. Its resamples vary only the images."""
        return BootstrapEstimate.from_mean(self.estimates) if len(self.estimates) > 1 else self.estimates[0]

    @cached_property
    def common(self) -> "SeedEstimates | None":
        """The same scores without the sparse classes, or None unless there are both sparse and common classes."""
        if not self.mean.sparse_classes:
            return None
        estimates = list(filter(None, (estimate.drop_sparse_classes() for estimate in self.estimates)))
        return SeedEstimates(estimates, self.methods) if estimates else None


def compute_std(scores: Sequence[float]) -> float | None:
    """Return the sample standard deviation of `scores`, or None if there is only one."""
    return stdev(scores) if len(scores) > 1 else None


def compute_seed_margin(scores: Sequence[float]) -> float:
    """Return the half-width of the 95% t interval of the mean of `scores`, or 0 if there is only one."""
    return get_t_quantile(len(scores) - 1) * stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0


def compute_difference_margin(a: SeedEstimates, b: SeedEstimates) -> float:
    """Return the seeds' margin on the mean of `b` minus that of `a`."""
    fewer, more = sorted((a, b), key=lambda side: len(side.estimates))
    if len(more.estimates) == 1:
        return 0.0
    if _are_paired(a.methods, b.methods):
        return compute_seed_margin([score_b - score_a for score_a, score_b in zip(a.scores, b.scores, strict=True)])
    if len(fewer.methods) == 1 and _has_own_training(fewer.methods[0], more.methods):
        # One run cannot show its own spread, so it is assumed to have that of the other method.
        return compute_seed_margin(more.scores) * math.sqrt(len(more.scores) + 1)
    return math.hypot(compute_seed_margin(a.scores), compute_seed_margin(b.scores))


def widen_interval(value: float, interval: Interval, margin: float, lowest: float = 0.0) -> Interval:
    """Return `interval` around `value` with `margin` added in quadrature, clipped to [`lowest`, 1]."""
    if not margin:
        return interval
    low, high = interval
    return max(value - math.hypot(value - low, margin), lowest), min(value + math.hypot(high - value, margin), 1.0)


def _get_trained_hashes(method: MethodInfo) -> set[str | None]:
    return {component.sha256 for component in method.components if get_component_seed(component) is not None}


def _are_paired(a: Sequence[MethodInfo], b: Sequence[MethodInfo]) -> bool:
    """Return whether each seed of `a` shares trained weights with the seed of `b` at its index, and with no other."""
    if not a or len(a) != len(b):
        return False
    constant_hashes = set.intersection(*map(_get_trained_hashes, a))
    return all(
        (_get_trained_hashes(method_a) & _get_trained_hashes(method_b)) - constant_hashes
        for method_a, method_b in zip(a, b, strict=True)
    )


def _has_own_training(method: MethodInfo, others: Sequence[MethodInfo]) -> bool:
    """Return whether `method` has weights from `train` that some of `others` lack."""
    return any(_get_trained_hashes(method) - _get_trained_hashes(other) for other in others)
