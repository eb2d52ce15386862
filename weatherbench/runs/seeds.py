"""Decides which runs are seeds of one method: those whose records differ only in the training seed."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from weatherbench.runs.preprocessor_size import get_legacy_preprocessor_size
from weatherbench.runs.record import Record
from weatherbench.structures.method_info import ComponentInfo

_SEED_PATTERN = r"seed[-_ =]?\d+"
SEED_SUFFIX_PATTERN = re.compile(
    rf"(?<=.)(?: ?\({_SEED_PATTERN}\)|(?<=\(){_SEED_PATTERN}, *|[-_ ,]+{_SEED_PATTERN})", re.IGNORECASE
)
_SEED_DEPENDENT_KEYS = ("name", "seed", "minutes_taken", "picked_step", "stall", "steps_planned")
_VALIDATION_KEY_PREFIX = "held_out_"
_MINUTES_RESOLUTION = 0.01  # `minutes_taken` is rounded to it


def group_seeds(records: Sequence[Record]) -> list[list[int]]:
    """Partition the indices of `records` into the seeds of each method, each list ordered by seed.

    The lists are in order of first appearance. A run without other seeds is a list of one.
    """

    def is_valid_group(indices: Iterable[int]) -> bool:
        return _are_independent([records[index] for index in indices])

    groups: list[list[int]] = []
    for candidates in _partition(range(len(records)), lambda index: _encode_settings(records[index])):
        if is_valid_group(candidates):
            groups.append(candidates)
            continue
        # A seed or a checkpoint repeats. The methods may differ in something unrecorded, so their names separate them.
        for same_name in _partition(candidates, lambda index: remove_seed_suffix(records[index].method.name)):
            subgroups: list[list[int]] = []
            for index in same_name:
                if subgroup := next((group for group in subgroups if is_valid_group([*group, index])), None):
                    subgroup.append(index)
                else:
                    subgroups.append([index])
            groups += subgroups
    return [sorted(group, key=lambda index: _get_seeds(records[index])) for group in sorted(groups)]


def get_training_seed(record: Record) -> int | None:
    """Return the seed of the first component of `record` that `train` produced, or None if there is none."""
    return next(iter(_get_seeds(record)), None)


def get_method_name(records: Sequence[Record]) -> str:
    """Return the name of the method whose seeds are `records`: the first one's, without a suffix such as -seed-1."""
    name = records[0].method.name
    return remove_seed_suffix(name) if len(records) > 1 else name


def remove_seed_suffix(name: str) -> str:
    """Return `name` without a seed, as in "net-seed-1", "net (seed 1)" or "net (small, seed 1)"."""
    return SEED_SUFFIX_PATTERN.sub("", name)


def get_seed_mismatch_reason(a: Record, b: Record) -> str:
    """Return why `group_seeds` separates `a` and `b`."""
    if not (_get_seeds(a) and _get_seeds(b)):
        return "one of them has no weights from `train`, and so no seed"
    if key := _find_differing_key(*(msgspec.json.decode(_encode_settings(record)) for record in (a, b))):
        return f"they differ in {key}"
    return "a seed or a checkpoint occurs twice"


def get_component_seed(component: ComponentInfo) -> int | None:
    """Return the training seed of `component`, or None unless `train` produced it."""
    seed = component.config.get("seed")
    return seed if isinstance(seed, int) and "steps_taken" in component.config else None


def _get_seeds(record: Record) -> list[int]:
    return [seed for seed in map(get_component_seed, record.method.components) if seed is not None]


def _partition(indices: Iterable[int], get_key: Callable[[int], Hashable]) -> list[list[int]]:
    indices_by_key = defaultdict(list)
    for index in indices:
        indices_by_key[get_key(index)].append(index)
    return list(indices_by_key.values())


def _are_independent(records: Sequence[Record]) -> bool:
    """Return whether each component is shared by all `records` or has its own seed and weights, and one has its own."""
    has_varying_component = False
    for components in zip(*(record.method.components for record in records), strict=True):
        hashes = {component.sha256 for component in components}
        if len(hashes) > 1:
            if not len(hashes) == len(set(map(get_component_seed, components))) == len(records):
                return False
            has_varying_component = True
    return has_varying_component


def _encode_settings(record: Record) -> bytes:
    """Return the method, test data and protocol of `record` as JSON, without what depends on the training seed."""
    method = record.method
    preprocessor, detector = _mask_seed(method.preprocessor), _mask_seed(method.detector)
    settings = {
        "method": replace(method, name="", preprocessor=preprocessor, detector=detector),
        "preprocessor_size": get_legacy_preprocessor_size(record),
        "suite": record.suite.fingerprint,
        "conditions": {name: result.fingerprint for name, result in record.conditions.items()},
        "protocol": record.protocol,
        "partial": record.partial,
        "classes_left_out": record.classes_left_out,
        "test_images_trained_on": record.test_images_trained_on,
    }
    return msgspec.json.encode(settings, order="deterministic")


def _find_differing_key(a: dict[str, Any], b: dict[str, Any]) -> str | None:
    """Return the dotted path of the first value that differs between `a` and `b`, or None if they are equal."""
    for key in a | b:
        value_a, value_b = a.get(key, msgspec.UNSET), b.get(key, msgspec.UNSET)
        if value_a != value_b:
            is_nested = isinstance(value_a, dict) and isinstance(value_b, dict)
            return f"{key}.{_find_differing_key(value_a, value_b)}" if is_nested else key
    return None


def _mask_seed(component: ComponentInfo | None) -> ComponentInfo | None:
    if component is None or get_component_seed(component) is None:
        return component
    return replace(component, name="", sha256=None, config=_get_training_settings(component.config))


def _get_training_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` without its name, its seed and the outcomes of training, and likewise for its initial weights."""
    if "steps_taken" not in config:  # external initial weights, which only their name identifies
        return dict(config)
    if "stall" in config:  # it can have ended early, and is still a seed of the runs that used their whole budget
        config = {**config, "steps_taken": config.get("steps_planned") or 0, "minutes_taken": config.get("minutes")}
    settings = {
        key: value
        for key, value in config.items()
        if key not in _SEED_DEPENDENT_KEYS and not key.startswith(_VALIDATION_KEY_PREFIX)
    }
    if _has_reached_limit(config):
        del settings["steps_taken"]
    if isinstance(initial_config := config.get("started_from"), dict):
        settings["started_from"] = _get_training_settings(initial_config)
    return settings


def _has_reached_limit(config: Mapping[str, Any]) -> bool:
    """Return whether training ran until `steps` or `minutes`. A time limit gives each seed another step count."""
    steps, minutes = config.get("steps"), config.get("minutes")
    if steps and config["steps_taken"] >= steps:
        return True
    return bool(minutes and config.get("minutes_taken", 0) + _MINUTES_RESOLUTION >= minutes)
