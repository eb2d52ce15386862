"""The tables of detection scores, image quality and cost, with a row for each run of a group."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf

from weatherbench.analysis.seed_spread import compute_std
from weatherbench.registry.protocols import SUB_METRICS, SubMetric
from weatherbench.reports.formatting import format_psnr
from weatherbench.reports.gain_tables import build_gain_tables
from weatherbench.reports.group_notes import build_group_notes, build_group_warnings, summarize_group
from weatherbench.reports.groups import ReportEntry, RunGroup
from weatherbench.reports.notes import MPC_EXPANSION
from weatherbench.reports.tables import (
    ReportSection,
    ReportTable,
    TableCell,
    TableColumn,
    build_method_column,
    build_percent_cell,
    build_score_cell,
    build_text_column,
)
from weatherbench.runs.record import ConditionResult
from weatherbench.runs.relative_scores import compute_change, compute_change_interval, is_unpaired
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.utils.formatting import MISSING_VALUE, format_decimal, format_interval, format_percent

MAX_CLASS_COLUMNS = 20  # with more classes, each is a row


def build_section(group: RunGroup, kinds: Collection[str] | None = None) -> ReportSection:
    """Return the non-empty tables of `group` with its notes. `kinds` selects keys of `TABLE_BUILDERS`; None is all."""
    tables = [
        replace(table, kind=kind)
        for kind, build_tables in TABLE_BUILDERS.items()
        if kinds is None or kind in kinds
        for table in build_tables(group)
        if len(table.columns) > 1
    ]
    return ReportSection(
        group.title, summarize_group(group), build_group_warnings(group), tables, build_group_notes(group)
    )


def append_std(
    cell: TableCell, values: Sequence[float | None], format_std: Callable[[float], str] = format_percent
) -> TableCell:
    """Return `cell`, which shows the mean of the seeds' `values`, with their standard deviation if they have one."""
    finite_values = [value for value in values if value is not None and value != inf]
    std = compute_std(finite_values) if cell.value is not None and len(finite_values) == len(values) else None
    return cell if std is None else replace(cell, text=f"{cell.text} ± {format_std(std)}")


def _build_primary_metric_tables(group: RunGroup) -> Iterator[ReportTable]:
    columns = _build_condition_columns(group, lambda result: build_score_cell(result.map50, result.map50_ci))
    if group.has_one_condition:
        yield _build_table(group, group.metric_name, f"{group.metric_name} in percent.", columns)
        return
    mpc_column = _build_score_column(group, "mPC", lambda entry: build_score_cell(group.get_mpc(entry), entry.mpc_ci))
    rpc_column = _build_score_column(group, "rPC", lambda entry: build_percent_cell(group.get_rpc(entry)))
    columns += [mpc_column, rpc_column]

    caption = f"{group.metric_name} in percent."
    if any(cell.value is not None for cell in mpc_column.cells):
        caption += f" mPC, the {MPC_EXPANSION}, is its mean over the conditions other than clear."
        if any(cell.value is not None for cell in rpc_column.cells):
            caption += " rPC, the relative performance under corruption, is that mean as a percentage of clear."
        class_sets = {frozenset(result.classes_averaged) for result in _get_results(group)} - {frozenset()}
        if len(class_sets) > 1:
            caption += " The conditions hold different classes, and a mean across them counts only the shared ones."
    yield _build_table(group, group.metric_name, caption, columns)
    yield _build_unpaired_change_table(group)


def _build_unpaired_change_table(group: RunGroup) -> ReportTable:
    """Return the change from clear of each condition that shows other scenes. It has no column for any other."""

    def build_cell(entry: ReportEntry, condition: str) -> TableCell:
        record = entry.record
        if condition not in record.conditions or not is_unpaired(record, condition):
            return TableCell(MISSING_VALUE)
        change, interval = compute_change(record, condition), compute_change_interval(record, condition)
        cell = TableCell(format_percent(change, "+"), change, format_interval(interval, "+") if interval else "")
        return append_std(cell, [compute_change(seed.record, condition) for seed in entry.seeds])

    columns = [TableColumn(name, [build_cell(entry, name) for entry in group.entries]) for name in group.conditions]
    caption = f"{group.metric_name} minus that of clear, in points. Unpaired: the conditions show different scenes."
    return _build_table(group, "Unpaired change from clear", caption, columns)


