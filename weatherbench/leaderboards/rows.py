"""A leaderboard row: a record, and the match tables from which each of its scores can be recomputed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.leaderboards.match_tables import MatchTable
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.runs.image_scores import ImageScores
from weatherbench.runs.record import Record
from weatherbench.runs.scores import ConditionMatches, score_record_from_matches
from weatherbench.runs.store import RECORD_FILE, Run, open_run
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.paths import PARTIAL_SUFFIX
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_json, read_versioned_json, write_json

SCHEMA_VERSION = 1
MATCHES_FILE = "matches.json.gz"
RELATIVE_TOLERANCE = 1e-9  # machines round logarithms and sums a little differently


class _MatchesFile(Struct, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    checksum: str = field(name="seal")  # of the record and the tables; reveals edits to fields that are not recomputed
    conditions: dict[str, MatchTable]


@dataclass
class LeaderboardRow:
    """One method's record, with the match table of each condition."""

    directory: Path
    record: Record
    tables: dict[str, MatchTable]
    checksum_matches: bool = True  # False if a file was edited after the row was added

    @classmethod
    def from_run(cls, run: Run) -> "LeaderboardRow":
        """Return the row of `run`. Image quality is omitted unless `run` stores it for each image."""
        quality = {name: run.quality.get(name, ImageScores()) for name in run.record.conditions}
        tables = {name: MatchTable.from_matches(run.match_condition(name), scores) for name, scores in quality.items()}
        results = run.record.conditions
        if not run.quality and any(result.mse is not None for result in results.values()):
            logger.warning("%s stores no per-image quality, so its row has no MSE, PSNR or SSIM.", run.folder)
            results = {name: quality[name].summarize_into(result) for name, result in results.items()}
        return cls(run.folder, replace(run.record, conditions=results), tables)

    @classmethod
    def read(cls, directory: Path) -> "LeaderboardRow":
        """Read the row in `directory`, without verifying its scores."""
        record = open_run(directory).record
        stored = read_versioned_json(directory / MATCHES_FILE, _MatchesFile, SCHEMA_VERSION)
        checksum = _compute_checksum(read_json(directory / RECORD_FILE, dict), stored.conditions)
        return cls(directory, record, stored.conditions, checksum_matches=stored.checksum == checksum)

    def write(self) -> None:
        """Create the row's directory atomically."""
        staging_directory = self.directory.with_name(f".{self.directory.name}{PARTIAL_SUFFIX}")
        checksum = _compute_checksum(to_builtins(self.record), self.tables)
        write_json(staging_directory / MATCHES_FILE, _MatchesFile(checksum=checksum, conditions=self.tables))
        write_json(staging_directory / RECORD_FILE, self.record, indent=1)
        staging_directory.rename(self.directory)

    def get_matches(self, condition: str) -> ConditionMatches:
        """Return the decoded matches of `condition`, or raise `UserError` if its table is invalid."""
        try:
            return self.tables[condition].to_matches()
        except ValueError as error:
            raise UserError(f"the matches of {condition} are damaged: {error}") from error

    @cached_property
    def recomputed(self) -> tuple[Record, dict[str, BootstrapEstimate]]:
        """The record with its scores recomputed from `tables`, and the bootstrap estimate of each condition."""
        results = {
            name: replace(table.quality.summarize_into(self.record.conditions[name]), images=len(table.groups))
            for name, table in self.tables.items()
        }
        return score_record_from_matches(replace(self.record, conditions=results), list(results), self.get_matches)

    def find_errors(self) -> list[str]:
        """Return a message for each value in the record that differs from the recomputed one, or for a bad checksum."""
        if set(self.tables) != set(self.record.conditions):
            return ["the record and its matches have different conditions"]
        try:
            errors = list(_describe_differences("", to_builtins(self.record), to_builtins(self.recomputed[0])))
        except UserError as error:
            return [str(error)]
        except KeyError as error:
            return [f"the matches lack the variant {error}"]
        if not errors and not self.checksum_matches:
            return [f"{RECORD_FILE} or {MATCHES_FILE} was edited after it was added"]
        return errors


def _compute_checksum(record: dict[str, Any], tables: dict[str, MatchTable]) -> str:
    """Hash `tables` and the raw JSON `record`, so that a field added to the format later changes no checksum."""
    return hash_json(record, tables)


def _describe_differences(key_path: str, actual: Any, expected: Any) -> Iterator[str]:
    if isinstance(actual, dict) and isinstance(expected, dict) and actual.keys() == expected.keys():
        for key in actual:
            yield from _describe_differences(f"{key_path}.{key}".lstrip("."), actual[key], expected[key])
    elif not _is_close(actual, expected):
        yield f"{key_path} is {actual}, but the matches give {expected}"


def _is_close(actual: Any, expected: Any) -> bool:
    if isinstance(actual, tuple | list) and isinstance(expected, tuple | list):
        return len(actual) == len(expected) and all(map(_is_close, actual, expected))
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=RELATIVE_TOLERANCE / 1000)
    return actual == expected
