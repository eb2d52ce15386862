"""Saves the results of one method: to a journal while it runs, so that it can resume, and finally as a run."""

import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import Struct, field

from weatherbench import __version__
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import ImageQuality, SampleResult
from weatherbench.methods.method import Method
from weatherbench.metrics.predictions import BOX_DECIMALS
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.ops.boxes import convert_xywh_to_xyxy, convert_xyxy_to_xywh
from weatherbench.runs.record import Latency
from weatherbench.runs.store import (
    JOURNAL_FILE,
    Run,
    archive_existing_run,
    check_run_directory,
    discard_unfinished,
    iterate_numbered_directories,
    write_run,
)
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Size
from weatherbench.utils.dependencies import DependencyTracker, find_changed_dependency
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.journal import Journal
from weatherbench.utils.paths import is_empty_directory
from weatherbench.utils.progress import logger


class _EncodedResult(Struct, frozen=True, gc=False, array_like=True):
    """A `SampleResult` as the journal stores it. The order of the fields is the format."""

    condition: str
    id: str
    detections: bytes  # float64, N × (x, y, width, height, score, label)
    mse: float | None
    ssim: float | None
    raw_detections: bytes = b""  # float64, N × (left, top, right, bottom, score, label)
    reduced_size: Size | None = None

    @classmethod
    def from_result(cls, result: SampleResult) -> Self:
        xyxy, scores, labels = result.detections
        return cls(
            condition=result.condition,
            id=result.id,
            detections=np.column_stack([convert_xyxy_to_xywh(xyxy).round(BOX_DECIMALS), scores, labels]).tobytes(),
            mse=result.quality.mse,
            ssim=result.quality.ssim,
            raw_detections=np.column_stack(result.raw_detections).tobytes(),
            reduced_size=result.reduced_size,
        )

    def to_result(self) -> SampleResult:
        xywh, scores, labels = _decode_rows(self.detections)
        return SampleResult(
            condition=self.condition,
            id=self.id,
            # The coordinates were rounded before encoding, so rounding the sums restores them exactly.
            detections=Detections(convert_xywh_to_xyxy(xywh).round(BOX_DECIMALS), scores, labels),
            raw_detections=Detections(*_decode_rows(self.raw_detections)),
            quality=ImageQuality(self.mse, self.ssim),
            reduced_size=self.reduced_size,
        )


class _JournalEntry(Struct):
    key: str
    results: list[_EncodedResult] = field(name="outcomes")
    owner: str = ""
    dependencies: dict[str, str] = {}  # those that are new since the previous entry


class ResultStore:
    """The directory and the journal of the run whose results `accumulator` collects.

    Args:
        accumulator: Supplies the method and the suite, which identify the run.
        with_ssim: Whether SSIM is measured. Results with and without it are not interchangeable.
        directory: The run directory. None selects that of an interrupted equal run, or else a new one.
        reserved_directories: Directories that other stores have selected.
    """

    def __init__(
        self,
        accumulator: ResultAccumulator,
        with_ssim: bool,
        directory: Path | None,
        reserved_directories: Collection[Path] = (),
    ) -> None:
        method_name, recipe = accumulator.method.info.name, accumulator.suite.plan.recipe
        self._owner = f"{method_name} on {recipe}"
        self._dependency_tracker = DependencyTracker()
        self._resume_key = compute_resume_key(accumulator, with_ssim)
        self.directory = directory or next(
            path
            for path in iterate_numbered_directories(f"{recipe}-{method_name}")
            if path not in reserved_directories and (is_empty_directory(path) or self._read_entries(path))
        )

    def check_directory(self) -> None:
        """Raise UserError unless the directory is empty, or holds a finished run or this unfinished one."""
        check_run_directory(self.directory, self._owner)

    def read_results(self) -> list[SampleResult]:
        """Return the results of an interrupted run, or none if a file that they depend on has changed."""
        entries = self._read_entries(self.directory)
        for entry in entries:
            if path := find_changed_dependency(entry.dependencies):
                logger.info("%s has changed, so the unfinished run in %s starts again.", path, self.directory)
                return []
        return [encoded.to_result() for entry in entries for encoded in entry.results]

    def discard_results(self) -> None:
        """Delete the results of an unfinished run. The caller must hold the directory lock."""
        discard_unfinished(self.directory)

    def append_results(self, results: list[SampleResult], remote_dependencies: Mapping[str, str]) -> None:
        """Append `results` to the journal, with the new dependencies of this process and `remote_dependencies`."""
        if not results and not remote_dependencies:
            return
        archive_existing_run(self.directory)
        dependencies = self._dependency_tracker.pop_changed_versions() | dict(remote_dependencies)
        encoded_results = [_EncodedResult.from_result(result) for result in results]
        entry = _JournalEntry(self._resume_key, encoded_results, self._owner, dependencies)
        Journal(self.directory / JOURNAL_FILE).append(entry)

    def _read_entries(self, directory: Path) -> list[_JournalEntry]:
        journal = Journal(directory / JOURNAL_FILE)
        if not journal.path.is_file():
            return []
        return [entry for entry in journal.read(_JournalEntry) if entry.key == self._resume_key]


def save_run(directory: Path, accumulator: ResultAccumulator, protocol: ScoringProtocol, latency: Latency) -> Run:
    """Score the results in `accumulator` under `protocol`, and write them with `latency` as a run in `directory`.

    The caller must hold the directory lock.
    """
    predictions = accumulator.build_predictions()
    record = accumulator.compute_record(predictions, protocol, latency)
    run = write_run(directory, record, accumulator.labels, predictions, accumulator.build_image_scores())
    logger.info("The run is in %s.", directory)
    return run


def _decode_rows(buffer: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = np.frombuffer(buffer, np.float64).reshape(-1, 6)
    return rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int64)


def compute_resume_key(accumulator: ResultAccumulator, with_ssim: bool) -> str:
    """Return a hash of all that determines the results. It is random for a method that no hash identifies."""
    if not _is_identified_by_hashes(accumulator.method):
        return secrets.token_hex()
    plan = accumulator.suite.plan
    canaries = [condition.canaries for condition in plan.conditions.values()]
    settings = accumulator.method.info, accumulator.class_map, with_ssim, accumulator.environment
    return hash_json(__version__, plan.compute_condition_fingerprints(), canaries, settings)


def _is_identified_by_hashes(method: Method) -> bool:
    """Return whether each component of `method` was loaded from a spec, and has a hash or no parameters."""
    if any(component.info.sha256 is None and component.info.parameters != 0 for component in method.components):
        return False
    return all(isinstance(method.arguments.get(kind), str | None) for kind in ("preprocessor", "detector"))
