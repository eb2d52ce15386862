"""The format-independent model of a table, which every renderer takes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Literal

from weatherbench.runs.record import Interval
from weatherbench.utils.formatting import MISSING_VALUE, format_interval, format_percent

MAX_TEXT_COLUMNS = 24  # numeric columns in a terminal or Markdown table
MIN_SHADING_RANGE = 0.1  # so that scores that are nearly equal get nearly the same shade
WORST_MARK = "!"


@dataclass(frozen=True)
class TableCell:
    """One cell, with the text and the formatting that every renderer uses."""

    text: str
    value: float | None = None  # the sort key; None for text and for a missing number
    interval: str = ""
    highlight: Literal["best", "second"] | None = None
    shading_score: float | None = None  # in [0, 1]; the table's worst cell has the lowest. None is never shaded

    def format_interval_suffix(self) -> str:
        """Return the confidence interval in parentheses after a space, or "" if the cell has none."""
        return f" ({self.interval})" if self.interval else ""


@dataclass(frozen=True)
class TableColumn:
    """One column, with a cell for each row."""

    title: str
    cells: list[TableCell]
    is_text: bool = False  # text is left-aligned, and numbers are right-aligned
    object_count: int | None = None  # of the class that the scores belong to
    is_row_header: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table that is independent of the output format."""

    name: str  # short enough for a tab
    caption: str
    columns: list[TableColumn]
    kind: str = ""
    entry_indices: Sequence[int] = ()  # the group entry of each row; empty if row i is entry i
    key_column_count: int = 0  # the leading columns that identify a row; a table without any is never split

    @property
    def rows(self) -> list[tuple[TableCell, ...]]:
        """The cells of each row."""
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def footer(self) -> list[str]:
        """The row of object counts, or an empty list if no column has one."""
        counts = [column.object_count for column in self.columns[1:]]
        if all(count is None for count in counts):
            return []
        return ["objects", *(MISSING_VALUE if count is None else f"{count:,}" for count in counts)]

    @property
    def has_intervals(self) -> bool:
        """Whether any cell has a confidence interval."""
        return any(cell.interval for column in self.columns for cell in column.cells)

    @cached_property
    def _extreme_cells(self) -> tuple[TableCell, TableCell]:
        """The worst and the best of the shaded cells, of which there must be one."""
        cells = [cell for column in self.columns for cell in column.cells if cell.shading_score is not None]
        cells.sort(key=lambda cell: cell.shading_score or 0)
        return cells[0], cells[-1]

    def compute_shade(self, cell: TableCell) -> float | None:
        """Return the background intensity of `cell`: 0 for the table's best, up to 1 for its worst, or None."""
        if cell.shading_score is None:
            return None
        low, high = (extreme.shading_score or 0 for extreme in self._extreme_cells)
        return (high - cell.shading_score) / max(high - low, MIN_SHADING_RANGE)

    def is_worst(self, cell: TableCell) -> bool:
        """Return whether `cell` prints as the table's worst cell does. None is the worst if all print the same."""
        if cell.shading_score is None:
            return False
        worst, best = self._extreme_cells
        return cell.text == worst.text != best.text

    def mark_worst_cells(self) -> "ReportTable":
        """Return this table with `WORST_MARK` before the text of its worst cells, for formats without color."""

        def mark_cell(cell: TableCell) -> TableCell:
            return replace(cell, text=WORST_MARK + cell.text) if self.is_worst(cell) else cell

        columns = [replace(column, cells=list(map(mark_cell, column.cells))) for column in self.columns]
        return replace(self, columns=columns)

    def format_rows(self, format_cell: Callable[[TableCell], str]) -> list[list[str]]:
        """Return the text of each row, by `format_cell`, and then the footer if there is one."""
        rows = [list(map(format_cell, row)) for row in self.rows]
        return [*rows, self.footer] if self.footer else rows

    def split(self, max_columns: int = MAX_TEXT_COLUMNS, max_rows: int | None = None) -> list["ReportTable"]:
        """Return subtables with at most `max_rows` rows, and `max_columns` columns beside the repeated key columns."""
        if not self.key_column_count:
            return [self]
        key_columns, value_columns = self.columns[: self.key_column_count], self.columns[self.key_column_count :]
        subtables = [
            [replace(column, cells=column.cells[row_slice]) for column in (*key_columns, *value_columns[column_slice])]
            for column_slice in _split_evenly(len(value_columns), max_columns)
            for row_slice in _split_evenly(len(key_columns[0].cells), max_rows)
        ]
        if len(subtables) <= 1:
            return [self]
        return [
            replace(self, caption=f"{self.caption} Part {index} of {len(subtables)}.", columns=columns)
            for index, columns in enumerate(subtables, 1)
        ]


def _split_evenly(length: int, max_length: int | None) -> list[slice]:
    count = ceil(length / max_length) if max_length else 1
    return [slice(length * index // count, length * (index + 1) // count) for index in range(count)]


@dataclass(frozen=True)
class ReportSection:
    """Tables with comparable scores, and the text that accompanies them."""

    title: str
    summary: list[str]  # short phrases, such as the image count
    warnings: list[str]
    tables: list[ReportTable]
    notes: list[str]
    findings: list[str] = field(default_factory=list)  # the sentences that precede the tables

    def get_notes(self, best_style: str = "bold", second_style: str = "underlined") -> list[str]:
        """Return `notes`, preceded by a key to `best_style` and `second_style` if any cell is highlighted."""
        if not any(cell.highlight for table in self.tables for row in table.rows for cell in row):
            return self.notes
        highlight_note = (
            f"For each score, the best method is {best_style} and the second {second_style}, "
            "whether or not the gap is more than chance."
        )
        return [highlight_note, *self.notes]

    def mark_worst_cells(self, kinds: Collection[str]) -> "ReportSection":
        """Return this section with the worst cells marked in its tables of these `kinds`, and a note on the mark."""
        tables = [table.mark_worst_cells() if table.kind in kinds else table for table in self.tables]
        if tables == self.tables:
            return self
        return replace(self, tables=tables, notes=[f"{WORST_MARK} marks the worst cell of a table.", *self.notes])

    def split_tables(self) -> list[ReportTable]:
        """Return the tables, each split to the width of a terminal or a Markdown page."""
        return [subtable for table in self.tables for subtable in table.split()]


def build_text_column(title: str, texts: Sequence[str]) -> TableColumn:
    """Return a left-aligned column with the heading `title` and a cell for each of `texts`."""
    return TableColumn(title, [TableCell(text) for text in texts], is_text=True)


def build_method_column(labels: Sequence[str]) -> TableColumn:
    """Return the column of row headers for the methods with these `labels`."""
    return replace(build_text_column("method", labels), is_row_header=True)


def build_percent_cell(fraction: float | None) -> TableCell:
    """Return an unshaded cell that shows `fraction` in percent."""
    return TableCell(format_percent(fraction), fraction)


def build_score_cell(score: float | None, interval: Interval | None = None) -> TableCell:
    """Return a shaded cell that shows `score` and its confidence `interval`, both fractions of 1, in percent."""
    interval_text = format_interval(interval) if interval and score is not None else ""
    return TableCell(format_percent(score), score, interval_text, shading_score=score)
