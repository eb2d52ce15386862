"""The tables of each preprocessor's gain over the same detector alone, with its verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from weatherbench.analysis.comparison import PairedDifference
from weatherbench.reports.gains import Gain, Verdict, compute_gains
from weatherbench.reports.groups import RunGroup
from weatherbench.reports.notes import NO_VERDICT_NOTE
from weatherbench.reports.tables import ReportTable, TableCell, TableColumn, build_method_column, build_text_column
from weatherbench.utils.formatting import MISSING_VALUE, format_interval, format_percent

SIGNIFICANT_MARK = "‡"


def build_gain_tables(group: RunGroup) -> Iterator[ReportTable]:
    """Yield the gains in the overall score of `group`, and those in each condition if it has several."""
    if not (gains := compute_gains(group)):
        return
    index_by_id = {id(entry): index for index, entry in enumerate(group.entries)}
    entry_indices = [index_by_id[id(gain.entry)] for gain in gains]
    method_column = build_method_column([gain.entry.label for gain in gains])
    differences = [gain.difference for gain in gains]
    caption = f"Gain in {group.overall_metric_name} over the same detector alone, in points, on the same images."
    columns = [
        method_column,
        build_text_column("baseline", list(map(_format_baseline, gains))),
        TableColumn("gain", list(map(build_gain_cell, differences))),
        TableColumn("95% interval", [_build_interval_cell(difference) for difference in differences]),
        build_text_column("verdict", [gain.verdict for gain in gains]),
    ]
    common_differences = [difference.common for difference in differences]
    if any(common_differences):
        columns += [
            TableColumn("gain in common classes", list(map(build_gain_cell, common_differences))),
            build_text_column("verdict on those", [gain.common_verdict or MISSING_VALUE for gain in gains]),
        ]
        caption += " The common classes leave out those that have too few objects."
    if correction_note := describe_correction(gains):
        caption += f" {correction_note}"
    if any(gain.verdict is Verdict.INCONCLUSIVE for gain in gains):
        caption += f" {NO_VERDICT_NOTE}"
    yield ReportTable(group.overall_metric_name, caption, columns, entry_indices=entry_indices)

    if len(group.conditions) > 1:
        caption = (
            f"Gain in {group.metric_name} over the same detector alone, in points. "
            f"{SIGNIFICANT_MARK} marks a paired 95% confidence interval that excludes 0, without a correction "
            "for multiple comparisons."
        )
        columns = [method_column, *_build_condition_columns(group.conditions, gains)]
        yield ReportTable("by condition", caption, columns, entry_indices=entry_indices, key_column_count=1)


def build_gain_cell(difference: PairedDifference | None) -> TableCell:
    """Return a cell with the signed `difference` in points."""
    value = difference.difference if difference else None
    return TableCell(format_percent(value, "+"), value)


def describe_correction(gains: Sequence[Gain]) -> str | None:
    """Return the sentence that explains "may help" and "may hurt", or None if no verdict of `gains` is either."""
    verdicts = {verdict for gain in gains for verdict in (gain.verdict, gain.common_verdict)}
    if verdicts.isdisjoint({Verdict.MAY_HELP, Verdict.MAY_HURT}):
        return None
    return "A verdict of may help or may hurt is significant alone, but not after correcting for multiple comparisons."


def _format_baseline(gain: Gain) -> str:
    if len(gain.baseline_runs) == len(gain.baseline.runs):
        return gain.baseline.label
    return "; ".join(run.label for run in gain.baseline_runs)


def _build_interval_cell(difference: PairedDifference) -> TableCell:
    interval = difference.interval
    return TableCell(format_interval(interval, "+"), interval[0] if interval else None)


def _build_condition_columns(conditions: Sequence[str], gains: Sequence[Gain]) -> Iterator[TableColumn]:
    for condition in conditions:
        differences = [gain.conditions.get(condition) for gain in gains]
        if any(differences):
            yield TableColumn(condition, list(map(_build_marked_cell, differences)))


def _build_marked_cell(difference: PairedDifference | None) -> TableCell:
    cell = build_gain_cell(difference)
    if difference is None or difference.interval is None:
        return cell
    text = f"{SIGNIFICANT_MARK} {cell.text}" if difference.significant else cell.text
    return replace(cell, text=text, interval=format_interval(difference.interval, "+"))
