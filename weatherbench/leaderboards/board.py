"""A leaderboard: a directory with a board.yaml that defines the benchmark, and a subdirectory for each row."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from msgspec import Struct, to_builtins

from weatherbench.analysis.comparison import describe_class_difference, get_incomparability_reason, has_same_rules
from weatherbench.errors import UserError
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.metrics.protocols import find_protocol
from weatherbench.runs.record import Record
from weatherbench.runs.relative_scores import get_adverse_conditions
from weatherbench.runs.seeds import group_seeds
from weatherbench.runs.store import open_run
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.serialization import convert_to_type, read_yaml

DEFAULT_BOARDS_DIRECTORY = Path("leaderboards")
BOARD_FILE = "board.yaml"
ROWS_DIRECTORY = "rows"


class BoardConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The content of board.yaml."""

    description: str = ""
    budgets: dict[str, str] = {}  # a description of the training budget of each kind of row
    labels: dict[str, str] = {}  # by method name: the readable name that the pages show
    recipe: str
    version: int
    seed: int
    image_format: str
    protocol: str
    iou: float | None = None  # None selects the protocol's default
    classes: list[str]  # those that the mAP averages
    images: dict[str, int]  # the image count of each condition
    fingerprint: str | None = None  # of the suite; without it the first row sets the pixels and labels

    def __post_init__(self) -> None:
        for label, count in Counter(label.strip() for label in self.labels.values()).items():
            if not label or count > 1:
                raise ValueError(f"labels must be distinct and not blank, got {label!r}")

    @classmethod
    def from_record(cls, record: Record) -> "BoardConfig":
        """Return the configuration of a board that measures what `record` did."""
        suite, protocol = record.suite, record.protocol
        return cls(
            recipe=suite.recipe,
            version=suite.version or 0,
            seed=suite.seed or 0,
            image_format=suite.image_format or "",
            protocol=protocol.name,
            iou=None if protocol.iou == find_protocol(protocol.name).iou else protocol.iou,
            classes=sorted({name for result in record.conditions.values() for name in result.classes_averaged}),
            images={name: result.images for name, result in record.conditions.items()},
            fingerprint=suite.fingerprint,
        )

    def get_mismatch_reason(self, record: Record) -> str | None:
        """Return how the suite or protocol of `record` differs from this board's, or None if both match."""
        actual = BoardConfig.from_record(record)
        for key in ("recipe", "version", "seed", "image_format", "protocol"):
            if (actual_value := getattr(actual, key)) != getattr(self, key):
                return f"its {key.replace('_', ' ')} is {actual_value}, and the board's is {getattr(self, key)}"
        if not has_same_rules(record.protocol, find_protocol(self.protocol, self.iou)):
            return f"its {record.protocol.metric} follows other rules than the board's protocol {self.protocol}"
        if actual.images.keys() != self.images.keys():
            return f"its conditions are {', '.join(actual.images)}, and the board's are {', '.join(self.images)}"
        for name, count in self.images.items():
            if actual.images[name] != count:
                return f"it has {actual.images[name]:,} images in {name}, and the board has {count:,}"
        if set(actual.classes) != set(self.classes):
            return describe_class_difference(actual.classes, self.classes, ("it", "the board"))
        if self.fingerprint not in (None, actual.fingerprint):
            return "its source files, labels, classes or effects are not the board's"
        return None


def get_ineligibility_reason(record: Record) -> str | None:
    """Return the reason that no board accepts `record`, or None if it is eligible."""
    if record.method.detector is None:
        return "it has no detector"
    if record.suite.version is None:
        return "it was scored on a source, and a board needs a suite (`score --suite`)"
    if record.suite.split != "test":
        return f"it is of the {record.suite.split} split"
    if record.partial:
        return f"it is partial ({'; '.join(record.partial)})"
    if record.test_images_trained_on:
        return f"its weights were trained on {record.test_images_trained_on:,} of the test images"
    if all(result.map50 is None for result in record.conditions.values()):
        return "its images have no ground-truth objects"
    if record.mpc is None and get_adverse_conditions(record):
        return "it has no mPC, since no class has objects in every adverse condition"
    return None


