"""Expands an experiment into jobs: one for each method, grid point and seed. This module does not import torch."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from weatherbench.datasets.ids import read_references
from weatherbench.errors import UserError, get_by_name
from weatherbench.reports.experiment_table import MetricName, format_grid_value
from weatherbench.training.config import RENAMED_KEYS, ConfigOverrides, merge_config_layer
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.paths import slugify
from weatherbench.utils.serialization import parse_exponent_numbers
from weatherbench.workflows.experiments.config import (
    DataConfig,
    ErrorCollector,
    ExperimentConfig,
    Grid,
    ImageIds,
    InferenceConfig,
    MethodConfig,
    SuiteConfig,
    check_variables,
    convert_entry,
    select_known_keys,
)

REFERENCE_PREFIX = "method:"  # of a spec that names the weights of another method of the experiment
_SECTIONS = ("config", "train_data", "inference")  # the mappings that a method inherits, and that a grid can vary
_TRAINING_KEYS = ("config", "train_data", "seeds", "package")
_WEIGHTS_KEYS = ("method", "weights", "preprocessor", "preprocessor_weights", "preprocessor_settings")
_MINUS_PATTERN = re.compile(r"(?<=[=\[ ])-(?=\d)")
_MAX_UNHASHED_LENGTH = 90
_SOURCE_KEYS = ("suite", "source", "depth", "label_size", "pixel_range", "metadata")


class Job(Struct, frozen=True, kw_only=True):
    """One method at one grid point and seed: at most one training run, and an evaluation on each of its suites."""

    method_name: str
    grid_point: dict[str, Any]
    seed: int | None  # None keeps the seed of the training config
    method: MethodConfig  # with the inherited keys and the grid point
    train_data: DataConfig | None
    inference: InferenceConfig
    parents: dict[str, str]  # the name of the job that each `method:NAME` spec denotes
    depth: int  # the length of the longest chain of parents
    suite_names: tuple[str, ...] = ()

    @property
    def row_name(self) -> str:
        """The name that the seeds of this method and grid point share."""
        settings = [f"{key.rpartition('.')[2]}={format_grid_value(value)}" for key, value in self.grid_point.items()]
        return f"{self.method_name} ({', '.join(settings)})" if settings else self.method_name

    @property
    def name(self) -> str:
        """The method's name in records."""
        return f"{self.row_name}-seed-{self.seed}" if self.seed else self.row_name

    @property
    def directory_name(self) -> str:
        """The name of the run's directory in that of each suite."""
        return get_directory_name(self.name)


@dataclass(frozen=True)
class ExperimentPlan:
    """The jobs of an experiment, in the order of its table, and the settings that they share."""

    jobs: list[Job]
    suites: dict[str, SuiteConfig]
    size: str
    metric: MetricName
    tracker: Any  # the argument of `train`


def get_directory_name(name: str) -> str:
    """Return the directory name of the job or suite `name`."""
    slug = slugify(_MINUS_PATTERN.sub("minus", name)).lower()  # `slugify` drops signs, and the start of a long name
    return f"{slug}-{hash_json(name)[:8]}" if len(slug) > _MAX_UNHASHED_LENGTH else slug


def read_ids(ids: ImageIds) -> list[str] | None:
    """Return `ids`, read from their file if they are a path."""
    check_variables(ids)
    return read_references(Path(ids).expanduser()) if isinstance(ids, str) else ids


def build_plan(
    experiment: ExperimentConfig,
    errors: ErrorCollector,
    default_size: str = "cpu",
    method_names: Collection[str] | None = None,
    suite_names: Collection[str] | None = None,
) -> ExperimentPlan:
    """Return the jobs of `experiment`. An entry that adds to `errors` has none.

    `method_names` and `suite_names` select entries. A method that a selected one depends on is trained, not evaluated.
    """
    suites = {}
    for name, content in experiment.suites.items():
        error_count = errors.count
        suite = convert_entry(content, SuiteConfig, f"suites.{name}", errors)
        if errors.count == error_count:
            suites[name] = replace(suite, suite=suite.suite or (None if suite.source else name))
    for kind, names, entries in (
        ("method", method_names, experiment.methods),
        ("suite", suite_names, experiment.suites),
    ):
        for name in names or ():
            with errors.capture(f"--{kind}"):
                get_by_name(kind, name, entries)

    expander = _MethodExpander(experiment, next(iter(suites.values()), None), errors)
    jobs = [job for name in experiment.methods for job in expander.expand_method(name)]
    _check_unique_directories("methods", [job.name for job in jobs], errors)
    _check_unique_directories("suites", list(suites), errors)

    selected_suites = [name for name in suites if not suite_names or name in suite_names]
    required_names: set[str] = set()
    selected_jobs = {}
    for job in sorted(jobs, key=lambda job: -job.depth):
        is_selected = not method_names or job.method_name in method_names
        names = [name for name in selected_suites if is_selected and name in (job.method.suites or suites)]
        if names or job.name in required_names or (is_selected and not selected_suites):
            selected_jobs[job.name] = replace(job, suite_names=tuple(names))
            required_names.update(job.parents.values())
    ordered_jobs = [selected_jobs[job.name] for job in jobs if job.name in selected_jobs]
    return ExperimentPlan(ordered_jobs, suites, experiment.size or default_size, experiment.metric, experiment.tracker)


