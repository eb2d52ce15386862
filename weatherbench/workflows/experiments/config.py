"""The experiment file: its schema, and a reader that collects all errors. This module does not import torch."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields

from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.reports.experiment_table import MetricName
from weatherbench.structures.method_info import InferenceSettings, Precision
from weatherbench.suites.recipe import ImageFormat
from weatherbench.training.config import PositiveInt, SizeName
from weatherbench.utils.serialization import convert_to_type, map_strings, read_yaml

Seeds = Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1)]
Grid = dict[str, Annotated[list[Any], Meta(min_length=1)]]
ImageIds = str | list[str] | None  # a file that lists them, or the ids

_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")


class DataConfig(Struct, frozen=True, kw_only=True):
    """The arguments of `open_suite`."""

    suite: str | None = None
    source: str | dict[str, str] | None = None
    conditions: list[str] | None = None
    limit: PositiveInt | None = None
    ids: ImageIds = None
    seed: int | None = None
    image_format: ImageFormat | None = None
    depth: str | None = None
    label_size: str | None = None
    pixel_range: float | list[float] | None = None
    metadata: str | None = None
    group_by: str | list[str] | None = None
    clear_group: str | None = None


class SuiteConfig(DataConfig, frozen=True, kw_only=True):
    """An entry of `suites`."""

    protocol: str | None = None
    columns: Annotated[list[str], Meta(min_length=1)] | None = None
    board: str | None = None  # the directory of the leaderboard that gets its runs


class InferenceConfig(Struct, frozen=True, kw_only=True):
    """The arguments of `load_method` that are not weights."""

    imgsz: int | None = None
    conf: float = InferenceSettings().conf
    nms_iou: float | None = None
    precision: Precision = InferenceSettings().precision
    class_map: dict[str, str] | None = None
    preprocessor_size: str | None = None


class MethodConfig(Struct, frozen=True, kw_only=True):
    """An entry of `methods`. docs/experiments.md explains each key."""

    train: str | None = None
    config: dict[str, Any] = {}
    train_data: dict[str, Any] = {}  # keys of `DataConfig`
    seeds: Seeds | None = None
    package: bool = False

    method: str | None = None
    weights: str | None = None
    preprocessor: str | None = None
    preprocessor_weights: str | None = None
    preprocessor_settings: dict[str, Any] | None = None
    detector: str | None = None
    download: bool = False
    trained_on: str | None = None
    trained_ids: ImageIds = None
    inference: dict[str, Any] = {}  # keys of `InferenceConfig`

    grid: Grid | None = None
    suites: Annotated[list[str], Meta(min_length=1)] | None = None
    group: str = ""


class ExperimentConfig(Struct, frozen=True, kw_only=True):
    """The top level of the file."""

    methods: dict[str, Any] = {}
    suites: dict[str, Any] = {}
    seeds: Seeds | None = None
    grid: Grid = {}
    size: SizeName | None = None
    config: dict[str, Any] = {}
    train_data: dict[str, Any] = {}
    detector: str | None = None
    inference: dict[str, Any] = {}
    metric: MetricName = "map50"
    tracker: str | None = None


class ErrorCollector:
    """Collects errors, so that one message lists them all."""

    def __init__(self) -> None:
        self._locations_by_message: dict[str, dict[str, None]] = {}
        self.count = 0

    def add(self, location: str, error: UserError | str) -> None:
        """Record `error` of the entry `location`."""
        self._locations_by_message.setdefault(str(error).removeprefix(f"{location}: "), {})[location] = None
        self.count += 1

    @contextmanager
    def capture(self, location: str) -> Iterator[None]:
        """Record a `UserError` of the block as an error of `location`, and suppress it."""
        try:
            yield
        except UserError as error:
            self.add(location, error)

    def raise_errors(self, heading: str) -> None:
        """Raise a `UserError` with `heading` and each distinct error, if there is any."""
        lines = [f"- {', '.join(locations)}: {message}" for message, locations in self._locations_by_message.items()]
        if lines:
            raise UserError("\n".join([heading, *(line.replace("\n", "\n  ") for line in lines)]))


def read_experiment(path: Path, paths: Mapping[str, str | Path], errors: ErrorCollector) -> ExperimentConfig:
    """Read the top level of the file at `path`. `${NAME}` becomes the path in `paths`, or else in the environment."""

    def expand_variable(match: re.Match[str]) -> str:
        value = paths.get(match[1]) or os.environ.get(match[1])
        return str(Path(value).expanduser().absolute()) if value else match[0]

    content = map_strings(read_yaml(path), lambda text: _VARIABLE_PATTERN.sub(expand_variable, text))
    for key in ("methods", "suites"):
        if not content.get(key):
            errors.add(key, "At least one entry is required.")
    return convert_entry(content, ExperimentConfig, "", errors)


def check_variables(entry: object) -> None:
    """Raise UserError if `entry` contains a `${NAME}` that `read_experiment` had no path for."""
    if names := dict.fromkeys(_VARIABLE_PATTERN.findall(msgspec.json.encode(entry).decode())):
        flags = " ".join(f"--path {name}=PATH" for name in names)
        raise UserError(f"{', '.join(names)} is not set. Add {flags}, or set it in the environment.")


def convert_entry[T: Struct](content: object, schema: type[T], location: str, errors: ErrorCollector) -> T:
    """Convert the mapping `content` to `schema`, without its invalid keys. Each of those is added to `errors`."""
    if not isinstance(content, dict | None):
        errors.add(location, f"Expected a mapping of keys, got {content!r}.")
        return schema()
    types = {field.name: field.type for field in fields(schema)}
    values = {}
    for key, value in select_known_keys(content or {}, types, location, errors).items():
        key_location = f"{location}.{key}".removeprefix(".")
        with errors.capture(key_location):
            values[key] = convert_to_type(value, types[key], key_location)
    return schema(**values)


def select_known_keys(
    content: Mapping[str, Any], known_keys: Iterable[str], location: str, errors: ErrorCollector
) -> dict[str, Any]:
    """Return the items of `content` whose key is in `known_keys`, and add an error for each of the others."""
    known_keys = list(known_keys)
    for key in content:
        if key not in known_keys:
            errors.add(location or "top level", build_unknown_name_error("key", key, known_keys))
    return {key: value for key, value in content.items() if key in known_keys}
