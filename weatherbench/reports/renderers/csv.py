"""Every number of the tables as CSV: a row for each run and condition, unrounded."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence

from weatherbench.analysis.breakdowns import Breakdown, get_breakdown_protocol
from weatherbench.registry.protocols import SUB_METRICS
from weatherbench.reports.breakdown_tables import BreakdownOptions, compute_entry_breakdowns
from weatherbench.reports.error_tables import ErrorCache, list_confusions
from weatherbench.reports.groups import ReportEntry, RunGroup
from weatherbench.runs.preprocessor_size import format_preprocessor_size
from weatherbench.runs.record import Interval
from weatherbench.utils.formatting import remove_control_characters
from weatherbench.utils.generated_files import CHECKSUM_PLACEHOLDER

FORMULA_PREFIXES = ("=", "+", "-", "@")
LOST_AP_PREFIX = "lost_ap:"


def format_csv(
    groups: Sequence[RunGroup], breakdown_options: BreakdownOptions | None = None, error_cache: ErrorCache | None = None
) -> str:
    """Return the scores of `groups` as CSV.

    It has columns for the bins that `breakdown_options` selects, and for the error types if `error_cache` is given.
    """

    def build_rows(entry: ReportEntry, group_id: int) -> Iterator[dict[str, object]]:
        for row, condition in zip(
            _build_rows(entry, group_id, breakdown_options), entry.record.conditions, strict=True
        ):
            lost_ap = error_cache.get_lost_ap(entry, condition) if error_cache else {}
            yield row | {LOST_AP_PREFIX + error_type: loss for error_type, loss in lost_ap.items()}

    return _format_rows(groups, build_rows)


def format_confusion_csv(groups: Sequence[RunGroup], error_cache: ErrorCache) -> str:
    """Return a row for each nonzero cell of the confusion matrices of `groups`, or "" if there is none."""

    def build_rows(entry: ReportEntry, group_id: int) -> Iterator[dict[str, object]]:
        for condition in entry.record.conditions:
            key_fields = {"method": entry.name, "condition": condition, "group": group_id}
            for errors in error_cache.get_seed_errors(entry, condition):
                for ground_truth, prediction, count in list_confusions(errors.classes, errors.confusion):
                    yield {**key_fields, "ground_truth": ground_truth, "prediction": prediction, "count": count}

    return _format_rows(groups, build_rows)


def _format_rows(
    groups: Sequence[RunGroup], build_rows: Callable[[ReportEntry, int], Iterator[dict[str, object]]]
) -> str:
    """Return the CSV of the rows that `build_rows` yields for each run and the number of its group."""
    rows = [
        row
        for group_id, group in enumerate(groups, 1)
        for entry in group.entries
        for run_entry in entry.runs
        for row in build_rows(run_entry, group_id)
    ]
    if not rows:
        return ""
    # Scripts may read the other columns by position, so those of the error types come last.
    keys = dict.fromkeys(key for row in rows for key in row)
    header = [*sorted(keys, key=lambda key: key.startswith(LOST_AP_PREFIX)), "checksum"]
    rows[0]["checksum"] = CHECKSUM_PLACEHOLDER  # CSV has no comments
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    writer.writerows([_escape_formula(row.get(key)) for key in header] for row in rows)
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    text = remove_control_characters(value)
    return "'" + text if text.lstrip().startswith(FORMULA_PREFIXES) else text


def _build_rows(
    entry: ReportEntry, group_id: int, breakdown_options: BreakdownOptions | None
) -> Iterator[dict[str, object]]:
    record, method = entry.record, entry.record.method
    breakdowns = compute_entry_breakdowns(entry, breakdown_options) if breakdown_options else {}
    for condition, result in record.conditions.items():
        # Scripts may read columns by position, so the image quality stays between the two kinds of sub-metric.
        row: dict[str, object] = {
            "method": entry.name,
            "condition": condition,
            "group": group_id,
            "suite": record.suite.recipe,
            "protocol": record.protocol.name,
            "metric": record.protocol.metric,
            "images": result.images,
            **_build_score_fields("map50", result.map50, result.map50_ci),
            **{metric.key: metric.get_value(result) for metric in SUB_METRICS if metric.averaged_variants},
            "mse": result.mse,
            "psnr": result.psnr,
            "ssim": result.ssim,
            **{metric.key: metric.get_value(result) for metric in SUB_METRICS if not metric.averaged_variants},
            **_build_score_fields("mpc", entry.mpc, entry.mpc_ci),
            "rpc": entry.rpc,
            "preprocessor_parameters": method.preprocessor and method.preprocessor.parameters,
            "detector_parameters": method.detector and method.detector.parameters,
            "preprocessor_ms": record.latency and record.latency.preprocessor_ms,
            "detector_ms": record.latency and record.latency.detector_ms,
            "device": record.environment.get("device"),
            "partial": "; ".join(record.partial),
            "test_images_trained_on": record.test_images_trained_on,
            "objects": sum(result.objects.values()) if result.objects else None,
            "preprocessor_size": format_preprocessor_size(record),
            **{f"ap50:{class_name}": score for class_name, score in result.ap50.items()},
            **{f"class_objects:{class_name}": count for class_name, count in result.objects.items()},
        }
        if breakdowns:
            row["slice_protocol"] = get_breakdown_protocol(record.protocol).name
            row |= _build_bin_fields(breakdowns, condition)
        yield row


def _build_score_fields(key: str, score: float | None, interval: Interval | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {key: score, f"{key}_low": low, f"{key}_high": high}


def _build_bin_fields(breakdowns: Mapping[str, Breakdown], condition: str) -> dict[str, object]:
    fields: dict[str, object] = {}
    for breakdown in breakdowns.values():
        for bin_name, scores in breakdown.get(condition, {}).items():
            fields[f"objects:{bin_name}"] = scores.objects
            fields[f"map50:{bin_name}"] = scores.map50
            fields[f"recall:{bin_name}"] = scores.recall
    return fields
