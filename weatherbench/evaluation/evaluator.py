"""Evaluates methods on a suite."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import InferenceEngine, SampleResult
from weatherbench.evaluation.latency import measure_latency
from weatherbench.evaluation.resume import resume_run
from weatherbench.evaluation.store import ResultStore, save_run
from weatherbench.evaluation.worker import EvaluationWorker, WorkItem
from weatherbench.methods.method import Method
from weatherbench.metrics.protocols import find_protocol
from weatherbench.runs.gallery import save_gallery
from weatherbench.runs.store import Run, check_parent_directory
from weatherbench.suites.suite import Suite
from weatherbench.utils.executors import ENGINES
from weatherbench.utils.locks import lock_directory
from weatherbench.utils.paths import slugify
from weatherbench.utils.progress import track_progress


def evaluate(
    suite: Suite,
    method: Method,
    *,
    protocol: str | None = None,
    ssim: bool = False,
    out: str | Path | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    engine: str = "local",
) -> Run:
    """Score `method` on `suite`, and write and return the run. The other parameters are those of `evaluate_all`."""
    (run,) = evaluate_all(
        suite, [method], protocol=protocol, ssim=ssim, out=out, batch_size=batch_size, workers=workers, engine=engine
    )
    return run


def evaluate_all(
    suite: Suite,
    methods: Sequence[Method],
    *,
    protocol: str | None = None,
    ssim: bool = False,
    out: str | Path | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    engine: str = "local",
) -> list[Run]:
    """Score several methods in one pass over the images, and write and return a run for each.

    An interrupted run resumes.

    Args:
        suite: The images and labels.
        methods: Results of `load_method`.
        protocol: The name of the scoring protocol. None selects the recipe's.
        ssim: Whether to measure SSIM in addition to MSE and PSNR.
        out: The run directory or, for several methods, their parent. None selects new directories in `runs`.
        batch_size: Images per batch. None derives it from the device and the image size.
        workers: The number of threads, or of Ray processes. None derives it from the available cores or GPUs.
        engine: "local" or "ray".
    """
    scoring_protocol = find_protocol(protocol or suite.plan.protocol)
    _validate_arguments(methods, batch_size, workers, engine)
    methods = list(deduplicate_method_names(methods))
    directories = _select_run_directories(out, methods)

    accumulators = [ResultAccumulator(suite, method) for method in methods]
    engines = [
        InferenceEngine(accumulator.method, accumulator.class_indices, suite.plan.quality_size, ssim, batch_size)
        for accumulator in accumulators
    ]
    stores: list[ResultStore] = []
    for accumulator, directory in zip(accumulators, directories, strict=True):
        stores.append(ResultStore(accumulator, ssim, directory, [store.directory for store in stores]))
        stores[-1].check_directory()
    worker = EvaluationWorker(suite, engines)
    items = worker.split_work_items()

    # Most errors in a method surface here, before any file is written.
    first_sample = next(iter(suite))
    latencies = [measure_latency(method, first_sample) for method in methods]

    with ExitStack() as locks:
        for index, store in enumerate(stores):
            locks.enter_context(lock_directory(store.directory))
            store.check_directory()  # another process may have written there since the first check
            resume_run(store, accumulators[index], worker, items, index)

        pending_items = _select_pending_items(items, accumulators)
        total_count = len(suite) * len(methods)
        pending_count = sum(len(item.sample_keys) * len(item.engine_indices) for item in pending_items)
        run_items = worker.run_on_ray if engine == "ray" else worker.run_in_threads
        with (
            track_progress("Evaluating", total_count, total_count - pending_count) as advance_progress,
            closing(run_items(pending_items, workers)) as item_results,
        ):
            for item_result in item_results:
                for index, store in enumerate(stores):
                    results = item_result.results.get(index, [])
                    store.append_results(results, item_result.dependencies)
                    accumulators[index].add_results(results)
                    advance_progress(len(results))

        runs = [
            save_run(store.directory, accumulator, scoring_protocol, latency)
            for store, accumulator, latency in zip(stores, accumulators, latencies, strict=True)
        ]
        for run, accumulator in zip(runs, accumulators, strict=True):
            save_gallery(run, suite, accumulator.build_predictions(), accumulator.method.preprocess)
        return runs


def run_inference(suite: Suite, engine: InferenceEngine, workers: int | None) -> Iterator[SampleResult]:
    """Yield the result of `engine` for every sample of `suite`, from `workers` threads. No file is written."""
    worker = EvaluationWorker(suite, [engine])
    with (
        track_progress("Evaluating", len(suite)) as advance_progress,
        closing(worker.run_in_threads(worker.split_work_items(), workers)) as item_results,
    ):
        for item_result in item_results:
            advance_progress(len(item_result.results[0]))
            yield from item_result.results[0]


def deduplicate_method_names(methods: Sequence[Method]) -> Iterator[Method]:
    """Yield `methods`, with a number after each repeated name: two checkpoints are often both called best.pt."""
    used_directory_names: set[str] = set()
    for method in methods:
        name, suffix = method.info.name, 1
        while _get_directory_name(name) in used_directory_names:
            suffix += 1
            name = f"{method.info.name} ({suffix})"
        used_directory_names.add(_get_directory_name(name))
        yield replace(method, info=structs.replace(method.info, name=name), arguments=method.arguments | {"name": name})


def _get_directory_name(method_name: str) -> str:
    return slugify(method_name).lower()


def _validate_arguments(methods: Sequence[Method], batch_size: int | None, workers: int | None, engine: str) -> None:
    if not methods:
        raise UserError("methods must hold at least one method, but is empty.")
    if engine not in ENGINES:
        raise build_unknown_name_error("engine", engine, ENGINES)
    check_execution_arguments(batch_size, workers)


def check_execution_arguments(batch_size: int | None, workers: int | None) -> None:
    """Raise a `UserError` if `batch_size` or `workers` is negative."""
    # Like None, 0 selects the default.
    if batch_size and batch_size < 1:
        raise UserError(f"batch_size must be at least 1, got {batch_size}.")
    if workers and workers < 1:
        raise UserError(f"workers must be at least 1, got {workers}.")


def _select_run_directories(output_directory: str | Path | None, methods: Sequence[Method]) -> Sequence[Path | None]:
    """Return the run directory of each of `methods`. None leaves the choice to its `ResultStore`."""
    if not output_directory:
        return [None] * len(methods)
    if len(methods) == 1:
        return [Path(output_directory)]
    check_parent_directory(Path(output_directory))
    return [Path(output_directory) / _get_directory_name(method.info.name) for method in methods]


def _select_pending_items(items: list[WorkItem], accumulators: list[ResultAccumulator]) -> list[WorkItem]:
    """Return `items` reduced to the engines whose results are missing from `accumulators`."""
    pending_items = []
    for item in items:
        indices = [index for index in item.engine_indices if not accumulators[index].has_results(item.sample_keys)]
        if indices:
            pending_items.append(item._replace(engine_indices=indices))
    return pending_items
