"""`leaderboard build`: writes the Markdown pages and a static site."""

from pathlib import Path

from weatherbench.leaderboards.board import (
    DEFAULT_BOARDS_DIRECTORY,
    Leaderboard,
    open_boards,
    require_boards_directory,
    sort_boards,
)
from weatherbench.leaderboards.pages import render_markdown_pages
from weatherbench.leaderboards.quoted_results import QUOTED_NOTICE, build_quoted_sections
from weatherbench.leaderboards.ranking import build_standings
from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.renderers.csv import format_csv
from weatherbench.reports.renderers.html import GroupView, render_template
from weatherbench.utils.generated_files import SIGNATURE_COMMENT, write_generated_files
from weatherbench.utils.locks import lock_directory

DEFAULT_SITE_DIRECTORY = Path("site")


def build_leaderboards(boards: str | Path = DEFAULT_BOARDS_DIRECTORY, out: str | Path = DEFAULT_SITE_DIRECTORY) -> Path:
    """Write the Markdown pages into the directory `boards` and the site into `out`, and return the site's index page.

    Nothing is written unless every row verifies.
    """
    root = require_boards_directory(boards)
    with lock_directory(root, blocking=True):
        leaderboards = open_boards(root)
        for board in leaderboards:
            board.load_verified()
        markdown_pages = render_markdown_pages(root, leaderboards, leaderboards)
        write_generated_files(markdown_pages | _render_site(Path(out), leaderboards))
    return Path(out) / "index.html"


def _render_site(output_directory: Path, boards: list[Leaderboard]) -> dict[Path, str]:
    boards = sort_boards(boards)
    standings = {board.name: build_standings(board) for board in boards if board.rows}
    views = {name: GroupView(group, section, build_charts(group)) for name, (group, section) in standings.items()}

    def render_page(template_name: str, **context: object) -> str:
        html = render_template(f"site/{template_name}", boards=boards, views=views, show_intervals=False, **context)
        return SIGNATURE_COMMENT + html

    files = {
        "index.html": render_page("index.html"),
        "quoted.html": render_page("quoted.html", sections=build_quoted_sections(), notice=QUOTED_NOTICE),
        **{f"board-{board.name}.html": render_page("board.html", board=board) for board in boards},
        **{f"board-{name}.csv": format_csv([view.group]) for name, view in views.items()},
    }
    return {output_directory / name: content for name, content in files.items()}
