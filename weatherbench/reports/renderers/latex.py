"""Tables in LaTeX: a document that needs only graphicx, or one bare booktabs table."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import batched, groupby
from textwrap import shorten

from weatherbench.reports.tables import ReportSection, ReportTable, TableCell
from weatherbench.utils.formatting import remove_control_characters

MAX_COLUMNS = 14  # beside the key columns
MAX_LINE_CHARACTERS = 200  # of those columns; such a table is scaled to about half size
MAX_ROWS = 40  # that fit a page under the longest caption; a row with confidence intervals counts as two
MAX_WARNING_CHARACTERS = 600  # in a caption
MAX_PENDING_FLOATS = 16  # LaTeX fails with too many unplaced floats
_PREAMBLE = r"""\documentclass{article}
\usepackage{graphicx}
\setlength{\textwidth}{17cm}\setlength{\oddsidemargin}{-0.5cm}
\setlength{\textheight}{23cm}\setlength{\topmargin}{-1.5cm}
\begin{document}"""
_HIGHLIGHT_FORMATS = {"best": r"\textbf{%s}", "second": r"\underline{%s}", None: "%s"}
_SYMBOL_ESCAPES = {
    **{symbol: "\\" + symbol for symbol in "&%#_{}"},
    **{symbol: "{" + symbol + "}" for symbol in "[]*"},  # each would be read as an option of a \\ before it
    **{symbol: rf"\texttt{{\char{ord(symbol)}}}" for symbol in '"`^~'},
    "$": r"{\char36}",
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"$\times$",
    "−": "$-$",
    "†": r"$\dagger$",
    "±": r"$\pm$",
    "‡": r"$\ddagger$",
    "§": r"\S{}",
    "–": r"\textendash{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_ACCENT_COMMANDS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escape_latex(text: str) -> str:
    """Return ASCII LaTeX for `text`. A character that the standard fonts lack becomes its code point, as [U+4E2D]."""
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_character, remove_control_characters(text))))


def _escape_character(character: str) -> str:
    if character in _SYMBOL_ESCAPES or character.isascii():
        return _SYMBOL_ESCAPES.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(accents) == 1 and accents[0] in _ACCENT_COMMANDS:
        return f"\\{_ACCENT_COMMANDS[accents[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def format_latex(sections: Sequence[ReportSection], show_intervals: bool) -> str:
    """Return `sections` as a LaTeX document, with confidence intervals if `show_intervals`."""
    blocks = [_PREAMBLE]
    for section in sections:
        blocks.append(rf"\section*{{{escape_latex(section.title)}}}")
        blocks += [
            rf"\noindent {escape_latex(note)}" for note in (*section.findings, *section.warnings, *section.get_notes())
        ]
        subtables = [subtable for table in section.tables for subtable in _split_for_page(table, show_intervals)]
        for batch in batched(subtables, MAX_PENDING_FLOATS):
            blocks += [*(_format_table(table, section, show_intervals) for table in batch), r"\clearpage"]
    return "\n\n".join([*blocks, r"\end{document}"]) + "\n"


def _split_for_page(table: ReportTable, show_intervals: bool) -> list[ReportTable]:
    title_width = max(len(column.title) for column in table.columns[table.key_column_count :]) + 2
    max_columns = max(min(MAX_COLUMNS, MAX_LINE_CHARACTERS // title_width), 1)
    return table.split(max_columns, MAX_ROWS // 2 if show_intervals and table.has_intervals else MAX_ROWS)


def _format_table(table: ReportTable, section: ReportSection, show_intervals: bool) -> str:
    def format_cell(cell: TableCell) -> str:
        text = _format_cell_text(cell)
        if not (show_intervals and cell.interval):
            return text
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\[-3pt]{{\scriptsize {cell.interval}}}\end{{tabular}}"

    # The warnings are in each caption so that they are copied with the table.
    warning_width = MAX_WARNING_CHARACTERS // max(len(section.warnings), 1)
    warnings = [shorten(warning, warning_width) for warning in section.warnings]
    caption = " ".join([table.caption, f"On {section.title}: {', '.join(section.summary)}.", *warnings])
    footer = [" & ".join(table.footer) + r" \\", r"\hline"] if table.footer else []
    return "\n".join(
        [
            r"\begin{table}[!htbp]",
            r"\centering\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escape_latex(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            _format_tabular_start(table),
            r"\hline",
            " & ".join(escape_latex(column.title) for column in table.columns) + r" \\",
            r"\hline",
            *(" & ".join(map(format_cell, row)) + r" \\" for row in table.rows),
            r"\hline",
            *footer,
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )


def format_booktabs(section: ReportSection, column_groups: Sequence[str], row_group_starts: Collection[int]) -> str:
    """Return the only table of `section` as a `tabular` for `\\input`, after its caption and notes as comments.

    Args:
        section: The table and its texts.
        column_groups: The title above each column. Equal neighbors share one, and "" is none.
        row_group_starts: The indices of the rows to draw a rule above.
    """
    (table,) = section.tables
    titles: list[str] = []
    rules, start = [], 1
    for title, columns in groupby(column_groups):
        width = len(list(columns))
        titles.append(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(title)}}}")
        if title:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    comments = [
        r"Needs \usepackage{booktabs}.",
        *map(escape_latex, (table.caption, *section.warnings, *section.get_notes())),
    ]
    lines = [
        *(f"% {comment}" for comment in comments),
        _format_tabular_start(table),
        r"\toprule",
        " & ".join(titles) + r" \\",
        " ".join(rules),
        " & ".join(escape_latex(column.title) for column in table.columns) + r" \\",
    ]
    for index, row in enumerate(table.rows):
        if index == 0 or index in row_group_starts:
            lines.append(r"\midrule")
        lines.append(" & ".join(map(_format_cell_text, row)) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]) + "\n"


def _format_cell_text(cell: TableCell) -> str:
    return _HIGHLIGHT_FORMATS[cell.highlight] % escape_latex(cell.text)


def _format_tabular_start(table: ReportTable) -> str:
    return rf"\begin{{tabular}}{{{''.join('l' if column.is_text else 'r' for column in table.columns)}}}"
