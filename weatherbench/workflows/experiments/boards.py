"""Adds the runs of an experiment to the leaderboards that its suites name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.leaderboards.board import BOARD_FILE, ROWS_DIRECTORY, BoardConfig
from weatherbench.leaderboards.submission import add_to_leaderboard
from weatherbench.runs.store import RECORD_FILE, Run, open_run
from weatherbench.suites.suite import Suite
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import convert_to_type, read_yaml
from weatherbench.workflows.experiments.config import check_variables


def check_board(board: str, suite: Suite) -> None:
    """Raise UserError if the board in the directory `board` would refuse runs on `suite`."""
    check_variables(board)
    if suite.plan.partial:
        raise UserError(f"A board takes only a whole suite, but this one is partial: {'; '.join(suite.plan.partial)}.")
    if (path := Path(board, BOARD_FILE)).exists():
        fingerprint = convert_to_type(read_yaml(path), BoardConfig, path).fingerprint
        if fingerprint and fingerprint != suite.plan.compute_fingerprint():
            raise UserError(f"The suite's images or labels differ from those of {path.resolve()}. Remove `board`.")


def read_board_rows(board: str) -> dict[str, Run]:
    """Return the rows of the board in the directory `board`, by method name."""
    rows = map(open_run, sorted(Path(board, ROWS_DIRECTORY).glob(f"*/{RECORD_FILE}")))
    return {row.record.method.name: row for row in rows}


def add_missing_rows(board: str, runs: Sequence[Run], parent_hashes: Mapping[str, Mapping[str, str | None]]) -> None:
    """Add each of `runs` whose name has no row on the board in the directory `board`. Rows are never replaced.

    `parent_hashes` has, for each run's name, the hash of the first component of each method that it builds on.
    """
    directory, rows = Path(board).resolve(), read_board_rows(board)
    missing_runs = []
    for run in runs:
        name = run.record.method.name
        if name in rows:
            if rows[name].record.conditions != run.record.conditions:
                logger.warning(
                    "%s has other scores than this run. Delete it to replace it.", rows[name].folder.resolve()
                )
            continue
        for parent, sha256 in parent_hashes[name].items():
            # One config gives other weights on another processor, and rows compare only from equal initial weights.
            if parent in rows and sha256 != rows[parent].record.method.components[0].sha256:
                raise UserError(
                    f"{name} builds on other weights of {parent} than those of {rows[parent].folder.resolve()}. "
                    "Delete that row and those that build on it, and run the experiment again."
                )
        missing_runs.append(Run(run.folder, replace(run.record, latency=None)))  # jobs can share the processor
    if missing_runs:
        add_to_leaderboard(missing_runs, directory.name, boards=directory.parent)
        logger.info("Rows added to %s: %d.", directory, len(missing_runs))
