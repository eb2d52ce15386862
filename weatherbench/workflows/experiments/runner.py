"""The public function `run_experiment`: it validates an experiment, distributes its jobs, and writes its table."""

import logging
import os
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pandas
import torch

from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.memory import keep_freed_memory
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.methods.factory import load_method
from weatherbench.reports.document import report
from weatherbench.reports.experiment_table import ExperimentRow, ExperimentTable
from weatherbench.reports.renderers.figures import render_box_plots
from weatherbench.reports.renderers.latex import format_booktabs
from weatherbench.reports.renderers.markdown import format_markdown
from weatherbench.reports.renderers.text import format_text
from weatherbench.runs.store import DEFAULT_RUNS_DIRECTORY, Run, open_run
from weatherbench.torch_utils.devices import resolve_devices
from weatherbench.utils.executors import ENGINES, get_cpu_count, map_in_processes
from weatherbench.utils.generated_files import SIGNATURE_HEADERS, check_replaceable, write_generated_files
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import is_empty_directory
from weatherbench.utils.progress import logger
from weatherbench.utils.ray_executor import map_on_ray
from weatherbench.workflows.experiments.boards import add_missing_rows
from weatherbench.workflows.experiments.config import ErrorCollector, read_experiment
from weatherbench.workflows.experiments.plan import ExperimentPlan, build_plan
from weatherbench.workflows.experiments.validation import validate_plan
from weatherbench.workflows.experiments.worker import (
    STATE_DIRECTORY,
    ExperimentWorker,
    Task,
    TaskResult,
    get_run_directory,
)

LATEX_FILE, MARKDOWN_FILE, CSV_FILE, BOX_PLOTS_STEM = "table.tex", "table.md", "results.csv", "boxplots"
OUTPUT_FILES = (LATEX_FILE, MARKDOWN_FILE, CSV_FILE, f"{BOX_PLOTS_STEM}.pdf", f"{BOX_PLOTS_STEM}.png")

type TaskExecutor = Callable[[Sequence[Task]], Generator[TaskResult, None, None]]


@dataclass(frozen=True)
class ExperimentResult:
    """The outcome of an experiment. After a dry run, it has no runs and no scores."""

    directory: Path
    text: str  # the table for a terminal or, after a dry run, the pending work
    runs: list[Run]
    dataframe: pandas.DataFrame  # as from `to_dataframe`, with the experiment's names and a column for each grid key
    weights: dict[str, Path]  # the trained checkpoints, by the method's name in records
    actions: dict[str, list[str]]  # the work that could not be reused, by the same names


def run_experiment(
    experiment: str | Path,
    out: str | Path | None = None,
    *,
    paths: Mapping[str, str | Path] | None = None,
    methods: Collection[str] | None = None,
    suites: Collection[str] | None = None,
    device: str = "auto",
    engine: str = "local",
    workers: int | None = None,
    dry_run: bool = False,
) -> ExperimentResult:
    """Train and evaluate what an experiment lacks, and write its table. The same call resumes an interrupted one.

    While it runs, the working directory is that of the file.

    Args:
        experiment: The YAML file.
        out: The output directory. The default is in `runs`, and named after the file.
        paths: The path for each `${NAME}` in the file. The default is the environment variable.
        methods: The names of the methods to run. The default is all.
        suites: The names of the test suites to run. The default is all.
        device: `auto`, `cpu`, `cuda` or `mps`, or several such as `cuda:0,cuda:1`, for a worker process on each.
        engine: "local" or "ray".
        workers: The number of Ray workers. The default is one for each GPU or CPU of the cluster.
        dry_run: Whether to only validate the file and list the pending work.
    """
    path = Path(experiment).expanduser().absolute()
    default_name = path.resolve().parent.name if path.stem == "experiment" else path.stem
    directory = Path(out or DEFAULT_RUNS_DIRECTORY / default_name).expanduser().absolute()
    devices = _resolve_worker_devices(device, engine, workers)
    _check_output_directory(directory)

    errors = ErrorCollector()
    config = read_experiment(path, paths or {}, errors)
    with chdir(path.parent), _suppress_repeated_logs():
        plan = build_plan(config, errors, "paper" if devices[0].startswith("cuda") else "cpu", methods, suites)
        worker = ExperimentWorker(plan, directory, devices[0])
        validate_plan(worker, errors)
        errors.raise_errors(f"{experiment} has errors, so nothing was trained:")
        if not plan.jobs:
            raise UserError("None of the selected methods runs on the selected suites.")

        with lock_directory(directory / STATE_DIRECTORY):
            results = _run_jobs(plan, _choose_executor(worker, devices, engine, workers, dry_run), errors, dry_run)
            if errors.count:
                errors.raise_errors(_write_partial_table(plan, directory, results, dry_run))
            weights = {name: result.weights for name, result in results.items() if result.weights}
            actions = {job.name: results[job.name].actions for job in plan.jobs if results[job.name].actions}
            if dry_run:
                text = "".join(f"{name}: {', '.join(pending)}\n" for name, pending in actions.items())
                return ExperimentResult(
                    directory, text or "All results are current.\n", [], pandas.DataFrame(), weights, actions
                )
            table = _build_table(plan, directory)
            text = _write_outputs(table, directory)
            _update_boards(plan, directory, weights)
    return ExperimentResult(directory, text, table.runs, table.dataframe, weights, actions)


