"""Ranks a board's methods, and finds the pairs whose difference is not significant."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from weatherbench.analysis.comparison import PairedDifference
from weatherbench.analysis.seed_spread import SeedEstimates
from weatherbench.leaderboards.board import Leaderboard
from weatherbench.leaderboards.provenance import build_provenance_table, format_ranks, is_provenance_note
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.matches import Matches
from weatherbench.reports.gain_tables import build_gain_cell, describe_correction
from weatherbench.reports.gains import Gain, compute_gains
from weatherbench.reports.groups import ReportEntry, RunGroup, collect_seed_estimates, merge_seeds
from weatherbench.reports.notes import NO_VERDICT_NOTE, RPC_DEFINITION
from weatherbench.reports.score_tables import append_std, build_section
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
from weatherbench.runs.relative_scores import get_adverse_conditions, is_unpaired
from weatherbench.utils.formatting import MISSING_VALUE, format_interval

RANKING_DECIMALS = 12  # scores that are equal to this many decimals share a rank

type RankedDifferences = list[tuple[int, PairedDifference]]
"""The rank of each other row, and its difference from one row."""


def build_standings(board: Leaderboard) -> tuple[RunGroup, ReportSection]:
    """Return the methods of `board` in rank order, and its tables. At least one row must be loaded."""
    entries = _apply_labels(merge_seeds(build_row_entries(board)), board.config.labels)
    group = RunGroup(sorted(entries, key=lambda entry: (-_get_ranking_score(entry), entry.name)))
    scores = list(map(_get_ranking_score, group.entries))
    ranks = [scores.index(score) + 1 for score in scores]

    section = build_section(group)
    tables = [_build_ranking_table(group, ranks)]
    if budgets := board.config.budgets:
        columns = [build_text_column("rows", list(budgets)), build_text_column("budget", list(budgets.values()))]
        tables.append(ReportTable("Budgets", "What the rows were allowed.", columns, "budgets"))
    # With one condition, the table of the primary metric would repeat the ranking.
    tables += [table for table in section.tables if table.kind != "map" or not group.has_one_condition]
    tables.append(build_provenance_table(group, ranks))
    notes = [note for note in section.notes if not is_provenance_note(note, group)]
    return group, replace(section, title=board.name, tables=tables, notes=notes)


def build_row_entries(board: Leaderboard) -> list[ReportEntry]:
    """Return an entry for each loaded row of `board`, named as in its record."""
    return [
        ReportEntry(
            row.record.method.name,
            row.record,
            partial(_get_primary_matches, row),
            get_estimates=partial(_get_estimates, row),
        )
        for row in board.rows
    ]


def _get_primary_matches(row: LeaderboardRow, condition: str) -> Matches:
    return row.get_matches(condition).primary_matches


def _get_estimates(row: LeaderboardRow) -> dict[str, BootstrapEstimate]:
    _, estimates = row.recomputed
    return estimates


def _apply_labels(entries: list[ReportEntry], labels: Mapping[str, str]) -> list[ReportEntry]:
    """Return `entries` named by `labels`. A label that is another entry's name is followed by the entry's own."""
    name_counts = Counter(labels.get(entry.name, entry.name) for entry in entries)

    def apply_label(entry: ReportEntry) -> ReportEntry:
        label = labels.get(entry.name, entry.name)
        return replace(
            entry, name=label if label == entry.name or name_counts[label] == 1 else f"{label} ({entry.name})"
        )

    return list(map(apply_label, entries))


def _get_ranking_score(entry: ReportEntry) -> float:
    return round(collect_seed_estimates(entry.runs).mean.value, RANKING_DECIMALS)


def _build_ranking_table(group: RunGroup, ranks: list[int]) -> ReportTable:
    estimates = [collect_seed_estimates(entry.runs) for entry in group.entries]
    differences = [_compare_with_other_rows(estimate, estimates, ranks) for estimate in estimates]
    # All rows have the same objects and groups, so the non-significant pairs are all inconclusive, or none is.
    is_inconclusive = any(difference.is_inconclusive for row in differences for _, difference in row)
    score_cells, interval_cells, rpc_cells = [], [], []
    for entry in group.entries:
        score, interval = group.get_overall_score(entry)
        score_cells.append(append_std(build_score_cell(score), [group.get_overall_score(run)[0] for run in entry.runs]))
        interval_cells.append(TableCell(format_interval(interval), interval[0] if interval else None))
        rpc_cells.append(append_std(build_percent_cell(group.get_rpc(entry)), [run.rpc for run in entry.runs]))

    sentences = [f"Ranked by {group.expanded_overall_metric_name}, in percent."]
    columns = [
        TableColumn("rank", [TableCell(str(rank), -rank) for rank in ranks]),
        build_method_column(group.labels),
        TableColumn(group.overall_metric_name, score_cells),
        build_text_column(
            "no verdict against" if is_inconclusive else "tied with", list(map(_format_ties, differences))
        ),
        *_build_common_class_columns(estimates, differences),
        TableColumn("95% interval", interval_cells),
    ]
    if any(cell.value is not None for cell in rpc_cells):
        columns.append(TableColumn("rPC", rpc_cells))
        sentences.append(RPC_DEFINITION)
        record = group.reference_record
        if any(is_unpaired(record, condition) for condition in get_adverse_conditions(record)):
            sentences.append("It is unpaired: the conditions hold other scenes than clear.")
    if gains := compute_gains(group):
        columns += _build_gain_columns(group, gains)
        sentences.append("The gain and its verdict are against the same detector alone.")
        sentences += filter(None, [describe_correction(gains)])
    if is_inconclusive:
        sentences += ["The board has too few objects or groups to decide between some rows at 95%.", NO_VERDICT_NOTE]
    else:
        sentences += [
            "A row is tied with the ranks from which a paired bootstrap cannot tell it apart at 95%.",
            "That test is sharper than the overlap of two rows' own confidence intervals.",
        ]
    if any(entry.seeds for entry in group.entries):
        sentences.append("Ties and verdicts count the spread between seeds.")
    return ReportTable("Ranking", " ".join(sentences), columns, "ranking")


def _compare_with_other_rows(
    row_estimates: SeedEstimates, estimates: list[SeedEstimates], ranks: list[int]
) -> RankedDifferences:
    return [
        (rank, PairedDifference.from_seeds(row_estimates, other))
        for rank, other in zip(ranks, estimates, strict=True)
        if other is not row_estimates
    ]


def _build_gain_columns(group: RunGroup, gains: list[Gain]) -> list[TableColumn]:
    gain_by_entry_id = {id(gain.entry): gain for gain in gains}
    row_gains = [gain_by_entry_id.get(id(entry)) for entry in group.entries]
    return [
        TableColumn("gain", [build_gain_cell(gain.difference if gain else None) for gain in row_gains]),
        build_text_column("verdict", [gain.verdict if gain else MISSING_VALUE for gain in row_gains]),
    ]


def _build_common_class_columns(
    estimates: list[SeedEstimates], differences: list[RankedDifferences]
) -> list[TableColumn]:
    """Return the columns that compare the rows without the sparse classes. Empty unless the board has both kinds."""
    common = [[(rank, difference.common) for rank, difference in row if difference.common] for row in differences]
    if not any(common):
        return []
    common_estimates = filter(None, (estimate.common for estimate in estimates))
    cells = [append_std(build_score_cell(estimate.mean.value), estimate.scores) for estimate in common_estimates]
    return [
        TableColumn("common classes", cells),
        build_text_column("tied on those with", list(map(_format_ties, common))),
    ]


def _format_ties(differences: RankedDifferences) -> str:
    """Return the ranks in `differences` from which a row does not differ significantly."""
    return format_ranks([rank for rank, difference in differences if not difference.significant])
