"""Tables in GitHub Flavored Markdown."""

import re
from collections.abc import Sequence

from weatherbench.reports.tables import ReportSection, ReportTable, TableCell
from weatherbench.utils.formatting import remove_control_characters

_HTML_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_HIGHLIGHT_FORMATS = {"best": "**{}**", "second": "<ins>{}</ins>", None: "{}"}


def escape_markdown(text: str) -> str:
    """Escape `text` so that it starts no emphasis, link, tag, formula, table cell or list."""
    text = re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", remove_control_characters(text).strip())
    text = re.sub("[&<>]", lambda match: _HTML_ENTITIES[match[0]], text)
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] |--))", r"\1\\", text)


def format_markdown(sections: Sequence[ReportSection], show_intervals: bool, heading_level: int | None = 2) -> str:
    """Return `sections` as Markdown, with confidence intervals if `show_intervals`.

    `heading_level` is the level of the section titles; None omits them.
    """
    blocks = []
    for section in sections:
        if heading_level:
            blocks.append(f"{'#' * heading_level} {escape_markdown(section.title)}")
        blocks.append(escape_markdown(", ".join(section.summary)))
        blocks += [f"> {escape_markdown(warning)}" for warning in section.warnings]
        blocks.append(escape_markdown(" ".join(section.findings)))
        for table in section.split_tables():
            blocks += [escape_markdown(table.caption), _format_table(table, show_intervals)]
        blocks.append("\n".join(f"- {escape_markdown(note)}" for note in section.get_notes()))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_table(table: ReportTable, show_intervals: bool) -> str:
    def format_cell(cell: TableCell) -> str:
        text = _HIGHLIGHT_FORMATS[cell.highlight].format(escape_markdown(cell.text))
        return text + cell.format_interval_suffix() if show_intervals else text

    rows = [
        [escape_markdown(column.title) for column in table.columns],
        [":--" if column.is_text else "--:" for column in table.columns],
        *table.format_rows(format_cell),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
