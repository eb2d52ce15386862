"""The results that the papers report. They are stored as text, not as records, so they cannot be ranked."""

from pathlib import Path

from msgspec import Struct

from weatherbench.reports.tables import ReportSection, ReportTable, TableCell, TableColumn
from weatherbench.utils.serialization import convert_to_type, read_yaml

QUOTED_NOTICE = (
    "These numbers are quoted as their authors give them. weatherbench did not measure them and cannot verify them. "
    "Their images, training and protocols differ from the boards', so they are never ranked with measured rows."
)


class _QuotedTable(Struct, forbid_unknown_fields=True):
    caption: str
    text_column_count: int  # the leading columns; the others are numeric
    rows: list[str]  # the header first; cells are separated by |


class _Paper(Struct, forbid_unknown_fields=True):
    title: str
    tables: list[_QuotedTable]
    protocol: list[str]


def build_quoted_sections() -> list[ReportSection]:
    """Return a section for each paper in quoted.yaml."""
    path = Path(__file__).with_name("quoted.yaml")
    return [
        ReportSection(f"{name} (quoted)", [paper.title], [], list(map(_build_table, paper.tables)), paper.protocol)
        for name, paper in convert_to_type(read_yaml(path), dict[str, _Paper], path).items()
    ]


def _build_table(table: _QuotedTable) -> ReportTable:
    rows = [[text.strip() for text in row.split("|")] for row in table.rows]
    columns = []
    for index, (title, *texts) in enumerate(zip(*rows, strict=True)):
        is_text = index < table.text_column_count
        columns.append(TableColumn(title, list(map(TableCell, texts)), is_text, is_row_header=title == "method"))
    return ReportTable("Quoted", f"Quoted: {table.caption}", columns)
