"""Tables for a terminal."""

from collections.abc import Sequence

from weatherbench.reports.tables import ReportSection, TableCell
from weatherbench.reports.text_grid import format_grid
from weatherbench.utils.formatting import remove_control_characters

_HIGHLIGHT_PREFIXES = {"best": "*", "second": "^", None: ""}


def format_text(sections: Sequence[ReportSection], show_intervals: bool) -> str:
    """Return `sections` as plain text, with confidence intervals if `show_intervals`."""

    def format_cell(cell: TableCell) -> str:
        text = _HIGHLIGHT_PREFIXES[cell.highlight] + cell.text
        return text + cell.format_interval_suffix() if show_intervals else text

    lines = []
    for section in sections:
        lines += [f"{section.title}: {', '.join(section.summary)}", *section.warnings, ""]
        if section.findings:
            lines += [*section.findings, ""]
        for table in section.split_tables():
            header = [column.title for column in table.columns]
            lines += [table.caption, "", *format_grid(header, table.format_rows(format_cell)), ""]
        lines += [*section.get_notes(best_style="marked *", second_style="^"), ""]
    return "\n".join(map(remove_control_characters, lines))