def _check_unique_directories(location: str, names: list[str], errors: ErrorCollector) -> None:
    indices: dict[str, int] = {}
    for index, name in enumerate(names):
        if (first_index := indices.setdefault(get_directory_name(name), index)) != index:
            errors.add(
                location,
                f"{names[first_index]!r} and {name!r} have the same directory name. "
                "Remove a repeated seed or grid value, or rename one.",
            )


class _MethodExpander:
    """Expands each method once, after the methods that it refers to."""

    def __init__(self, experiment: ExperimentConfig, first_suite: SuiteConfig | None, errors: ErrorCollector) -> None:
        self._experiment, self._errors = experiment, errors
        self._default_data = {key: getattr(first_suite, key) for key in _SOURCE_KEYS} if first_suite else {}
        self._shared_sections = self._validate_sections(experiment, "")
        self._jobs: dict[str, list[Job]] = {}
        self._active_names: list[str] = []

    def expand_method(self, name: str) -> list[Job]:
        """Return the jobs of the method `name`, or none if it or a method that it refers to is invalid."""
        if name in self._active_names:
            raise UserError(f"The references form a cycle: {' -> '.join([*self._active_names, name])}.")
        if name not in self._jobs:
            self._active_names.append(name)
            jobs = []
            with self._errors.capture(f"methods.{name}"):
                jobs = self._build_jobs(name)
            self._jobs[self._active_names.pop()] = jobs
        return self._jobs[name]

    def _build_jobs(self, name: str) -> list[Job]:
        experiment, location, error_count = self._experiment, f"methods.{name}", self._errors.count
        method = convert_entry(experiment.methods[name], MethodConfig, location, self._errors)
        is_valid = self._errors.count == error_count
        sections = self._validate_sections(method, f"{location}.")
        for suite_name in method.suites or ():
            with self._errors.capture(f"{location}.suites"):
                get_by_name("suite", suite_name, experiment.suites)
        if not is_valid:
            return []
        _check_key_combination(method)
        if not (method.train or method.method or method.weights):
            method = replace(method, detector=method.detector or experiment.detector)
        sections = _merge_sections(self._shared_sections, sections)
        sections["train_data"] = _merge_train_data(self._default_data, sections["train_data"])
        if not method.train:
            sections |= {"config": {}, "train_data": {}}

        grid = experiment.grid if method.grid is None and method.train else method.grid or {}
        seeds: Sequence[int | None] = method.seeds or experiment.seeds or (None,)
        variants = [(point, seed) for point in _list_grid_points(grid) for seed in seeds]
        if not method.train:  # it has a run for each run of the weights that it refers to
            parent_jobs = max(map(self._expand_reference, _list_references(method)), key=len, default=None)
            parent_variants = [(job.grid_point, job.seed) for job in parent_jobs] if parent_jobs else [({}, None)]
            variants = [(base | point, seed) for base, seed in parent_variants for point in _list_grid_points(grid)]

        jobs = []
        for grid_point, seed in variants:
            variant_sections = _apply_grid_point(sections, {key: grid_point[key] for key in grid})
            variant = replace(method, **self._validate_sections(replace(method, **variant_sections), f"{location}."))
            if job := self._build_job(name, variant, grid_point, seed):
                jobs.append(job)
        return jobs

    def _build_job(self, name: str, method: MethodConfig, grid_point: dict[str, Any], seed: int | None) -> Job | None:
        if method.train and seed is not None and "seed" in method.config:
            raise UserError("`seeds` sets the seed. Remove `seed` from `config` and `grid`.")
        if not method.train and (method.config or method.train_data):
            raise UserError("Without `train`, the keys of `grid` must start with `inference.`")
        parents = {}
        for reference in _list_references(method):
            if not (candidates := self._expand_reference(reference)):
                return None
            parents[reference] = _select_parent(candidates, grid_point, seed)
        return Job(
            method_name=name,
            grid_point=grid_point,
            seed=seed,
            method=method,
            train_data=DataConfig(**method.train_data) if method.train else None,
            inference=InferenceConfig(**method.inference),
            parents={reference: parent.name for reference, parent in parents.items()},
            depth=max((parent.depth + 1 for parent in parents.values()), default=0),
        )

    def _expand_reference(self, reference: str) -> list[Job]:
        name = reference.removeprefix(REFERENCE_PREFIX)
        get_by_name("method", name, self._experiment.methods)
        jobs = self.expand_method(name)
        if jobs and not jobs[0].method.train:
            raise UserError(f"{reference} has no `train`, so it has no weights to refer to.")
        return jobs

    def _validate_sections(self, entry: MethodConfig | ExperimentConfig, prefix: str) -> dict[str, Any]:
        """Return the valid keys of each of `_SECTIONS` in `entry`, whose location is `prefix`."""
        config_keys = [*ConfigOverrides.__annotations__, *(key for key in entry.config if key in RENAMED_KEYS)]
        sections = {"config": select_known_keys(entry.config, config_keys, f"{prefix}config", self._errors)}
        for name, schema in (("train_data", DataConfig), ("inference", InferenceConfig)):
            content = getattr(entry, name)
            values = convert_entry(content, schema, prefix + name, self._errors)
            sections[name] = {key: getattr(values, key) for key in content if key in schema.__struct_fields__}
        return sections


