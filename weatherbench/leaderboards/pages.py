"""The Markdown pages that are committed beside the boards."""

from pathlib import Path
from urllib.parse import quote

from weatherbench.leaderboards.board import Leaderboard, sort_boards
from weatherbench.leaderboards.page_checks import LAYOUT_COMMENT, is_page_current
from weatherbench.leaderboards.quoted_results import QUOTED_NOTICE, build_quoted_sections
from weatherbench.leaderboards.ranking import build_standings
from weatherbench.reports.renderers.markdown import escape_markdown, format_markdown
from weatherbench.utils.generated_files import SIGNATURE_COMMENT
from weatherbench.utils.serialization import read_text

PAGE_FILE = "README.md"


def render_markdown_pages(root: Path, boards: list[Leaderboard], loaded_boards: list[Leaderboard]) -> dict[Path, str]:
    """Return, by path, the index of all `boards` in `root` and the page of each of `loaded_boards`.

    The index contains no measured score, so it needs no rows.
    """
    pages = {root / PAGE_FILE: _render_index(boards)}
    for board in loaded_boards:
        pages[board.directory / PAGE_FILE] = _render_board_page(board)
    return pages


def find_stale_pages(root: Path, boards: list[Leaderboard]) -> list[str]:
    """Return a message for each Markdown page in `root` that differs from what the loaded `boards` give."""
    boards_by_page = {board.directory / PAGE_FILE: board for board in boards}
    return [
        f"{path} is not what the rows give. Run `weatherbench leaderboard build`; if it was edited, delete it first."
        for path, expected in render_markdown_pages(root, boards, boards).items()
        if path.exists() and not is_page_current(read_text(path), expected, boards_by_page.get(path))
    ]


def _render_index(boards: list[Leaderboard]) -> str:
    sorted_boards = sort_boards(boards)
    empty_boards = _format_board_list([board for board in sorted_boards if not board.has_rows])
    return _join_blocks(
        "# Leaderboards",
        _format_board_list([board for board in sorted_boards if board.has_rows]) if boards else "No boards yet.",
        empty_boards and f"## Open for submissions\n\nThese boards have no rows yet.\n\n{empty_boards}",
        "## Quoted from the papers",
        QUOTED_NOTICE,
        format_markdown(build_quoted_sections(), show_intervals=False, heading_level=3),
    )


def _format_board_list(boards: list[Leaderboard]) -> str:
    items = []
    for board in boards:
        link = f"[{escape_markdown(board.name)}]({quote(board.name)}/{PAGE_FILE})"
        items.append(f"- {link} {escape_markdown(board.config.description)}".rstrip())
    return "\n".join(items)


def _render_board_page(board: Leaderboard) -> str:
    body = "No rows yet.\n"
    if board.rows:
        _, section = build_standings(board)
        body = format_markdown([section], show_intervals=False, heading_level=None)
    return _join_blocks(f"# {escape_markdown(board.name)}", escape_markdown(board.config.description), body)


def _join_blocks(*blocks: str) -> str:
    return SIGNATURE_COMMENT + LAYOUT_COMMENT + "\n\n".join(filter(None, blocks))