def _build_sub_metric_tables(group: RunGroup) -> Iterator[ReportTable]:
    def build_cell(sub_metric: SubMetric, result: ConditionResult) -> TableCell:
        return build_score_cell(sub_metric.get_value(result))

    for sub_metric in SUB_METRICS:
        columns = _build_condition_columns(group, partial(build_cell, sub_metric))
        yield _build_table(group, sub_metric.label, f"{sub_metric.label} in percent.", columns)


def _build_class_tables(group: RunGroup) -> Iterator[ReportTable]:
    """Yield a table for each class or one for each condition, whichever makes fewer, with the object counts."""
    metric_name = group.metric_name.replace("mAP", "AP")
    conditions = group.conditions
    object_counts = list(map(group.get_object_counts, conditions))
    classes = dict.fromkeys(name for result in _get_results(group) for name in result.classes_averaged)
    columns_by_class = {name: _build_class_columns(group, name, object_counts) for name in classes}
    if len(classes) <= len(conditions):
        for name, columns in columns_by_class.items():
            yield _build_table(group, name, f"{metric_name} of the class {name}, in percent.", columns)
        return
    for index, condition in enumerate(conditions):
        class_columns = [replace(columns[index], title=name) for name, columns in columns_by_class.items()]
        table = _build_table(
            group, condition, f"{metric_name} of each class in {condition}, in percent.", class_columns
        )
        yield _transpose_class_table(table) if len(classes) > MAX_CLASS_COLUMNS and table.footer else table


def _build_class_columns(group: RunGroup, class_name: str, object_counts: list[dict[str, int]]) -> list[TableColumn]:
    columns = _build_condition_columns(group, lambda result: build_score_cell(result.ap50.get(class_name)))
    return [
        replace(column, object_count=counts.get(class_name))
        for column, counts in zip(columns, object_counts, strict=True)
    ]


def _transpose_class_table(table: ReportTable) -> ReportTable:
    """Return `table`, which has a column for each class, with a row for each class and a column for each method."""
    classes = table.columns[1:]
    counts = [TableCell(text, column.object_count) for text, column in zip(table.footer[1:], classes, strict=True)]
    key_columns = [build_text_column("class", [column.title for column in classes]), TableColumn("objects", counts)]
    score_columns = [TableColumn(method.text, list(cells)) for method, *cells in table.rows]
    return replace(table, columns=[*key_columns, *score_columns], key_column_count=len(key_columns))


def _build_quality_tables(group: RunGroup) -> Iterator[ReportTable]:
    def build_psnr_cell(result: ConditionResult) -> TableCell:
        return TableCell(format_psnr(result), inf if result.mse == 0 else result.psnr)

    def build_columns(
        build_cell: Callable[[ConditionResult], TableCell], decimals: int, higher_is_better: bool = True
    ) -> list[TableColumn]:
        return _build_condition_columns(group, build_cell, higher_is_better, lambda std: format_decimal(std, decimals))

    columns = build_columns(lambda result: _build_decimal_cell(result.mse, 5), 5, higher_is_better=False)
    yield _build_table(group, "MSE", "MSE against the clear image, on a scale of 0 to 1. Lower is better.", columns)
    columns = build_columns(build_psnr_cell, 2)
    yield _build_table(group, "PSNR", "PSNR against the clear image in dB, the mean of each image's own.", columns)
    columns = build_columns(lambda result: _build_decimal_cell(result.ssim, 3), 3)
    yield _build_table(group, "SSIM", "SSIM against the clear image.", columns)