def _check_key_combination(method: MethodConfig) -> None:
    if keys := [f"`{key}`" for key in (_WEIGHTS_KEYS if method.train else _TRAINING_KEYS) if getattr(method, key)]:
        if method.train:
            raise UserError(f"{', '.join(keys)} cannot be combined with `train`. Training settings go in `config`.")
        raise UserError(f"{', '.join(keys)} applies only to a method with `train`.")


def _list_references(method: MethodConfig) -> list[str]:
    specs = (*map(method.config.get, ("init", "frozen")), method.weights, method.preprocessor, method.detector)
    return [spec for spec in specs if isinstance(spec, str) and spec.startswith(REFERENCE_PREFIX)]


def _select_parent(candidates: list[Job], grid_point: Mapping[str, Any], seed: int | None) -> Job:
    """Return the one of `candidates`, the jobs of a method, with `grid_point` and, if it has several seeds, `seed`."""
    has_one_seed = len({job.seed for job in candidates}) == 1
    for job in candidates:
        if (has_one_seed or job.seed == seed) and job.grid_point.items() <= grid_point.items():
            return job
    raise UserError(
        f"{candidates[0].method_name} has no run with this method's seed and grid values. "
        "Give both the same `seeds` and `grid`, or give that method one seed and `grid: {}`."
    )


def _list_grid_points(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*parse_exponent_numbers(grid).values())]


def _apply_grid_point(sections: Mapping[str, Any], grid_point: Mapping[str, Any]) -> dict[str, Any]:
    """Return `sections` with each value of `grid_point` at its dotted key. The default section is `config`."""
    overrides: dict[str, Any] = {section: {} for section in _SECTIONS}
    for key, value in grid_point.items():
        parts = key.split(".")
        section, name, *path = parts if parts[0] in _SECTIONS and len(parts) > 1 else ["config", *parts]
        inherited = overrides[section].get(name, sections[section].get(name))
        if name == "loss" and path and not isinstance(inherited, dict):
            raise UserError(f"The grid key {key} needs all terms of the loss in `config`, as in `loss: {{l1: 1}}`.")
        overrides[section][name] = _replace_nested_value(inherited, path, value)
    return _merge_sections(sections, overrides)


def _replace_nested_value(content: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    mapping = content if isinstance(content, dict) else {}
    return mapping | {path[0]: _replace_nested_value(mapping.get(path[0]), path[1:], value)}


def _merge_sections(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return each of `_SECTIONS` of `base` updated with that of `overrides`. `config` merges as config files do."""
    merged = {section: base[section] | overrides[section] for section in _SECTIONS}
    return merged | {"config": merge_config_layer(base["config"], overrides["config"])}


def _merge_train_data(defaults: Mapping[str, Any], train_data: dict[str, Any]) -> dict[str, Any]:
    """`defaults`, from the first test suite, apply unless `train_data` names its own data."""
    return train_data if "suite" in train_data or "source" in train_data else {**defaults, **train_data}
