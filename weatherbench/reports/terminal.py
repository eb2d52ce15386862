"""The terminal output for one run, and for the comparison of two."""

from collections.abc import Iterator, Mapping

from weatherbench.analysis.comparison import Comparison, PairedDifference, format_names
from weatherbench.registry.protocols import SUB_METRICS
from weatherbench.reports.formatting import format_psnr
from weatherbench.reports.notes import (
    MPC_DEFINITION,
    NO_VERDICT_NOTE,
    RPC_DEFINITION,
    build_record_notes,
    describe_sparse_classes,
)
from weatherbench.reports.text_grid import format_grid, format_object_counts
from weatherbench.runs.record import Record
from weatherbench.runs.relative_scores import compute_change, compute_change_interval, is_unpaired
from weatherbench.utils.formatting import (
    MISSING_VALUE,
    format_decimal,
    format_interval,
    format_percent,
    remove_control_characters,
)

MAX_CLASS_COLUMNS = 5


def format_record(record: Record) -> str:
    """Return the scores of `record` as a table with a row for each condition, followed by its notes."""
    heading = f"{record.method.name} on {record.suite.recipe}, protocol {record.protocol.name}"
    lines = [
        heading,
        "",
        *_format_condition_table(record),
        "",
        *format_object_counts({name: result.objects for name, result in record.conditions.items()}),
        *_format_summary_scores(record),
        *(note.text for note in build_record_notes(record)),
    ]
    return "\n".join(map(remove_control_characters, lines))


def _format_condition_table(record: Record) -> list[str]:
    classes = list(dict.fromkeys(name for result in record.conditions.values() for name in result.ap50))
    if not 1 < len(classes) <= MAX_CLASS_COLUMNS:
        classes = []
    sub_metrics = {metric.terminal_label: metric for metric in SUB_METRICS if metric.terminal_label}
    header = ["condition", "images", record.protocol.metric, "95% interval", "change"]
    header += ["unpaired change", "95% interval", *classes]
    header += [*sub_metrics, "MSE", "PSNR", "SSIM"]
    rows = [
        [
            condition,
            str(result.images),
            format_percent(result.map50),
            format_interval(result.map50_ci),
            *_format_change(record, condition),
            *(format_percent(result.ap50.get(class_name)) for class_name in classes),
            *(format_percent(sub_metric.get_value(result)) for sub_metric in sub_metrics.values()),
            format_decimal(result.mse, 5),
            format_psnr(result),
            format_decimal(result.ssim, 3),
        ]
        for condition, result in record.conditions.items()
    ]
    return format_grid(header, rows)


def _format_change(record: Record, condition: str) -> list[str]:
    """Return the cells of the paired change, the unpaired change and its interval."""
    change = format_percent(compute_change(record, condition), "+")
    if is_unpaired(record, condition):
        return [MISSING_VALUE, change, format_interval(compute_change_interval(record, condition), "+")]
    return [change, MISSING_VALUE, MISSING_VALUE]


def _format_summary_scores(record: Record) -> list[str]:
    if record.mpc is None:
        return []
    mpc_text = f"mPC {format_percent(record.mpc)}"
    if record.mpc_ci:
        mpc_text += f" ({format_interval(record.mpc_ci)})"
    if record.rpc is None:
        return [mpc_text, MPC_DEFINITION]
    return [f"{mpc_text}   rPC {format_percent(record.rpc)}%", MPC_DEFINITION, RPC_DEFINITION]


def format_comparison(comparison: Comparison) -> str:
    """Return the paired differences in `comparison` as a table, followed by its notes."""
    differences = dict(comparison.conditions)
    if comparison.mpc:
        differences["mPC"] = comparison.mpc
    rows = []
    for name, difference in differences.items():
        rows.append(_format_difference(name, difference))
        if difference.common:
            rows.append(_format_difference("  common classes", difference.common))
    lines = [
        f"A: {comparison.a}",
        f"B: {comparison.b}",
        f"{comparison.metric}, protocol {comparison.protocol}",
        "",
        *format_grid(["condition", "A", "B", "B - A", "95% interval", "verdict"], rows),
        "",
        *format_object_counts(comparison.objects),
        *_describe_comparison(comparison, differences),
        *comparison.notes,
    ]
    return "\n".join(map(remove_control_characters, lines))


def _describe_comparison(comparison: Comparison, differences: Mapping[str, PairedDifference]) -> Iterator[str]:
    group_counts = " or ".join(f"{count:,}" for count in dict.fromkeys(comparison.groups.values()))
    yield (
        f"Confidence intervals are paired, over {group_counts} groups or images. "
        "Each holds alone, not all of them together."
    )
    if sparse_classes := {name for difference in differences.values() for name in difference.sparse_classes}:
        yield describe_sparse_classes(sparse_classes)
    if any(difference.common for difference in differences.values()):
        yield "A row of common classes leaves out those that have too few objects in the row above it."
    if any(difference.is_inconclusive for difference in differences.values()):
        yield NO_VERDICT_NOTE
    if comparison.mpc:
        yield MPC_DEFINITION
        classes = {name for counts in comparison.objects.values() for name, count in counts.items() if count}
        if classes != set(comparison.mpc_classes):
            yield f"mPC is over {format_names(comparison.mpc_classes)}."


def _format_difference(name: str, difference: PairedDifference) -> list[str]:
    return [
        name,
        _format_score(difference.a, difference.a_std),
        _format_score(difference.b, difference.b_std),
        format_percent(difference.difference, "+"),
        format_interval(difference.interval, "+"),
        _format_verdict(difference),
    ]


def _format_score(mean: float, std: float | None) -> str:
    return format_percent(mean) if std is None else f"{format_percent(mean)} ± {format_percent(std)}"


def _format_verdict(difference: PairedDifference) -> str:
    if difference.is_inconclusive:
        return "no verdict: too few objects" if difference.interval else "no verdict: one group"
    if not difference.significant:
        return "cannot tell them apart"
    return "B is better" if difference.difference > 0 else "A is better"
