"""`leaderboard verify`: checks records against their match tables, and match tables against the ground truth."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.leaderboards.board import DEFAULT_BOARDS_DIRECTORY, open_boards, require_boards_directory
from weatherbench.leaderboards.match_tables import MatchTable
from weatherbench.leaderboards.pages import find_stale_pages
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.metrics.bootstrap import assign_groups
from weatherbench.metrics.predictions import read_predictions
from weatherbench.ops.pixel_ranges import PixelRangeOption
from weatherbench.reports.formatting import format_count
from weatherbench.runs.scores import ConditionMatches
from weatherbench.runs.store import PREDICTIONS_DIRECTORY, RunLabels
from weatherbench.suites.canary import is_canary_close
from weatherbench.suites.factory import open_suite
from weatherbench.suites.plan import SuitePlan
from weatherbench.suites.sources import SourcePaths
from weatherbench.utils.progress import logger


def verify_leaderboards(boards: str | Path = DEFAULT_BOARDS_DIRECTORY) -> list[str]:
    """Return a message for each invalid row in the directory `boards`, or if there is none, for each stale page."""
    root = require_boards_directory(boards)
    leaderboards, errors = open_boards(root), []
    for board in leaderboards:
        errors += board.load()
        logger.info("%s: %s.", board.name, format_count(len(board.rows), "verified row"))
    if not leaderboards:
        logger.info("There are no boards in %s.", root)
    return errors or find_stale_pages(root, leaderboards)


def verify_row(
    row: str | Path,
    predictions: str | Path,
    source: SourcePaths = None,
    *,
    suite: str | Path | None = None,
    label_size: str | None = None,
    pixel_range: PixelRangeOption = None,
) -> list[str]:
    """Match a row's predictions against the ground truth again, and return a message for each error in the row.

    Args:
        row: The row's directory.
        predictions: A run directory, or a directory with a COCO results file for each condition.
        source: The data set that supplies the ground truth, under the row's recipe.
        suite: A recipe file or a written suite, to use in place of the row's recipe.
        label_size: Passed to `open_suite`.
        pixel_range: Passed to `open_suite`.
    """
    stored_row = LeaderboardRow.read(Path(row))
    record = stored_row.record
    predictions_directory = Path(predictions)
    if (predictions_directory / PREDICTIONS_DIRECTORY).is_dir():
        predictions_directory /= PREDICTIONS_DIRECTORY
    plan = open_suite(
        suite or record.suite.recipe,
        source,
        conditions=list(record.conditions),
        seed=record.suite.seed,
        image_format=record.suite.image_format,  # type: ignore[arg-type]
        label_size=label_size,
        pixel_range=pixel_range,
    ).plan
    fingerprints = plan.compute_condition_fingerprints()
    for name, result in record.conditions.items():
        has_same_pixels = is_canary_close(plan.conditions[name].canaries, result.canary)
        if fingerprints[name] != result.fingerprint or not has_same_pixels:
            raise UserError(f"{row} was not measured on this data: {name} has other images, labels or weather.")
    errors = stored_row.find_errors() or list(_find_match_errors(stored_row, plan, predictions_directory))
    return [f"{row}: {message}." for message in errors]


def _find_match_errors(row: LeaderboardRow, plan: SuitePlan, predictions_directory: Path) -> Iterator[str]:
    label_map = replace(plan.labelling, left_out=tuple(row.record.classes_left_out))
    for condition, ground_truth in RunLabels.from_plan(plan, label_map).build_ground_truths().items():
        predictions = read_predictions(predictions_directory / f"{condition}.json", ground_truth)
        matches = ConditionMatches.from_predictions(ground_truth, predictions, row.record.protocol)
        stored_table = row.tables[condition]
        table = MatchTable.from_matches(matches, stored_table.quality)
        # A row that predates its data set's list of duplicates groups only identical files.
        legacy_groups = assign_groups(replace(frame, dataset="") for frame in ground_truth.frames).tolist()
        if stored_table not in (table, replace(table, groups=legacy_groups)):
            yield f"the matches of {condition} are not those that the predictions and the labels give"
