"""Finds the errors of an experiment before any training, by loading each method with its initial weights."""

from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from weatherbench.errors import UserError, get_by_name
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.methods.checkpoints import CHECKPOINT_SUFFIX, Checkpoint, CheckpointComponent, write_checkpoint
from weatherbench.methods.trusted_networks import load_trusted_source, trust_network
from weatherbench.metrics.protocols import find_protocol
from weatherbench.registry.protocols import PROTOCOLS, SUB_METRICS
from weatherbench.reports.experiment_table import MPC_COLUMN, PRIMARY_METRIC
from weatherbench.suites.suite import Suite
from weatherbench.torch_utils.devices import resolve_device
from weatherbench.training.distributed import choose_precision
from weatherbench.training.tracking import check_tracker
from weatherbench.workflows.experiments.boards import check_board
from weatherbench.workflows.experiments.config import ErrorCollector, SuiteConfig, check_variables
from weatherbench.workflows.experiments.worker import ExperimentWorker, Task, has_external_code, hash_first_outputs


def validate_plan(worker: ExperimentWorker, errors: ErrorCollector) -> None:
    """Add to `errors` each reason that a suite or a job of `worker` cannot run. It computes on the CPU."""
    plan = worker.plan
    if plan.tracker:
        with errors.capture("tracker"):
            check_tracker(plan.tracker)
    used_suite_names = {name for job in plan.jobs for name in job.suite_names}
    suites = {}
    for name, config in plan.suites.items():
        if name in used_suite_names or not plan.jobs:
            with errors.capture(f"suites.{name}"):
                suites[name] = worker.open_data(config)
                _check_suite(config, suites[name], plan.metric, f"suites.{name}", errors)

    row_names = {job.name: job.row_name for job in plan.jobs}
    parent_rows = {row_names[name] for job in plan.jobs for name in job.parents.values()}
    weights_by_row: dict[str, Path] = {}
    with TemporaryDirectory() as temporary_directory:
        for job in sorted({job.row_name: job for job in plan.jobs}.values(), key=lambda job: job.depth):
            location, weights = f"methods.{job.method_name}", None
            parents = {spec: row_names[name] for spec, name in job.parents.items()}
            task = Task(job, {spec: weights_by_row[row] for spec, row in parents.items() if row in weights_by_row})
            with errors.capture(location):
                check_variables(job.method)
                if job.method.train:
                    training_config, _ = worker.load_training_config(task)
                    if worker.device == "cpu":
                        choose_precision(training_config.precision, resolve_device("cpu"))
                if len(task.parent_weights) < len(parents):  # the error of the parent has been recorded
                    continue
                if job.method.train:
                    weights = Path(temporary_directory, job.directory_name + CHECKPOINT_SUFFIX)
                    write_checkpoint(weights, _mark_as_trained(worker.prepare_training(task).initial_checkpoint))
                    weights_by_row[job.row_name] = weights
                for suite in (suites[name] for name in job.suite_names if name in suites):
                    with errors.capture(location):
                        _check_evaluation(worker, task, suite, weights)
            if weights and job.row_name not in parent_rows:
                weights.unlink(missing_ok=True)


def _check_suite(config: SuiteConfig, suite: Suite, metric: str, location: str, errors: ErrorCollector) -> None:
    columns = dict.fromkeys([*suite.plan.conditions, *([MPC_COLUMN] if metric == PRIMARY_METRIC else [])])
    for column in config.columns or ():
        with errors.capture(f"{location}.columns"):
            get_by_name("column", column, columns)
    protocol = find_protocol(config.protocol or suite.plan.protocol)
    if metric in {entry.key for entry in set(SUB_METRICS).difference(PROTOCOLS[protocol.name].sub_metrics)}:
        errors.add(location, f"The protocol {protocol.name} has no metric {metric}.")
    if config.board:
        check_board(config.board, suite)


def _check_evaluation(worker: ExperimentWorker, task: Task, suite: Suite, weights: Path | None) -> None:
    method = worker.load_job_method(task, suite, weights, "cpu")
    if not method.info.detector and worker.plan.metric not in ("psnr", "ssim"):
        raise UserError(f"The metric {worker.plan.metric} needs a detector.")
    accumulator = ResultAccumulator(suite, method)  # it checks the classes
    if has_external_code(method):
        hash_first_outputs(accumulator)


def _mark_as_trained(checkpoint: Checkpoint) -> Checkpoint:
    """Return `checkpoint` with a preprocessor that passes for trained, though its output can have any range."""
    if not (preprocessor := checkpoint.preprocessor):
        return checkpoint
    metadata = replace(preprocessor.metadata, training={"name": checkpoint.name})
    if metadata.code and metadata.code.has_own_loss:  # evaluation would reject its negative outputs
        source = load_trusted_source(metadata)
        metadata = replace(metadata, code=replace(metadata.code, has_own_loss=False))
        trust_network(metadata, source)
    return Checkpoint(checkpoint.name, CheckpointComponent(preprocessor.module, metadata), checkpoint.detector)
