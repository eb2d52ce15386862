"""The result of a sweep, as sweep.json stores it. Scores and ratios are unrounded fractions of 1."""

from typing import Literal

from msgspec import Struct

from weatherbench.runs.record import Interval

SCHEMA_VERSION = 1
SWEEP_FILE = "sweep.json"

SeverityBound = float | Literal["milder", "severer"]
"""A severity, or the direction in which it lies outside the measured range."""


class SeverityMeasurement(Struct, frozen=True):
    """The score of one method at one severity."""

    severity: float
    map50: float
    kept: float  # `map50` divided by the clear score
    kept_ci: Interval | None


class BreakingPoint(Struct, frozen=True, kw_only=True):
    """The severity at which one method falls below the fraction `Sweep.keep` of its clear score."""

    method: str
    run: str  # its directory, inside the sweep's
    clear_map50: float
    outcome: Literal["breaks", "holds", "broken throughout"]
    severity: float | None  # None unless it breaks
    interval: tuple[SeverityBound, SeverityBound] | None  # the milder end first; None where the images are one group
    settled: bool  # False if the evaluation budget was exhausted before the search converged
    measured: list[SeverityMeasurement]  # from mild to severe
    objects: dict[str, int] = {}  # by class
    inconclusive: bool = False  # sparse classes, or one group, leave the outcome undecided


class Sweep(Struct, frozen=True, kw_only=True):
    """The breaking points of several methods under one effect."""

    schema_version: int = SCHEMA_VERSION
    folder: str  # in the file, its name alone
    effect: str
    keep: float
    between: tuple[float, float]  # the mildest and the severest
    metric: str
    breaks: list[BreakingPoint]
    notes: list[str]
