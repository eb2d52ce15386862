"""A run's directory: its record, its labels and its predictions."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from msgspec import Raw, Struct

from weatherbench.errors import UserError, get_by_name
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.matches import Matches
from weatherbench.metrics.predictions import Predictions, read_predictions, write_predictions
from weatherbench.runs.image_scores import ImageScores
from weatherbench.runs.record import SCHEMA_VERSION, Record
from weatherbench.runs.scores import ConditionMatches
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.label_map import LabelMap
from weatherbench.structures.samples import Frame
from weatherbench.suites.plan import SuitePlan
from weatherbench.utils.journal import Journal
from weatherbench.utils.paths import PARTIAL_SUFFIX, is_empty_directory, is_safe_file_name, slugify
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_json, read_versioned_json, write_json

RECORD_FILE = "record.json"
GROUND_TRUTH_FILE = "truth.json.gz"
PREDICTIONS_DIRECTORY = "predictions"
QUALITY_FILE = "quality.json.gz"
GALLERY_DIRECTORY = "gallery"
JOURNAL_FILE = "unfinished.log"
ARCHIVE_DIRECTORY = "earlier"
RUN_FILES = (GROUND_TRUTH_FILE, PREDICTIONS_DIRECTORY, QUALITY_FILE, GALLERY_DIRECTORY, RECORD_FILE)
DEFAULT_RUNS_DIRECTORY = Path("runs")


class RunLabels(Struct, frozen=True, kw_only=True):
    """The labels of every condition of a run."""

    schema_version: int = SCHEMA_VERSION
    labelling: LabelMap
    conditions: dict[str, str]  # each condition's key in `frames`
    frames: dict[str, list[Frame]]

    @classmethod
    def from_plan(cls, plan: SuitePlan, label_map: LabelMap) -> "RunLabels":
        """Collect the frames of `plan`, whose annotations `label_map` maps to classes."""
        conditions = {name: condition.frames for name, condition in plan.conditions.items()}
        return cls(labelling=label_map, conditions=conditions, frames=plan.frames)

    def build_ground_truths(self) -> dict[str, GroundTruth]:
        """Return the ground truth by condition. Conditions with the same frames share one object."""
        ground_truths = {key: GroundTruth.from_frames(frames, self.labelling) for key, frames in self.frames.items()}
        return {name: ground_truths[key] for name, key in self.conditions.items()}


class _JournalHeader(Struct, kw_only=True):
    """The fields that each line of a run's journal has. They tell it from another file of the same name."""

    key: str
    outcomes: Raw
    owner: str = ""  # the method and the recipe, in words
    files: tuple[str, ...] = ()  # the output files that are about to be written, relative to the run's directory


class Run:
    """A finished run. Its labels and predictions are read when first needed."""

    def __init__(self, directory: Path, record: Record) -> None:
        self.folder = directory
        self.record = record

    @cached_property
    def labels(self) -> RunLabels:
        """The frames and classes of every condition."""
        return read_versioned_json(self.folder / GROUND_TRUTH_FILE, RunLabels, SCHEMA_VERSION)

    @cached_property
    def truths(self) -> dict[str, GroundTruth]:
        """The ground truth by condition."""
        return self.labels.build_ground_truths()

    @cached_property
    def quality(self) -> dict[str, ImageScores]:
        """The quality of each image by condition; empty if the run measured none."""
        path = self.folder / QUALITY_FILE
        return read_json(path, dict[str, ImageScores]) if path.exists() else {}

    def predictions(self, condition: str) -> Predictions:
        """Read the saved predictions of `condition`."""
        if self.record.method.detector is None:
            raise UserError(f"{self.folder} measured image quality alone, so it has no predictions.")
        ground_truth = get_by_name("condition", condition, self.truths)
        return read_predictions(self.folder / PREDICTIONS_DIRECTORY / f"{condition}.json", ground_truth)

    def match_condition(self, condition: str) -> ConditionMatches:
        """Match the saved predictions of `condition` under the record's protocol."""
        predictions = self.predictions(condition)
        return ConditionMatches.from_predictions(self.truths[condition], predictions, self.record.protocol)

    def compute_estimates(self, conditions: Iterable[str] | None = None) -> dict[str, BootstrapEstimate]:
        """Return the primary metric with its bootstrap resamples for each of `conditions`, by default all."""
        names = self.record.conditions if conditions is None else conditions
        return {name: self.match_condition(name).estimate_map(self.record.protocol) for name in names}

    def matches(self, condition: str) -> Matches:
        """Return the matches of the primary metric in `condition`."""
        return self.match_condition(condition).primary_matches