def _build_cost_tables(group: RunGroup) -> Iterator[ReportTable]:
    # No cell is highlighted: latencies from different machines, or from one under load, are not comparable.
    records = [entry.record for entry in group.entries]
    columns = [
        TableColumn(
            "preprocessor parameters", [_build_parameter_cell(record.method.preprocessor) for record in records]
        ),
        TableColumn("detector parameters", [_build_parameter_cell(record.method.detector) for record in records]),
    ]
    latencies: dict[str, list[float | None]] = {
        "preprocessor ms": [record.latency.preprocessor_ms if record.latency else None for record in records],
        "detector ms": [record.latency.detector_ms if record.latency else None for record in records],
        "total ms": [entry.total_latency_ms for entry in group.entries],
    }
    for title, latencies_ms in latencies.items():
        columns.append(TableColumn(title, [_build_decimal_cell(latency_ms, 1) for latency_ms in latencies_ms]))
    columns.append(build_text_column("device", [record.environment.get("device", MISSING_VALUE) for record in records]))
    has_latency = any(record.latency for record in records)
    caption = "Parameters, and median milliseconds for one image at a time." if has_latency else "Parameter counts."
    yield _build_table(group, "Cost", caption, columns)


TABLE_BUILDERS = {
    "map": _build_primary_metric_tables,
    "gain": build_gain_tables,
    "strict": _build_sub_metric_tables,
    "classes": _build_class_tables,
    "quality": _build_quality_tables,
    "cost": _build_cost_tables,
}


def _get_results(group: RunGroup) -> list[ConditionResult]:
    return [result for entry in group.entries for result in entry.record.conditions.values()]


def _build_decimal_cell(value: float | None, decimals: int) -> TableCell:
    return TableCell(format_decimal(value, decimals), value)


def _build_parameter_cell(component: ComponentInfo | None) -> TableCell:
    if component is None or component.parameters is None:
        return TableCell(MISSING_VALUE)
    return TableCell(f"{component.parameters:,}", component.parameters)


def _build_table(group: RunGroup, name: str, caption: str, columns: list[TableColumn]) -> ReportTable:
    non_empty_columns = [column for column in columns if any(cell.text != MISSING_VALUE for cell in column.cells)]
    return ReportTable(name, caption, [build_method_column(group.labels), *non_empty_columns], key_column_count=1)


def _build_condition_columns(
    group: RunGroup,
    build_cell: Callable[[ConditionResult], TableCell],
    higher_is_better: bool = True,
    format_std: Callable[[float], str] = format_percent,
) -> list[TableColumn]:
    def build_entry_cell(condition: str, entry: ReportEntry) -> TableCell:
        result = entry.record.conditions.get(condition)
        return TableCell(MISSING_VALUE) if result is None else build_cell(result)

    return [
        _build_score_column(group, condition, partial(build_entry_cell, condition), higher_is_better, format_std)
        for condition in group.conditions
    ]


def _build_score_column(
    group: RunGroup,
    title: str,
    build_cell: Callable[[ReportEntry], TableCell],
    higher_is_better: bool = True,
    format_std: Callable[[float], str] = format_percent,
) -> TableColumn:
    """Return a highlighted column with a cell for each entry, and the standard deviation between any seeds."""
    column = _build_highlighted_column(group, title, list(map(build_cell, group.entries)), higher_is_better)
    cells = [
        append_std(cell, [build_cell(seed).value for seed in entry.seeds], format_std)
        for cell, entry in zip(column.cells, group.entries, strict=True)
    ]
    return replace(column, cells=cells)


def _build_highlighted_column(
    group: RunGroup, title: str, cells: list[TableCell], higher_is_better: bool = True
) -> TableColumn:
    """Return a column with its two best values highlighted. Values are ranked as printed, so that equal text ties."""
    eligible_indices = [
        index
        for index, entry in enumerate(group.entries)
        if not entry.is_contaminated and cells[index].value is not None
    ]
    ranked_texts = sorted({cells[index].text for index in eligible_indices}, key=float, reverse=higher_is_better)
    cells = list(cells)
    if len(ranked_texts) > 1:
        for index in eligible_indices:
            if cells[index].text == ranked_texts[0]:
                cells[index] = replace(cells[index], highlight="best")
            elif cells[index].text == ranked_texts[1]:
                cells[index] = replace(cells[index], highlight="second")
    return TableColumn(title, cells)