def _resolve_worker_devices(device: str, engine: str, workers: int | None) -> list[str]:
    """Return the device of each local worker, or the one device type of Ray's workers."""
    if engine not in ENGINES:
        raise build_unknown_name_error("engine", engine, ENGINES)
    if workers is not None and (engine != "ray" or workers < 1):
        raise UserError(
            f"workers must be at least 1 and needs --engine ray, got {workers}. "
            "For local processes, list their devices, as in --device cuda:0,cuda:1 or --device cpu,cpu."
        )
    if engine == "ray" and device not in ("auto", "cpu", "cuda"):
        raise UserError(f"Ray assigns the devices, so device must be auto, cpu or cuda, got {device}.")
    if engine == "ray" and device == "cuda":  # this machine needs no GPU
        return [device]
    return [str(torch_device) for torch_device in resolve_devices(device)]


def _check_output_directory(directory: Path) -> None:
    if not (is_empty_directory(directory) or (directory / STATE_DIRECTORY).is_dir()):
        raise UserError(f"{directory} holds files that are not an experiment's. Choose a new or empty --out.")
    for name in OUTPUT_FILES:
        check_replaceable(directory / name)


@contextmanager
def _suppress_repeated_logs() -> Iterator[None]:
    """Log each message once: validation and every seed open the same data and weights."""
    messages: set[str] = set()

    def is_new_message(record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in messages
        messages.add(record.getMessage())
        return is_new

    logger.addFilter(is_new_message)
    try:
        yield
    finally:
        logger.removeFilter(is_new_message)


def _choose_executor(
    worker: ExperimentWorker, devices: list[str], engine: str, workers: int | None, dry_run: bool
) -> TaskExecutor:
    start_worker = partial(_start_worker, worker.plan, worker.output_directory, dry_run)
    if engine == "ray":
        uses_gpu = devices[0] == "cuda"
        start_actor = partial(start_worker, devices[0], None if uses_gpu else 1)
        return lambda tasks: map_on_ray(start_actor, tasks, workers, uses_gpu)
    if len(devices) > 1:
        thread_count = max(get_cpu_count() // len(devices), 1)
        return partial(map_in_processes, [partial(start_worker, device, thread_count) for device in devices])
    return lambda tasks: (worker.run_task(task, dry_run) for task in tasks)


def _start_worker(
    plan: ExperimentPlan, directory: Path, dry_run: bool, device: str, thread_count: int | None
) -> Callable[[Task], TaskResult]:
    """Configure a new worker process for `device`, and return the function that runs its tasks."""
    if not (directory / STATE_DIRECTORY).is_dir():
        raise UserError(f"A worker cannot see {directory}. All nodes need the output directory at the same path.")
    keep_freed_memory()
    os.environ["TTY_COMPATIBLE"] = "0"  # the progress bars of several processes would overwrite each other
    if thread_count:
        torch.set_num_threads(thread_count)
    if device.startswith("cuda:"):
        torch.cuda.set_device(device)
    return partial(ExperimentWorker(plan, directory, device, thread_count).run_task, dry_run=dry_run)


def _run_jobs(
    plan: ExperimentPlan, execute_tasks: TaskExecutor, errors: ErrorCollector, dry_run: bool
) -> dict[str, TaskResult]:
    """Run the jobs of `plan`, each after its parents, and return their results by name. Failures add to `errors`."""
    results: dict[str, TaskResult] = {}
    for depth in sorted({job.depth for job in plan.jobs}):
        tasks = []
        for job in (job for job in plan.jobs if job.depth == depth):
            weights = {spec: path for spec, name in job.parents.items() if (path := results[name].weights)}
            if len(weights) == len(job.parents):
                tasks.append(Task(job, weights))
            else:
                action = f"waits for {', '.join(job.parents.values())}"
                results[job.name] = TaskResult(job.name, actions=[action], is_skipped=True)
        tasks.sort(key=lambda task: not task.job.method.train)  # short tasks fill the idle workers at the end
        with closing(execute_tasks(tasks)) as task_results:
            for result in task_results:
                results[result.name] = result
                if result.error:
                    errors.add(result.name, result.error)
                if not dry_run:
                    status = f"failed: {result.error}" if result.error else ", ".join(result.actions) or "reused"
                    logger.info("[%d/%d] %s: %s", len(results), len(plan.jobs), result.name, status)
    return results


def _write_partial_table(
    plan: ExperimentPlan, directory: Path, results: Mapping[str, TaskResult], dry_run: bool
) -> str:
    """Write the table of the rows without a failed job in `results`, and return the heading for the failures.

    A row with one failed seed is omitted too: the mean of its other seeds would be biased.
    """
    failed_rows = [job.row_name for job in plan.jobs if results[job.name].error or results[job.name].is_skipped]
    table = None if dry_run else _build_table(plan, directory, list(dict.fromkeys(failed_rows)))
    if not (table and table.rows):
        return "Some jobs failed, so no table was written. The same command keeps the finished ones:"
    _write_outputs(table, directory)
    return f"Some jobs failed, so {directory / MARKDOWN_FILE} lacks their rows. The same command keeps the others:"


def _build_table(plan: ExperimentPlan, directory: Path, failed_rows: Sequence[str] = ()) -> ExperimentTable:
    rows: dict[str, ExperimentRow] = {}
    for job in (job for job in plan.jobs if job.row_name not in failed_rows):
        for suite_name in job.suite_names:
            new_row = ExperimentRow(job.row_name, job.method_name, job.method.group, job.grid_point, {})
            runs = rows.setdefault(job.row_name, new_row).runs.setdefault(suite_name, [])
            runs.append(open_run(get_run_directory(directory, suite_name, job)))
    columns = {name: suite.columns for name, suite in plan.suites.items()}
    return ExperimentTable(list(rows.values()), columns, plan.metric, failed_rows)


def _write_outputs(table: ExperimentTable, directory: Path) -> str:
    """Write `table` and its box plots to `directory`, and return it as text."""
    section = table.build_section()
    latex = format_booktabs(table.build_section(has_one_header_row=False), table.column_groups, table.row_group_starts)
    box_plots = render_box_plots(table.build_box_plots(), table.labels, table.axis_label, section.warnings)
    write_generated_files(
        {
            directory / LATEX_FILE: SIGNATURE_HEADERS["latex"] + latex,
            directory / MARKDOWN_FILE: SIGNATURE_HEADERS["md"] + format_markdown([section], False, None),
            **{directory / f"{BOX_PLOTS_STEM}.{suffix}": content for suffix, content in box_plots.items()},
        }
    )
    report(table.runs, "csv", directory / CSV_FILE)
    logger.info("In %s: %s.", directory, ", ".join(OUTPUT_FILES))
    return format_text([section], False)


def _update_boards(plan: ExperimentPlan, directory: Path, weights: Mapping[str, Path]) -> None:
    @cache
    def hash_trained_component(name: str) -> str | None:
        detector = None if read_checkpoint(weights[name]).detector else "none"
        method = load_method(weights=weights[name], detector=detector, device="cpu")
        return method.info.components[0].sha256

    for suite_name, suite in plan.suites.items():
        if suite.board and (jobs := [job for job in plan.jobs if suite_name in job.suite_names]):
            runs = [open_run(get_run_directory(directory, suite_name, job)) for job in jobs]
            parent_hashes = {
                job.name: {name: hash_trained_component(name) for name in job.parents.values()} for job in jobs
            }
            add_missing_rows(suite.board, runs, parent_hashes)
