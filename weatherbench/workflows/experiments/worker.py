"""Runs the jobs of an experiment in one process, and reuses each result whose settings, code and data are unchanged."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec import Struct
from msgspec.structs import asdict, replace

from weatherbench.errors import UserError
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import InferenceEngine
from weatherbench.evaluation.evaluator import evaluate, run_inference
from weatherbench.evaluation.store import compute_resume_key
from weatherbench.methods.checkpoints import CHECKPOINT_SUFFIX, Checkpoint, package_checkpoints
from weatherbench.methods.factory import load_method
from weatherbench.methods.method import Method
from weatherbench.methods.network_sources import load_network_source
from weatherbench.methods.trusted_networks import trust_network
from weatherbench.methods.weights import find_weights
from weatherbench.registry.resources import list_config_files
from weatherbench.runs.store import JOURNAL_FILE, RECORD_FILE, discard_unfinished, iterate_numbered_directories
from weatherbench.suites.factory import open_suite
from weatherbench.suites.suite import Suite
from weatherbench.torch_utils.devices import resolve_device
from weatherbench.training.config import TrainingConfig, load_config
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.distributed import choose_precision
from weatherbench.training.initialization import build_initial_checkpoint
from weatherbench.training.run_directory import WEIGHTS_FILE, compute_run_key, read_manifest
from weatherbench.training.trainer import train
from weatherbench.utils.dependencies import DependencyTracker, find_changed_dependency
from weatherbench.utils.hashing import hash_bytes, hash_json
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.serialization import read_bytes, read_json, write_json
from weatherbench.workflows.experiments.config import DataConfig, check_variables
from weatherbench.workflows.experiments.plan import ExperimentPlan, Job, get_directory_name, read_ids

TRAINING_DIRECTORY = "trained"
RUNS_DIRECTORY = "evaluated"
STATE_DIRECTORY = ".experiment"  # locks, and the stamp of each evaluation
_PRESENTATION_PACKAGES = ("analysis", "reports", "leaderboards", "workflows", "cli", "integrations")


class Task(NamedTuple):
    """A job, and the checkpoint that each of its `method:NAME` specs denotes."""

    job: Job
    parent_weights: Mapping[str, Path]

    def resolve_spec(self, spec: Any) -> Any:
        """Return the path of the checkpoint if `spec` refers to another method, and otherwise `spec`."""
        return str(self.parent_weights.get(spec, spec)) if isinstance(spec, str) else spec


@dataclass
class TaskResult:
    """The outcome of the job `name`."""

    name: str
    weights: Path | None = None  # None without training, and for a dry run that would train
    actions: list[str] = field(default_factory=list)  # the work that was not reusable
    error: str | None = None
    is_skipped: bool = False  # because a job that it refers to has no weights


class TrainingSetup(NamedTuple):
    """All that determines a training run."""

    config: TrainingConfig
    overrides: dict[str, Any]
    suite: Suite
    initial_checkpoint: Checkpoint


class _EvaluationStamp(Struct):
    key: str
    record_hash: str = ""  # empty while the run is unfinished
    dependencies: dict[str, str] = {}


def get_run_directory(output_directory: Path, suite_name: str, job: Job) -> Path:
    """Return the directory of the run of `job` on the suite `suite_name`."""
    return output_directory / RUNS_DIRECTORY / get_directory_name(suite_name) / job.directory_name


@cache
def hash_package_source() -> str:
    """Return a hash of the source files of weatherbench that can affect weights or scores."""
    root = Path(__file__).parents[2]
    paths = sorted(
        path for path in root.glob("*/**/*.py") if path.relative_to(root).parts[0] not in _PRESENTATION_PACKAGES
    )
    return hash_json([hash_bytes(path.read_bytes()) for path in paths])


class ExperimentWorker:
    """Runs jobs of `plan` on `device`, with `thread_count` threads, in `output_directory`."""

    def __init__(
        self, plan: ExperimentPlan, output_directory: Path, device: str, thread_count: int | None = None
    ) -> None:
        self.plan, self.output_directory, self.device, self.thread_count = plan, output_directory, device, thread_count
        self._suites: dict[str, Suite] = {}

    def run_task(self, task: Task, dry_run: bool = False) -> TaskResult:
        """Train and evaluate what `task` lacks. A `UserError` is returned, so that the other tasks continue."""
        result = TaskResult(task.job.name)
        try:
            if task.job.method.train:
                result.weights = self._train(task, result.actions, dry_run)
            for suite_name in task.job.suite_names:
                is_untrained = task.job.method.train and not result.weights
                if is_untrained or self._evaluate(task, suite_name, result.weights, dry_run):
                    result.actions.append(f"evaluation on {suite_name}")
        except UserError as error:
            result.error = str(error)
        return result

    def open_data(self, data: DataConfig, split: str = "test") -> Suite:
        """Open `split` of `data`, once. Training data excludes the `ids` of each test suite with the same source."""
        options = {key: getattr(data, key) for key in DataConfig.__struct_fields__}
        if (key := hash_json(options, split)) not in self._suites:
            check_variables(options)
            if not (data.suite or data.source):
                raise UserError("`suite` or `source` is required.")
            options["ids"] = read_ids(data.ids)
            if split == "train":
                paths = _resolve_source_paths(data)
                test_suites = [suite for suite in self.plan.suites.values() if _resolve_source_paths(suite) == paths]
                test_ids = [read_ids(suite.ids) for suite in test_suites]
                options["withheld_ids"] = [image_id for ids in test_ids for image_id in ids or ()] or None
            self._suites[key] = open_suite(split=split, **options)
        return self._suites[key]

    def load_training_config(self, task: Task) -> tuple[TrainingConfig, dict[str, Any]]:
        """Return the training config of `task`, and the overrides from which `train` derives the same."""
        job = task.job
        overrides = {key: task.resolve_spec(value) for key, value in job.method.config.items()}
        if job.seed is not None:
            overrides["seed"] = job.seed
        return load_config(str(job.method.train), self.plan.size, overrides), overrides

    def prepare_training(self, task: Task) -> TrainingSetup:
        """Return the config, data and initial networks of `task`."""
        method = task.job.method
        assert task.job.train_data
        config, overrides = self.load_training_config(task)
        suite = self.open_data(task.job.train_data, "train")
        # Given a name, `train` can train a detector of its own, which no key of this experiment would cover.
        if config.frozen in list_config_files():
            if not (frozen_path := find_weights(config.frozen, suite)):
                raise UserError(
                    f"Its frozen detector, {config.frozen}, has no weights for {suite.plan.recipe}. Add a method NAME "
                    f"with `train: {config.frozen}`, and set `frozen: method:NAME` in this one's `config`. A restorer "
                    "that trains without a detector can take `frozen: none` and a `detector` instead."
                )
            overrides["frozen"] = str(frozen_path)
            config = replace(config, frozen=str(frozen_path))
        with torch.random.fork_rng(devices=[]):
            checkpoint = build_initial_checkpoint(
                config,
                TrainingSampler(suite, config),
                overrides.get("imgsz"),
                method.trained_on,
                read_ids(method.trained_ids),
            )
        if config.preprocessor and checkpoint.preprocessor and config.has_plugin_network:
            trust_network(checkpoint.preprocessor.metadata, load_network_source(config.preprocessor.network))
        return TrainingSetup(config, overrides, suite, checkpoint)

    def load_job_method(self, task: Task, suite: Suite, weights: Path | None, device: str) -> Method:
        """Load the method of `task` for `suite` on `device`. `weights` is its trained checkpoint, if it has one."""
        job, method = task.job, task.job.method
        return load_method(
            method.method,
            preprocessor=task.resolve_spec(method.preprocessor),
            detector=task.resolve_spec(method.detector),
            weights=weights or task.resolve_spec(method.weights),
            preprocessor_weights=method.preprocessor_weights,
            preprocessor_settings=method.preprocessor_settings,
            download=method.download,
            recipe=suite,
            name=job.name,
            device=device,
            trained_on=method.trained_on,
            trained_ids=read_ids(method.trained_ids),
            **asdict(job.inference),
        )

    def _train(self, task: Task, actions: list[str], dry_run: bool) -> Path | None:
        """Return the checkpoint of `task`, after training it if no finished run has its key."""
        method = task.job.method
        config, overrides, suite, checkpoint = self.prepare_training(task)
        config = replace(config, precision=choose_precision(config.precision, resolve_device(self.device)))
        key = hash_json(compute_run_key(config, suite, checkpoint), hash_package_source())[:12]
        with lock_directory(self.output_directory / STATE_DIRECTORY / key, blocking=True):  # jobs can share a run
            name, parent = f"{config.name}-seed-{config.seed}-{key}", self.output_directory / TRAINING_DIRECTORY
            for directory in iterate_numbered_directories(name, parent):
                if not (manifest := read_manifest(directory)) or not find_changed_dependency(manifest.dependencies):
                    break
            weights = directory / WEIGHTS_FILE
            if not (manifest and manifest.finished and weights.exists()):
                actions.append("training")
                if dry_run:
                    return None
                train(
                    str(method.train),
                    suite,
                    size=self.plan.size,
                    out=directory,
                    device=self.device,
                    workers=self.thread_count,
                    trained_on=method.trained_on,
                    trained_ids=read_ids(method.trained_ids),
                    latest=False,
                    tracker=self.plan.tracker,
                    **overrides,
                )
            if not method.package:
                return weights
            detectors = [config.frozen] if config.frozen and config.frozen.endswith(CHECKPOINT_SUFFIX) else []
            return package_checkpoints([*detectors, weights], directory / "packaged")[-1]

    def _evaluate(self, task: Task, suite_name: str, weights: Path | None, dry_run: bool) -> bool:
        """Evaluate `task` on the suite `suite_name` unless its run is current, and return whether it was not."""
        suite_config, with_ssim = self.plan.suites[suite_name], self.plan.metric == "ssim"
        suite = self.open_data(suite_config)
        method = self.load_job_method(task, suite, weights, self.device)
        accumulator = ResultAccumulator(suite, method)
        runs_external_code = suite.runs_external_code or has_external_code(method)
        key = hash_json(
            compute_resume_key(accumulator, with_ssim),
            task.job.inference,
            read_ids(task.job.method.trained_ids),
            suite.plan.compute_fingerprint(),
            suite_config.protocol or suite.plan.protocol,
            hash_package_source(),
            hash_first_outputs(accumulator) if runs_external_code else None,
        )
        directory = get_run_directory(self.output_directory, suite_name, task.job)
        stamp_path = self.output_directory / STATE_DIRECTORY / directory.parent.name / f"{directory.name}.json"
        stamp = read_json(stamp_path, _EvaluationStamp) if stamp_path.exists() else _EvaluationStamp("")
        is_current = stamp.key == key and not find_changed_dependency(stamp.dependencies)
        if is_current and stamp.record_hash == _hash_record(directory):
            return False
        if dry_run:
            return True
        if not is_current and (directory / JOURNAL_FILE).exists():
            with lock_directory(directory):
                discard_unfinished(directory)
        write_json(stamp_path, _EvaluationStamp(key))
        evaluate(
            suite, method, protocol=suite_config.protocol, ssim=with_ssim, out=directory, workers=self.thread_count
        )
        tracker = DependencyTracker(include_hashed_sources=False)
        dependencies = tracker.pop_changed_versions() if runs_external_code else {}
        write_json(stamp_path, _EvaluationStamp(key, str(_hash_record(directory)), dependencies))
        return True


def _resolve_source_paths(data: DataConfig) -> set[Path]:
    paths = data.source.values() if isinstance(data.source, dict) else filter(None, [data.source])
    return {Path(path).expanduser().resolve() for path in paths}


def _hash_record(run_directory: Path) -> str | None:
    path = run_directory / RECORD_FILE
    return hash_bytes(read_bytes(path)) if path.exists() else None


def has_external_code(method: Method) -> bool:
    """Return whether a component of `method` is a plug-in or a user's network."""
    return any(":" in component.name or "code_sha256" in component.config for component in method.info.components)


def hash_first_outputs(accumulator: ResultAccumulator) -> str:
    """Run the method of `accumulator` on the first image of each condition, and return a hash of the results.

    A plug-in's native code can read files that the dependency tracker does not see.
    """
    suite = copy.copy(accumulator.suite)
    suite.plan = suite.plan.select(None, 1, None)
    engine = InferenceEngine(accumulator.method, accumulator.class_indices, suite.plan.quality_size, False, None)
    outputs = {
        result.condition: (result.quality.mse, [array.tolist() for array in result.detections])
        for result in run_inference(suite, engine, 1)
    }
    return hash_json(outputs)
