"""The record: one method's result on one suite. Scores are unrounded fractions of 1."""

import platform
from datetime import UTC, datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from weatherbench import __version__
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.registry.effects import get_effect_entry
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import MethodInfo
from weatherbench.suites.plan import ConditionPlan, SuitePlan
from weatherbench.suites.recipe import CLEAR as CLEAR

SCHEMA_VERSION = 1
SCORING_VERSION = 2  # version 1 had no margins in its intervals, and its mPC and rPC could mix class sets

Interval = tuple[float, float]


class SuiteInfo(Struct, frozen=True, kw_only=True):
    """The settings and fingerprint of the suite that a run was evaluated on."""

    recipe: str
    version: int | None = None
    split: str = "test"
    split_note: str = ""
    seed: int | None = None
    image_format: str | None = None
    quality_size: Size | None = None
    depth: str | None = None
    empty_conditions: tuple[str, ...] = ()  # requested, but without images
    fingerprint: str

    @classmethod
    def from_plan(cls, plan: SuitePlan) -> "SuiteInfo":
        """Copy the settings of `plan`, and compute its fingerprint."""
        settings = {name: getattr(plan, name) for name in cls.__struct_fields__ if name != "fingerprint"}
        return cls(**settings, fingerprint=plan.compute_fingerprint())


class ConditionResult(Struct, frozen=True, kw_only=True):
    """The scores of one condition."""

    images: int
    fingerprint: str
    effect: str | None = None  # those of a stack are joined by " + "
    severity: float | None = None  # None where each image has its own, and for a stack
    canary: tuple[float, ...] = ()
    unpaired: bool | UnsetType = UNSET  # set where an effect is rendered on other images than those of clear

    map50: float | None = None  # the protocol's primary metric; None without a detector or without objects
    map50_ci: Interval | None = None
    # Of an unpaired change from a clear condition with other classes; see `compute_change_interval`.
    change_ci: Interval | UnsetType | None = UNSET
    groups: int | None = None  # that the interval resamples; equal to `images` where none are related
    ap50: dict[str, float | None] = field(default_factory=dict)
    classes_averaged: tuple[str, ...] = ()
    objects: dict[str, int] = field(default_factory=dict)
    sparse_classes: tuple[str, ...] = ()  # too few objects or groups to resample; empty in scoring version 1
    map75: float | None = None  # coco only
    map50_95: float | None = None
    levels: dict[str, dict[str, float | None]] = field(default_factory=dict)  # kitti only: AP by level and class

    mse: float | None = None  # None without a clear reference
    psnr: float | None = None  # also None where every image equals its reference
    ssim: float | None = None


class Latency(Struct, frozen=True, kw_only=True):
    """Median milliseconds for one decoded image at a time."""

    preprocessor_ms: float | None = None
    detector_ms: float | None = None


def describe_environment() -> dict[str, str]:
    """Return the versions of weatherbench and Python, and the operating system."""
    return {"weatherbench": __version__, "python": platform.python_version(), "system": platform.system()}


class Record(Struct, frozen=True, kw_only=True):
    """One method's result on one suite, as record.json stores it."""

    schema_version: int = SCHEMA_VERSION
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    method: MethodInfo
    suite: SuiteInfo
    protocol: ScoringProtocol
    conditions: dict[str, ConditionResult]
    scoring_version: Annotated[int, Meta(ge=1, le=SCORING_VERSION)] = 1  # the rules behind the intervals, mpc and rpc
    mpc: float | None = None  # the mean over every condition but clear, of the classes that have objects in each
    mpc_ci: Interval | None = None
    rpc: float | None = None  # that mean over clear's, both of the classes that have objects in clear too
    partial: tuple[str, ...] = ()  # the ways in which the run covers less than the whole recipe
    classes_left_out: dict[str, str] = field(default_factory=dict)  # each with the class that ignores its boxes
    test_images_trained_on: int | None = None  # None where some weights' training images are unknown
    latency: Latency | None = None
    environment: dict[str, str] = field(default_factory=describe_environment)
    # Only in a rescored record of scoring version 1; see `get_legacy_preprocessor_size`. UNSET is not serialized.
    preprocessor_long_edge: int | UnsetType = UNSET


def build_unscored_conditions(plan: SuitePlan) -> dict[str, ConditionResult]:
    """Return a result without scores for each condition of `plan`."""
    fingerprints = plan.compute_condition_fingerprints()
    return {
        name: ConditionResult(
            images=len(plan.frames_of(name)),
            fingerprint=fingerprints[name],
            effect=" + ".join(layer.effect or "" for layer in condition.layers) or None,
            severity=_get_fixed_severity(condition),
            canary=condition.canaries,
            unpaired=True if condition.layers and _has_other_images_than_clear(plan, name) else UNSET,
        )
        for name, condition in plan.conditions.items()
    }


def _has_other_images_than_clear(plan: SuitePlan, condition: str) -> bool:
    if CLEAR not in plan.conditions:
        return False
    return [frame.sha256 for frame in plan.frames_of(condition)] != [frame.sha256 for frame in plan.frames_of(CLEAR)]


def _get_fixed_severity(condition: ConditionPlan) -> float | None:
    """Return the severity of all images of `condition`, or None if it has no single severity."""
    if not get_effect_entry(condition.effect or "").takes_severity:
        return None
    return None if isinstance(condition.severity, dict) or condition.real or condition.then else condition.severity