def open_run(run: Run | str | Path) -> Run:
    """Open the finished run whose directory or record.json is `run`. A `Run` is returned as it is."""
    if isinstance(run, Run):
        return run
    path = Path(run) if Path(run).is_file() else Path(run) / RECORD_FILE
    if not path.exists():
        unfinished = (path.parent / JOURNAL_FILE).exists()
        cause = "is unfinished. Run the same `eval` command again" if unfinished else f"is not a run: no {RECORD_FILE}"
        raise UserError(f"{run} {cause}.")
    record = read_versioned_json(path, Record, SCHEMA_VERSION)
    if unsafe_names := [name for name in record.conditions if not is_safe_file_name(name)]:
        raise UserError(f"{path}: {unsafe_names[0]!r} cannot be the name of a condition.")
    return Run(path.parent, record)


def open_runs(runs: Iterable[Run | str | Path] | Run | str | Path) -> list[Run]:
    """Open each of `runs` once. A directory that is not a run is searched for finished runs."""
    runs_by_directory: dict[Path, Run] = {}
    for run_or_path in [runs] if isinstance(runs, Run | str | Path) else runs:
        nested_runs = (
            []
            if isinstance(run_or_path, Run) or _is_run(Path(run_or_path))
            else list(_find_run_directories(Path(run_or_path)))
        )
        for run in map(open_run, nested_runs) if nested_runs else [open_run(run_or_path)]:
            runs_by_directory.setdefault(run.folder.resolve(), run)
    if not runs_by_directory:
        raise UserError("Name at least one run.")
    return list(runs_by_directory.values())


def _find_run_directories(directory: Path, max_depth: int = 3) -> Iterator[Path]:
    for child in sorted(directory.glob("*")) if max_depth else ():
        if (child / RECORD_FILE).exists():
            yield child
        elif _is_run(child):
            logger.warning("%s is unfinished, and is left out.", child)
        else:
            yield from _find_run_directories(child, max_depth - 1)


def _is_run(directory: Path) -> bool:
    return (directory / RECORD_FILE).exists() or (directory / JOURNAL_FILE).exists()


def iterate_numbered_directories(name: str, parent: Path = DEFAULT_RUNS_DIRECTORY) -> Iterator[Path]:
    """Yield `parent/name`, `parent/name-2`, `parent/name-3` and so on, with `name` made safe for a path."""
    slug = slugify(name)
    yield parent / slug
    for suffix in count(2):
        yield parent / f"{slug}-{suffix}"


def check_run_directory(directory: Path, owner: str | None = None) -> None:
    """Raise UserError unless `directory` is empty, or holds a finished run or the unfinished run of `owner`."""
    if is_empty_directory(directory):
        return
    journal = _read_journal(directory)
    if (directory / RECORD_FILE).exists():
        is_run = _has_valid_record(directory) and (bool(journal) or (directory / GROUND_TRUTH_FILE).exists())
    else:
        journaled_files = {directory / name for entry in journal for name in entry.files}
        outputs = [path for name in RUN_FILES for path in (directory / name, *(directory / name).rglob("*"))]
        files = [path for path in outputs if path.is_file() and not path.name.endswith(PARTIAL_SUFFIX)]
        is_run = bool(journal) and journaled_files.issuperset(files)
    if not is_run or (directory / ARCHIVE_DIRECTORY).is_file() or ((directory / JOURNAL_FILE).exists() and not journal):
        raise _build_not_a_run_error(directory)
    if other_owner := next((entry.owner for entry in journal if entry.owner not in ("", owner)), None):
        raise UserError(
            f"{directory} holds the unfinished run of {other_owner}. Finish it with the same `eval` command, "
            "delete the directory, or choose another --out."
        )


