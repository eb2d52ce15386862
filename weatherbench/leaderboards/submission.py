"""`leaderboard add`: adds runs to boards as rows."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.leaderboards.board import (
    BOARD_FILE,
    DEFAULT_BOARDS_DIRECTORY,
    ROWS_DIRECTORY,
    BoardConfig,
    Leaderboard,
    get_ineligibility_reason,
    open_boards,
)
from weatherbench.leaderboards.pages import render_markdown_pages
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.runs.record import Record
from weatherbench.runs.store import RECORD_FILE, Run, iterate_numbered_directories, open_runs
from weatherbench.utils.generated_files import write_generated_files
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import slugify
from weatherbench.utils.progress import logger


def add_to_leaderboard(
    runs: Iterable[Run | str | Path] | Run | str | Path,
    board: str | None = None,
    *,
    name: str | None = None,
    boards: str | Path = DEFAULT_BOARDS_DIRECTORY,
) -> list[Path]:
    """Add all of `runs` or none of them, and return the directories of their rows.

    Args:
        runs: Runs, run directories, or directories that contain runs.
        board: The board's name. By default, each run goes to the board with its suite and protocol, or else to a new
            board named after its recipe.
        name: A new method name, for a single run.
        boards: The directory of the boards.
    """
    root, opened_runs = Path(boards), open_runs(runs)
    if name is not None and len(opened_runs) > 1:
        raise UserError(f"--name needs a single run, got {len(opened_runs)}.")
    if name is not None and not name.strip():
        raise UserError(f"--name must not be blank, got {name!r}.")
    if board is not None and not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", board):
        raise UserError(f"--board {board!r} cannot name a board. Use up to 64 lowercase letters, digits and - _ .")
    candidates = [_build_row(run, name) for run in opened_runs]
    with lock_directory(root, blocking=True):
        return _add_rows(candidates, board, root)


def _build_row(run: Run, name: str | None) -> LeaderboardRow:
    """Return the verified row of `run`. Its `directory` is the run's directory until a board admits it."""
    if reason := get_ineligibility_reason(run.record):
        raise UserError(f"No board takes {run.folder}: {reason}.")
    row = LeaderboardRow.from_run(run)
    row.record = replace(row.record, method=replace(row.record.method, name=name or row.record.method.name))
    if errors := row.find_errors():
        raise UserError(
            f"{run.folder / RECORD_FILE} does not agree with its predictions: {errors[0]}. "
            "Score it again with `weatherbench score RUN --out DIR`."
        )
    return row


def _add_rows(candidates: list[LeaderboardRow], board_name: str | None, root: Path) -> list[Path]:
    """Add `candidates` to the boards in `root`. The caller holds the lock on `root`, from this read to the write."""
    boards = open_boards(root)
    updated_boards: list[Leaderboard] = []
    rows = []
    for candidate in candidates:
        board = _select_board(candidate.record, board_name, boards, root)
        if board not in updated_boards:
            board.load_verified()
            updated_boards.append(board)
        rows.append(_admit_row(candidate, board))

    write_generated_files(render_markdown_pages(root, boards, updated_boards))
    for board in updated_boards:
        if not (board.directory / BOARD_FILE).exists():
            board.write_config()
            logger.info(
                "Created a board. Describe it in %s, and then run `leaderboard build`.", board.directory / BOARD_FILE
            )
    for row in rows:
        if not (row.directory / RECORD_FILE).exists():
            row.write()
    return [row.directory for row in rows]


def _select_board(record: Record, name: str | None, boards: list[Leaderboard], root: Path) -> Leaderboard:
    """Return the board called `name`, or else the one that matches `record`. A new board is appended to `boards`."""
    matching_boards = [board for board in boards if not name and not board.config.get_mismatch_reason(record)]
    if len(matching_boards) > 1:
        raise UserError(
            f"The boards {', '.join(board.name for board in matching_boards)} all match. Choose one with --board."
        )
    name = name or slugify(record.suite.recipe).lower()
    if candidates := matching_boards or [board for board in boards if board.name == name]:
        return candidates[0]
    boards.append(Leaderboard(root / name, BoardConfig.from_record(record)))
    return boards[-1]


def _admit_row(row: LeaderboardRow, board: Leaderboard) -> LeaderboardRow:
    """Append `row` to `board.rows` and return it, or return the equal row that `board` already holds."""
    for existing in board.rows:
        if (existing.record, existing.tables) == (row.record, row.tables):
            return existing
    if reason := board.get_rejection_reason(row):
        message = f"The board {board.name} refuses {row.directory}: {reason}."
        if board.config.get_mismatch_reason(row.record):
            message += " To create another board for it, set --board NAME."
        raise UserError(message)
    used_directories = {existing.directory for existing in board.rows}
    directories = iterate_numbered_directories(row.record.method.name.lower(), board.directory / ROWS_DIRECTORY)
    row.directory = next(directory for directory in directories if directory not in used_directories)
    board.rows.append(row)
    return row