@dataclass
class Leaderboard:
    """A board's configuration, and the rows that have been loaded or admitted."""

    directory: Path
    config: BoardConfig
    rows: list[LeaderboardRow] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def has_rows(self) -> bool:
        """Whether any row is loaded or stored."""
        return bool(self.rows) or any(_iterate_subdirectories(self.directory / ROWS_DIRECTORY))

    @property
    def is_real_weather(self) -> bool:
        """Whether the board has a row, and adverse conditions that are all without a synthetic effect."""
        record = self.rows[0].record if self.rows else self._read_any_record()
        if record is None or not get_adverse_conditions(record):
            return False
        return not any(result.effect for result in record.conditions.values())

    def _read_any_record(self) -> Record | None:
        for directory in _iterate_subdirectories(self.directory / ROWS_DIRECTORY):
            with suppress(UserError):  # `load` reports an unreadable row
                return open_run(directory).record
        return None

    def get_rejection_reason(self, row: LeaderboardRow) -> str | None:
        """Return the reason that `row` cannot join the loaded rows, or None if it can."""
        record = row.record
        if reason := get_ineligibility_reason(record) or self.config.get_mismatch_reason(record):
            return reason
        if self.rows:
            first_row = self.rows[0]
            if reason := get_incomparability_reason(first_row.record, record, list(record.conditions)):
                return f"it is unlike the row {first_row.directory.name}: {reason}"
            for name, table in row.tables.items():
                expected = first_row.tables[name]
                if (table.object_counts, table.groups) != (expected.object_counts, expected.groups):
                    return f"it counts other objects or groups in {name} than the row {first_row.directory.name}"
        same_name = [existing.record for existing in self.rows if existing.record.method.name == record.method.name]
        if len(group_seeds([*same_name, record])) > 1:  # the seeds of one method can share a name
            return f"a row is named {record.method.name!r} already; set another --name, or remove that row's directory"
        return None

    def load(self) -> list[str]:
        """Load each stored row that verifies into `rows`, oldest first, and return the errors of the others."""
        self.rows = []
        stored_rows, errors = [], []
        for directory in _iterate_subdirectories(self.directory / ROWS_DIRECTORY):
            try:
                stored_rows.append(LeaderboardRow.read(directory))
            except UserError as error:
                errors.append(str(error))
        for row in sorted(stored_rows, key=lambda row: row.record.created):
            if row_errors := row.find_errors():
                errors += [f"{row.directory}: {message}." for message in row_errors]
            elif reason := self.get_rejection_reason(row):
                errors.append(f"{row.directory}: {reason}.")
            else:
                self.rows.append(row)
        return errors

    def load_verified(self) -> None:
        """Load the stored rows, and raise `UserError` if any does not verify."""
        if errors := self.load():
            raise UserError(
                f"The board {self.name} does not verify. {errors[0]} See `weatherbench leaderboard verify`."
            )

    def write_config(self) -> None:
        """Write `config` to the board's board.yaml."""
        write_atomic(
            self.directory / BOARD_FILE, yaml.safe_dump(to_builtins(self.config), sort_keys=False, allow_unicode=True)
        )


def open_boards(root: Path) -> list[Leaderboard]:
    """Return the boards in the directory `root`. Their rows are not read until `Leaderboard.load`."""
    directories = [
        directory
        for directory in _iterate_subdirectories(root)
        if (directory / BOARD_FILE).exists() or (directory / ROWS_DIRECTORY).exists()
    ]
    return [
        Leaderboard(directory, convert_to_type(read_yaml(directory / BOARD_FILE), BoardConfig, directory / BOARD_FILE))
        for directory in directories
    ]


def sort_boards(boards: list[Leaderboard]) -> list[Leaderboard]:
    """Return `boards` in the order of an index: real weather, then the others with rows, then those without."""
    return sorted(boards, key=lambda board: (not board.is_real_weather, not board.has_rows, board.name))


def require_boards_directory(boards: str | Path) -> Path:
    """Return `boards` as a path, or raise `UserError` if it is not a directory."""
    if not Path(boards).is_dir():
        raise UserError(f"There is no directory {boards}. Set --boards to the directory of the boards.")
    return Path(boards)


def _iterate_subdirectories(parent: Path) -> Iterator[Path]:
    return (path for path in sorted(parent.glob("[!.]*")) if path.is_dir())
