"""Runs as a pandas data frame."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from weatherbench.registry.protocols import SUB_METRICS
from weatherbench.reports.groups import ReportEntry
from weatherbench.runs.record import Record
from weatherbench.runs.seeds import get_method_name, get_training_seed, group_seeds
from weatherbench.runs.store import Run, open_runs
from weatherbench.structures.method_info import identify_component
from weatherbench.utils.hashing import hash_json

if TYPE_CHECKING:
    import pandas

_TEXT_COLUMNS = ("method", "suite", "condition", "protocol", "effect", "name", "preprocessor", "detector", "run")
_INTEGER_COLUMNS = ("seed", "images", "test_images_trained_on")


def to_dataframe(runs: Iterable[Run | str | Path] | Run | str | Path) -> "pandas.DataFrame":
    """Return a row for each run and condition. Scores are unrounded fractions of 1, and a missing one is NaN.

    Rows with equal `method`, `suite` and `condition` are the seeds of one method. Other methods or suites of the same
    name get a number, as in `erup (2)`.

    Args:
        runs: Runs, run directories, or directories that contain runs.
    """
    import pandas

    opened_runs = open_runs(runs)
    records = [run.record for run in opened_runs]
    suite_names = _name_suites(records)
    method_names = _name_methods(records, suite_names)
    rows = [
        {"method": method_name, "seed": get_training_seed(run.record), "suite": suite_name} | row
        for run, method_name, suite_name in zip(opened_runs, method_names, suite_names, strict=True)
        for row in _iterate_condition_rows(run)
    ]
    frame = pandas.DataFrame(rows)
    dtypes = dict.fromkeys(frame.columns, "float64") | dict.fromkeys(_TEXT_COLUMNS, "str")
    return frame.astype(dtypes | dict.fromkeys(_INTEGER_COLUMNS, "Int64") | {"partial": "bool"})


def _iterate_condition_rows(run: Run) -> Iterator[dict[str, object]]:
    record, method = run.record, run.record.method
    entry = ReportEntry(method.name, record)
    for condition, result in record.conditions.items():
        low, high = result.map50_ci or (None, None)
        yield {
            "condition": condition,
            "map50": result.map50,
            "map50_low": low,
            "map50_high": high,
            **{sub_metric.key: sub_metric.get_value(result) for sub_metric in SUB_METRICS},
            "mpc": entry.mpc,
            "rpc": entry.rpc,
            "mse": result.mse,
            "psnr": float("inf") if result.mse == 0 else result.psnr,
            "ssim": result.ssim,
            "protocol": record.protocol.name,
            "images": result.images,
            "effect": result.effect,
            "severity": result.severity,
            "name": method.name,
            "preprocessor": method.preprocessor.name if method.preprocessor else None,
            "detector": method.detector.name if method.detector else None,
            "partial": bool(record.partial),
            "test_images_trained_on": record.test_images_trained_on,
            "run": str(run.folder),
            **{f"ap50_{name}": ap for name, ap in result.ap50.items()},
        }


def _iterate_numbered_names(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in count(2))


def _name_suites(records: Sequence[Record]) -> list[str]:
    """Return the recipe of each of `records`, numbered where the images or the protocol differ."""
    keys_by_name: dict[str, Hashable] = {}
    names = []
    for record in records:
        key = hash_json(record.suite.fingerprint, record.protocol)
        candidates = _iterate_numbered_names(record.suite.recipe)
        names.append(next(name for name in candidates if keys_by_name.setdefault(name, key) == key))
    return names


def _name_methods(records: Sequence[Record], suite_names: Sequence[str]) -> list[str]:
    """Return a name for each of `records` that only the seeds of one method share, on one suite or on several."""
    names = [""] * len(records)
    indices_by_name: dict[str, list[int]] = {}
    for indices in group_seeds(records):
        identities = {_identify_method(records[index]) for index in indices}
        for name in _iterate_numbered_names(get_method_name([records[index] for index in indices])):
            named_indices = indices_by_name.setdefault(name, [])
            is_same_method = any(_identify_method(records[index]) in identities for index in named_indices)
            is_new_suite = all(suite_names[index] != suite_names[indices[0]] for index in named_indices)
            if not named_indices or (is_same_method and is_new_suite):
                break
        named_indices += indices
        for index in indices:
            names[index] = name
    return names


def _identify_method(record: Record) -> str:
    method = record.method
    inference = method.inference
    settings = inference and (inference.imgsz, inference.conf, inference.nms_iou, inference.precision)
    return hash_json(identify_component(method.preprocessor), identify_component(method.detector), settings)
