"""Decides whether a stored Markdown page agrees with its board, including pages that earlier versions wrote."""

import re
from collections.abc import Iterator, Sequence

from weatherbench.leaderboards.board import Leaderboard
from weatherbench.leaderboards.ranking import build_row_entries
from weatherbench.reports.groups import SIZE_SUFFIX_PATTERN, RunGroup, collect_seed_estimates
from weatherbench.reports.renderers.markdown import escape_markdown
from weatherbench.reports.score_tables import build_section
from weatherbench.utils.formatting import format_percent
from weatherbench.utils.generated_files import is_legacy_output, sign_text

LAYOUT_COMMENT = "<!-- layout 2 -->\n"
"""Marks a page that is compared word for word. A page without it has a row for each run, under its record's name."""

_SCORE_PATTERN = re.compile(r"(?:\*\*|<ins>)?(\d+\.\d+)(?:\*\*|</ins>)?")

type Score = tuple[str, str, str]
"""A method's name, a condition or a class, and a number as it is printed."""


def is_page_current(actual: str, expected: str, board: Leaderboard | None) -> bool:
    """Return whether the stored page `actual` is unedited and states the same as the unsigned page `expected`.

    `board` is the loaded board that the page shows, or None for the index.
    """
    if not is_legacy_output(actual.encode()) and actual != sign_text(actual):
        return False
    if LAYOUT_COMMENT.strip() in actual:
        return actual.splitlines() == sign_text(expected).splitlines()
    if board is None:
        return _parse_links(actual) == _parse_links(expected) and _parse_scores(actual) == _parse_scores(expected)
    actual_scores, expected_scores = _parse_scores(actual), set(_compute_run_scores(board))
    return actual_scores <= expected_scores and _get_names(actual_scores) == _get_names(expected_scores)


def _compute_run_scores(board: Leaderboard) -> Iterator[Score]:
    """Yield every score that a page of `board` without `LAYOUT_COMMENT` can contain."""
    group = RunGroup(build_row_entries(board))
    if not group.entries:
        return
    for table in build_section(group).split_tables():
        header = [escape_markdown(column.title) for column in table.columns]
        yield from _find_scores(header, table.format_rows(lambda cell: escape_markdown(cell.text)))
    for entry in group.entries:
        common = collect_seed_estimates(entry.runs).common
        overall_score = group.get_overall_score(entry)[0]
        scores = [overall_score, overall_score, common.mean.value if common else None]
        header = ["method", "mPC", escape_markdown(group.metric_name), "common classes"]
        yield from _find_scores(header, [[escape_markdown(entry.label), *map(format_percent, scores)]])


def _get_names(scores: set[Score]) -> set[str]:
    return {name for name, _, _ in scores}


def _parse_links(page: str) -> set[str]:
    return set(re.findall(r"^- \[.*?\]\((\S+/README\.md)\)", page, re.MULTILINE))


def _parse_scores(page: str) -> set[Score]:
    """Return each decimal number in the tables of `page`."""
    scores: set[Score] = set()
    for block in "\n".join(page.splitlines()).split("\n\n"):
        header, *rows = (line.removeprefix("| ").removesuffix(" |").split(" | ") for line in block.split("\n"))
        scores.update(_find_scores(header, rows))
    return scores


def _find_scores(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[Score]:
    if "budget" in header:  # the board's own text
        return
    for row in rows:
        cells = dict(zip(header, row, strict=False))
        for title, text in cells.items():
            if title not in ("method", "preprocessor", "detector") and (match := _SCORE_PATTERN.fullmatch(text)):
                name, key = (cells["method"], title) if "method" in cells else (title, row[0])
                yield SIZE_SUFFIX_PATTERN.sub("", name), key, match[1]