def check_parent_directory(directory: Path) -> None:
    """Raise UserError unless `directory` can hold several runs: it is empty, or holds runs and is not one itself."""
    if _is_run(directory):
        raise UserError(f"{directory} holds one run, so it cannot hold several. Choose another directory for --out.")
    children = [path for path in directory.glob("*") if not path.name.startswith(".")]
    holds_run = any(_has_valid_record(path) or _read_journal(path) for path in children)
    if directory.is_file() or not (holds_run or all(map(is_empty_directory, children))):
        raise _build_not_a_run_error(directory)


def _build_not_a_run_error(directory: Path) -> UserError:
    return UserError(f"{directory} holds files that are not a run. Choose a new or empty directory for --out.")


def _has_valid_record(directory: Path) -> bool:
    with suppress(UserError):
        return bool(read_versioned_json(directory / RECORD_FILE, Record, SCHEMA_VERSION))
    return False


def _read_journal(directory: Path) -> list[_JournalHeader]:
    path = directory / JOURNAL_FILE
    return Journal(path).read(_JournalHeader) if path.is_file() else []


def _mark_unfinished(directory: Path, files: Iterable[str] = ()) -> None:
    """Mark `directory` as an unfinished run that owns `files`."""
    Journal(directory / JOURNAL_FILE).append(_JournalHeader(key="", outcomes=Raw(b"[]"), files=tuple(files)))


def _delete_partial_output(directory: Path) -> None:
    """Delete the files that an interrupted `write_run` listed in the journal."""
    journaled_files = {name for entry in _read_journal(directory) for name in entry.files}
    for path in (
        directory / GROUND_TRUTH_FILE,
        directory / QUALITY_FILE,
        *(directory / PREDICTIONS_DIRECTORY).glob("*.json"),
    ):
        if path.relative_to(directory).as_posix() in journaled_files:
            path.unlink(missing_ok=True)


def discard_unfinished(directory: Path) -> None:
    """Delete the results of the unfinished run in `directory`, if any. The caller holds the directory's lock."""
    if (directory / JOURNAL_FILE).exists():
        archive_existing_run(directory)
        _delete_partial_output(directory)
        Journal(directory / JOURNAL_FILE).clear()
        _mark_unfinished(directory)


def archive_existing_run(directory: Path) -> None:
    """Move any finished run in `directory` to a numbered directory in `earlier/`. The caller holds the lock."""
    if (directory / RECORD_FILE).exists():
        names = [name for name in RUN_FILES if (directory / name).exists()]
        moved_names = set(RUN_FILES).difference(names) if (directory / JOURNAL_FILE).exists() else set()
        # The destination is empty, or holds what an interrupted call has moved already.
        archive_directory = next(
            path
            for path in iterate_numbered_directories("run", directory / ARCHIVE_DIRECTORY)
            if not path.is_file() and moved_names.issuperset(child.name for child in path.glob("*"))
        )
        archive_directory.mkdir(parents=True, exist_ok=True)
        _mark_unfinished(directory)
        for name in names:
            (directory / name).rename(archive_directory / name)
        logger.info("The run that was in %s is now in %s.", directory, archive_directory)


def write_run(
    directory: Path,
    record: Record,
    labels: RunLabels,
    predictions: Mapping[str, Predictions],
    quality: Mapping[str, ImageScores] | None = None,
) -> Run:
    """Write a finished run. The record is written last, so a directory that has one is complete.

    Args:
        directory: The run's directory, whose lock the caller holds. An earlier run in it is archived.
        record: The scored record.
        labels: The labels of every condition.
        predictions: The predictions by condition.
        quality: The quality of each image by condition, if it was measured.
    """
    archive_existing_run(directory)
    _delete_partial_output(directory)
    _mark_unfinished(
        directory, [GROUND_TRUTH_FILE, QUALITY_FILE, *(f"{PREDICTIONS_DIRECTORY}/{name}.json" for name in predictions)]
    )
    run = Run(directory, record)
    run.labels = labels
    for name, condition_predictions in predictions.items():
        write_predictions(directory / PREDICTIONS_DIRECTORY / f"{name}.json", condition_predictions, run.truths[name])
    if quality:
        write_json(directory / QUALITY_FILE, quality)
    write_json(directory / GROUND_TRUTH_FILE, labels)
    write_json(directory / RECORD_FILE, record, indent=1)
    (directory / JOURNAL_FILE).unlink()
    return run
