"""The tables of mAP and recall by distance bin and by size bin."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from weatherbench.analysis.breakdowns import BinScores, Breakdown, compute_breakdowns, get_breakdown_protocol
from weatherbench.analysis.seed_means import average_breakdowns
from weatherbench.reports.formatting import format_range
from weatherbench.reports.groups import ReportEntry, RunGroup
from weatherbench.reports.tables import (
    ReportTable,
    TableCell,
    TableColumn,
    build_method_column,
    build_score_cell,
    build_text_column,
)

DIMENSION_DESCRIPTIONS = {
    "distance": (
        "distance from the camera. A false positive counts where an object of its class and height would stand."
    ),
    "size": "size, the square root of the box's area in the source's pixels.",
}


@dataclass(frozen=True)
class BreakdownOptions:
    """Which breakdowns a report computes."""

    bin_edges: Mapping[str, Sequence[float] | None]  # by dimension (distance, size); None selects the default edges
    recall_score: float  # the score threshold for recall


class _BinRow(NamedTuple):
    entry_index: int
    bin_name: str
    scores: dict[str, BinScores]  # by condition


def compute_entry_breakdowns(entry: ReportEntry, options: BreakdownOptions) -> dict[str, Breakdown]:
    """Return the breakdown of `entry` for each dimension in `options`. It is empty if `entry` has no predictions."""
    if entry.seeds:
        seed_breakdowns = [compute_entry_breakdowns(seed, options) for seed in entry.seeds]
        return average_breakdowns(seed_breakdowns) if all(seed_breakdowns) else {}
    if not (entry.run and entry.get_matches and options.bin_edges):
        return {}
    return compute_breakdowns(entry.run, options.bin_edges, options.recall_score)


def build_breakdown_tables(group: RunGroup, options: BreakdownOptions) -> Iterator[ReportTable]:
    """Yield an mAP table and a recall table of `group` for each dimension in `options` that its labels support."""
    entry_breakdowns = [compute_entry_breakdowns(entry, options) for entry in group.entries]
    for dimension in options.bin_edges:
        if rows := list(_collect_rows([breakdowns.get(dimension, {}) for breakdowns in entry_breakdowns])):
            yield from _build_dimension_tables(group, dimension, rows, options.recall_score)


def _collect_rows(breakdowns: list[Breakdown]) -> Iterator[_BinRow]:
    """Yield a row for each entry and each bin that contains objects."""
    for entry_index, breakdown in enumerate(breakdowns):
        for bin_name in dict.fromkeys(name for bins in breakdown.values() for name in bins):
            scores = {condition: bins[bin_name] for condition, bins in breakdown.items()}
            if any(bin_scores.objects for bin_scores in scores.values()):
                yield _BinRow(entry_index, bin_name, scores)


def _build_dimension_tables(
    group: RunGroup, dimension: str, rows: list[_BinRow], recall_score: float
) -> Iterator[ReportTable]:
    entry_indices = [row.entry_index for row in rows]
    key_columns = [
        build_method_column([group.entries[index].label for index in entry_indices]),
        build_text_column(dimension, [row.bin_name for row in rows]),
        TableColumn("objects", list(map(_build_object_count_cell, rows))),
    ]

    def build_table(metric_name: str, caption: str, build_cell: Callable[[BinScores], TableCell]) -> ReportTable:
        score_columns = [
            TableColumn(condition, [build_cell(row.scores.get(condition, BinScores(0))) for row in rows])
            for condition in group.conditions
        ]
        columns = [*key_columns, *score_columns]
        return ReportTable(
            f"{metric_name} by {dimension}", caption, columns, dimension, entry_indices, len(key_columns)
        )

    run_protocol = group.reference_record.protocol
    protocol = get_breakdown_protocol(run_protocol)
    protocol_suffix = f" ({protocol.name})" if protocol != run_protocol else ""
    yield build_table(
        protocol.metric,
        f"{protocol.metric}{protocol_suffix} in percent, by {DIMENSION_DESCRIPTIONS[dimension]} "
        "A bin's mean is over the classes that it contains.",
        lambda scores: build_score_cell(scores.map50, scores.map50_ci),
    )
    score_threshold = max(recall_score, protocol.score_floor or 0)
    yield build_table(
        "recall",
        f"Recall in percent, by {dimension}: the ground-truth objects that are detected "
        f"with a score of {score_threshold:g} or more.",
        lambda scores: build_score_cell(scores.recall, scores.recall_ci),
    )


def _build_object_count_cell(row: _BinRow) -> TableCell:
    counts = [scores.objects for scores in row.scores.values()]
    return TableCell(format_range(counts), max(counts))
