"""The tables of lost AP by error type, and the confusion matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from weatherbench.analysis.breakdowns import DEFAULT_RECALL_SCORE
from weatherbench.analysis.error_analysis import ConditionErrors, compute_errors
from weatherbench.metrics.error_types import ERROR_TYPES
from weatherbench.reports.groups import ReportEntry, RunGroup, group_runs
from weatherbench.reports.tables import (
    ReportTable,
    TableCell,
    TableColumn,
    build_method_column,
    build_percent_cell,
    build_text_column,
)
from weatherbench.reports.text_grid import format_grid
from weatherbench.runs.store import Run
from weatherbench.utils.formatting import remove_control_characters

MAX_MATRIX_CLASSES = 20  # with more, the table lists the most frequent confusions
MAX_LISTED_CONFUSIONS = 20
UNDETECTED_LABEL, BACKGROUND_LABEL = "(not detected)", "(no object)"  # the last column and the last row of a matrix


@dataclass
class ErrorCache:
    """Computes the errors of each run of a report once. `min_score` is the threshold of the confusion matrices."""

    min_score: float = DEFAULT_RECALL_SCORE
    _errors_by_run: dict[Run, dict[str, ConditionErrors]] = field(default_factory=dict)

    def get_score_threshold(self, entry: ReportEntry) -> float:
        """Return the score threshold in effect in the confusion matrices of `entry`, which may exceed `min_score`."""
        record, inference = entry.record, entry.record.method.inference
        return max(self.min_score, record.protocol.score_floor or 0, inference.conf if inference else 0)

    def get_seed_errors(self, entry: ReportEntry, condition: str) -> list[ConditionErrors]:
        """Return the errors of each run of `entry` in `condition`. It is empty unless all have predictions there."""
        runs = [seed.run for seed in entry.runs if seed.run and seed.get_matches]
        if len(runs) < len(entry.runs) or condition not in entry.record.conditions:
            return []
        for run in runs:
            if run not in self._errors_by_run:
                self._errors_by_run[run] = compute_errors(run, self.min_score)
        return [self._errors_by_run[run][condition] for run in runs]

    def get_lost_ap(self, entry: ReportEntry, condition: str) -> dict[str, float]:
        """Return the lost AP by error type, averaged over any seeds. It is empty without predictions or objects."""
        seed_losses = [errors.lost_ap for errors in self.get_seed_errors(entry, condition) if errors.lost_ap]
        return {name: fmean(losses[name] for losses in seed_losses) for name in ERROR_TYPES} if seed_losses else {}


def format_error_types(run: Run) -> str:
    """Return the lost AP of `run` by condition and error type for a terminal, or "" if it has no predictions."""
    lines = []
    for table in build_error_tables(group_runs([run])[0], ErrorCache()):
        header = [column.title for column in table.columns]
        lines += [table.caption, "", *format_grid(header, table.format_rows(lambda cell: cell.text))]
    return "\n".join(map(remove_control_characters, lines))


def build_error_tables(group: RunGroup, cache: ErrorCache) -> Iterator[ReportTable]:
    """Yield the lost AP of `group` in a table for each entry or one for each condition, whichever makes fewer."""
    rows = [
        (index, condition)
        for index, entry in enumerate(group.entries)
        for condition in group.conditions
        if cache.get_lost_ap(entry, condition)
    ]
    entry_indices, conditions = dict.fromkeys(row[0] for row in rows), dict.fromkeys(row[1] for row in rows)

    def build_table(name: str, scope: str, key_column: TableColumn, table_rows: list[tuple[int, str]]) -> ReportTable:
        scores = [group.entries[index].record.conditions[condition].map50 for index, condition in table_rows]
        losses = [cache.get_lost_ap(group.entries[index], condition) for index, condition in table_rows]
        columns = [key_column, TableColumn(group.metric_name, list(map(build_percent_cell, scores)))]
        for error_type in ERROR_TYPES:
            cells = [
                replace(build_percent_cell(loss[error_type]), shading_score=1 - loss[error_type]) for loss in losses
            ]
            columns.append(TableColumn(error_type.replace("_", " "), cells))
        caption = (
            f"Points of {group.metric_name} lost to each error type {scope}: what fixing that type alone would add. "
            "They need not sum to the whole loss."
        )
        return ReportTable(name, caption, columns, "errors", [index for index, _ in table_rows], key_column_count=1)

    if len(entry_indices) <= len(conditions):
        for index in entry_indices:
            label, table_rows = group.entries[index].label, [row for row in rows if row[0] == index]
            key_column = build_text_column("condition", [condition for _, condition in table_rows])
            yield build_table(label, f"by {label}", key_column, table_rows)
    else:
        for condition in conditions:
            table_rows = [row for row in rows if row[1] == condition]
            key_column = build_method_column([group.entries[index].label for index, _ in table_rows])
            yield build_table(condition, f"in {condition}", key_column, table_rows)


def build_confusion_tables(group: RunGroup, cache: ErrorCache) -> Iterator[ReportTable]:
    """Yield the confusion matrix of each entry of `group` in each condition. Those of seeds are summed."""
    for index, entry in enumerate(group.entries):
        for condition in group.conditions:
            if not (seed_errors := cache.get_seed_errors(entry, condition)):
                continue
            matrix = np.sum([errors.confusion for errors in seed_errors], axis=0)
            if not matrix.any():
                continue
            classes = seed_errors[0].classes
            scope = f"{entry.label} in {condition}, at a score of {cache.get_score_threshold(entry):g} or more"
            if entry.seeds:
                scope += ", summed over the seeds"
            if len(classes) <= MAX_MATRIX_CLASSES:
                caption = f"Confusion matrix of {scope}. Rows are ground truth, and columns are predictions."
                columns = _build_matrix_columns(classes, matrix)
            else:
                caption = f"The most frequent confusions of {scope}. The CSV format has the whole matrix."
                columns = _build_confusion_list_columns(classes, matrix)
            if row_count := len(columns[0].cells):
                yield ReportTable(condition, caption, columns, "confusion", [index] * row_count, key_column_count=1)


ERROR_TABLE_BUILDERS = {"errors": build_error_tables, "confusion": build_confusion_tables}


def list_confusions(classes: Sequence[str], matrix: NDArray[np.int64]) -> list[tuple[str, str, int]]:
    """Return the ground-truth name, the predicted name and the count of each nonzero cell of `matrix`."""
    row_names, column_names = [*classes, BACKGROUND_LABEL], [*classes, UNDETECTED_LABEL]
    return [(row_names[row], column_names[column], int(matrix[row, column])) for row, column in np.argwhere(matrix)]


def _remove_diagonal(matrix: NDArray[np.int64]) -> NDArray[np.int64]:
    return matrix - np.diag(matrix.diagonal())


def _build_count_cell(count: int, max_error_count: int) -> TableCell:
    return TableCell(f"{count:,}", count, shading_score=1 - count / max(max_error_count, 1))


def _build_matrix_columns(classes: Sequence[str], matrix: NDArray[np.int64]) -> list[TableColumn]:
    max_error_count = int(_remove_diagonal(matrix).max())
    columns = [build_text_column("ground truth", [*classes, BACKGROUND_LABEL])]
    for index, (name, counts) in enumerate(zip([*classes, UNDETECTED_LABEL], matrix.T.tolist(), strict=True)):
        cells = [_build_count_cell(count, max_error_count) for count in counts]
        cells[index] = replace(cells[index], shading_score=None) if index < len(classes) else TableCell("")
        columns.append(TableColumn(name, cells))
    return columns


def _build_confusion_list_columns(classes: Sequence[str], matrix: NDArray[np.int64]) -> list[TableColumn]:
    confusions = sorted(list_confusions(classes, _remove_diagonal(matrix)), key=lambda confusion: -confusion[2])
    confusions = confusions[:MAX_LISTED_CONFUSIONS]
    return [
        build_text_column("ground truth", [name for name, _, _ in confusions]),
        build_text_column("prediction", [name for _, name, _ in confusions]),
        TableColumn("count", [_build_count_cell(count, confusions[0][2]) for _, _, count in confusions]),
    ]
