"""Reads the file that describes a YOLO data set: Ultralytics' YAML, or Darknet's `obj.data`."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from weatherbench.datasets.listing import find_child_path, list_visible_paths
from weatherbench.datasets.parsing import MAX_BOXES
from weatherbench.datasets.relocation import (
    build_local_copy_error,
    is_inside,
    normalize_separators,
    reject_external_paths_with_local_copy,
    resolve_paths,
)
from weatherbench.datasets.splits import drop_val_aliases, get_split_role, is_standard_split, prefer_standard_splits
from weatherbench.errors import UserError
from weatherbench.utils.serialization import convert_to_type, read_lines, read_text, read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
# Every other key may name a split. `download` is never executed.
RESERVED_KEYS = ("names", "path", "download", "kpt_names", "masks_dir", "backup")
_CLASS_KEY = re.compile(r"""(^|[{,])\s*["']?(names|nc)["']?\s*:""", re.MULTILINE)
_MODEL_KEY = re.compile(r"^backbone\s*:", re.MULTILINE)
_DARKNET_KEY = re.compile(rb"^\s*names\s*=", re.MULTILINE)
_ROBOFLOW_PATH = re.compile(r"(?P<prefix>\.\.|[^/]+-\d+)/(?P<suffix>(train|valid|test)/images)/?")


class YoloConfig(Struct, frozen=True):
    """A configuration file, with its paths resolved."""

    path: Path
    directory: Path  # the data set's root
    class_names: dict[int, str]
    split_paths: dict[str, list[Path]]  # image directories or list files, which may be missing
    keypoint_value_count: int = 0
    note: str = ""  # set if the file's `path` was not used


class _YamlFields(Struct):
    names: list[str | int | float | bool] | dict[int, str | int | float | bool] | None = None
    nc: int | None = None
    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None
    kpt_shape: tuple[int, int] | None = None


def find_config_file(root: Path) -> Path | None:
    """Return `root` if it is a configuration file, else the one in that directory, else None.

    Raises:
        UserError: If `root` contains several, and none is named `data.yaml` or after the directory.
    """
    if root.is_file():
        return root if root.suffix.lower() in (*YAML_SUFFIXES, ".data") else None
    if default_path := find_child_path(root, "data.yaml"):
        return default_path
    files = list_visible_paths(root)
    paths = [path for path in files if path.suffix.lower() in YAML_SUFFIXES and _is_dataset_yaml(path)]
    paths = paths or [path for path in files if path.suffix.lower() == ".data" and _is_darknet_config(path)]
    paths = [path for path in paths if path.stem == root.name] or paths
    if len(paths) > 1:
        raise UserError(f"{root} contains several data set files. Give one as --source: {', '.join(map(str, paths))}")
    return next(iter(paths), None)


def read_config(path: Path, root: Path, split: str | None) -> YoloConfig:
    """Read the configuration file `path` of the source `root` (that file or its directory), for `split`."""
    if path.suffix.lower() == ".data":
        return _read_darknet_config(path, split)
    return _read_yaml_config(path, root, split)


def read_class_names(path: Path) -> dict[int, str]:
    """Return the name of each class index in `path`, a text file with one name per line.

    Raises:
        UserError: If a blank line precedes a name. Tools disagree on whether it takes an index.
    """
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in names:
        raise UserError(
            f"{path}, line {names.index('') + 1}: a blank line makes the class indices after it ambiguous. "
            "Remove it, or write a name there."
        )
    return dict(enumerate(names))


def _is_dataset_yaml(path: Path) -> bool:
    text = read_text(path)
    return bool(_CLASS_KEY.search(text)) and not _MODEL_KEY.search(text)


def _is_darknet_config(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # ONNX weights share the suffix
        return _DARKNET_KEY.search(file.read(1 << 16).removeprefix(b"\xef\xbb\xbf")) is not None


def _read_darknet_config(path: Path, split: str | None) -> YoloConfig:
    pairs = (line.partition("=") for _, line in read_lines(path) if not line.startswith(("#", ";")))
    content = {key.strip(): value.strip() for key, _, value in pairs}
    content.pop("eval", None)  # in Darknet this is a metric, not a split
    if not content.get("names"):
        raise UserError(f"{path} has no `names = FILE` line.")
    [names_path] = resolve_paths([content["names"]], [path.parent])
    split_paths = _resolve_splits(_get_declared_splits(content, [path.parent], split), path.parent)
    for paths in split_paths.values():
        reject_external_paths_with_local_copy(path, paths, path.parent, [path.parent])
    return YoloConfig(path, path.parent, read_class_names(names_path), split_paths)


def _read_yaml_config(path: Path, root: Path, split: str | None) -> YoloConfig:
    content = read_yaml(path)
    fields = convert_to_type(content, _YamlFields, path)
    names = fields.names or [f"class_{index}" for index in range(min(fields.nc or 0, MAX_BOXES))]
    if not names:
        raise UserError(f"{path} has neither `names` nor `nc`.")
    if fields.nc not in (None, len(names)):
        raise UserError(f"{path}: `nc` is {fields.nc}, but `names` has {len(names)} entries.")
    indexed_names = sorted(names.items()) if isinstance(names, dict) else enumerate(names)
    class_names = {index: str(name) for index, name in indexed_names}

    # Ultralytics resolves `path` against the working directory. A moved data set keeps a stale one.
    declared_path = Path(normalize_separators(fields.path or ""))
    candidates = [path.parent / declared_path]
    if declared_path.parts:
        candidates.append(declared_path.absolute())
    declared_splits = _get_declared_splits(content, [*candidates, path.parent], split)
    values = [value for paths in declared_splits.values() for value in paths]
    matches = [candidate for candidate in candidates if _has_any_path(candidate, values or ["images"])]
    directory = matches[0] if matches else path.parent
    split_paths = _resolve_splits(declared_splits, directory)
    is_stale = bool(declared_path.parts) and not matches

    targets = [target for paths in split_paths.values() for target in paths]
    for value, target in zip(values, targets, strict=True):
        if not target.exists() or is_inside(target, path.parent):
            continue
        if is_stale and value.startswith("../"):
            raise UserError(f"{path}: cannot find `path: {fields.path}`, to which {value!r} is relative.")
        local_path = path.parent / value.removeprefix("../")
        if root.is_dir():
            hint = f", or give {path.name} as --source to follow it"
            if local_path.exists() and not local_path.samefile(target):
                raise build_local_copy_error(path, target, local_path, hint)
            reject_external_paths_with_local_copy(path, [target], path.parent, [path.parent], hint)
    note = f"its `path` has no data, so paths are relative to {path.name}" if is_stale else ""
    return YoloConfig(path, directory, class_names, split_paths, math.prod(fields.kpt_shape or [0]), note)


def _has_any_path(directory: Path, values: list[str]) -> bool:
    return any((directory / path).exists() for value in values for path in (value, value.removeprefix("../")))


def _get_declared_splits(
    content: Mapping[str, object], directories: list[Path], split: str | None
) -> dict[str, list[str]]:
    """Return the paths under each key that has a standard split's name, or that points to images."""
    splits = {}
    for key, value in content.items():
        values = value if isinstance(value, list) else [value]
        if key in RESERVED_KEYS or not value or not all(isinstance(item, str) for item in values):
            continue
        paths = [normalize_separators(str(item)) for item in values]
        if is_standard_split(str(key)) or _is_data_path(paths[0], directories):
            splits[str(key)] = paths
    return drop_val_aliases(prefer_standard_splits(splits, split), split)


def _is_data_path(value: str, directories: list[Path]) -> bool:
    if "://" in value or not value:
        return False
    if value.endswith(".txt") or "images" in value.split("/"):
        return True
    return any(os.path.isdir(directory / value) for directory in directories)  # noqa: PTH112 (any text is safe here)


def _resolve_splits(declared_splits: Mapping[str, list[str]], directory: Path) -> dict[str, list[Path]]:
    """Resolve each split's paths. `test` is optional and often stale, so it cannot prevent relocating the others."""
    split_paths = _resolve_with_common_rule(declared_splits, directory)
    required_splits = {name: values for name, values in declared_splits.items() if get_split_role(name) != "test"}
    if not any(path.exists() for name in required_splits for path in split_paths[name]):
        split_paths |= _resolve_with_common_rule(required_splits, directory)
    return split_paths


def _resolve_with_common_rule(declared_splits: Mapping[str, list[str]], directory: Path) -> dict[str, list[Path]]:
    values = [value for paths in declared_splits.values() for value in paths]
    # Roboflow writes `../valid/images` or `Project-3/valid/images` for its own `valid/images`. The parent directory
    # may hold another export, so it is not searched even for a split that this one lacks.
    matches = [match for value in values if (match := _ROBOFLOW_PATH.fullmatch(value))]
    prefixes = {match["prefix"] for match in matches}
    is_roboflow = prefixes == {".."} or (len(prefixes) == 1 and not (directory / min(prefixes)).exists())
    if is_roboflow and any((directory / match["suffix"]).exists() for match in matches):
        suffixes = {match.string: match["suffix"] for match in matches}
        values = [suffixes.get(value, value) for value in values]
    elif any(not (directory / value).exists() and _has_any_path(directory, [value]) for value in values):
        values = [re.sub(r"^\.\./(?!\.\./)", "", value) for value in values]  # Ultralytics' second attempt
    resolved_paths = iter(resolve_paths(values, [directory]))
    return {name: [next(resolved_paths) for _ in paths] for name, paths in declared_splits.items()}
