"""Restores the results of an interrupted run, after checking that they are reproducible."""

import math

import numpy as np

from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import SampleResult
from weatherbench.evaluation.store import ResultStore
from weatherbench.evaluation.worker import EvaluationWorker, WorkItem
from weatherbench.ops.boxes import convert_xyxy_to_xywh
from weatherbench.utils.progress import logger


def resume_run(
    store: ResultStore,
    accumulator: ResultAccumulator,
    worker: EvaluationWorker,
    items: list[WorkItem],
    engine_index: int,
) -> None:
    """Add the results in `store` to `accumulator`, or discard them unless `worker` reproduces a sample of them.

    `items` are all work items of the suite, and `engine_index` selects the engine of `worker` that computes this run.
    The caller must hold the directory lock.
    """
    accumulator.add_results(store.read_results())
    if accumulator.results:
        if _is_reproducible(accumulator, worker, items, engine_index):
            logger.info("Resuming %s after %s images.", store.directory, f"{len(accumulator.results):,}")
            return
        logger.info("The unfinished run in %s cannot be shown to be current, so it starts again.", store.directory)
        accumulator.results.clear()
    store.discard_results()


def _is_reproducible(
    accumulator: ResultAccumulator, worker: EvaluationWorker, items: list[WorkItem], engine_index: int
) -> bool:
    """Recompute the first finished work item, the last, and the one with the most detections.

    Native code can read files that the dependency tracker does not see, so equal hashes do not suffice.
    """

    def count_detections(item: WorkItem) -> int:
        return sum(len(accumulator.results[key].detections.scores) for key in item.sample_keys)

    finished_items = [item for item in items if accumulator.has_results(item.sample_keys)]
    if not finished_items:
        return False
    detection_counts = list(map(count_detections, finished_items))
    for item_index in sorted({0, len(finished_items) - 1, detection_counts.index(max(detection_counts))}):
        results = worker.run_item(finished_items[item_index]._replace(engine_indices=[engine_index]))[engine_index]
        if not all(_is_close(result, accumulator.results[result.key]) for result in results):
            return False
    return True


def _is_close(actual: SampleResult, expected: SampleResult) -> bool:
    """The tolerances allow for another batch size or thread count. Columns are sorted since close scores can swap."""
    if len(actual.detections.scores) != len(expected.detections.scores):
        return False
    actual_xywh = np.sort(convert_xyxy_to_xywh(actual.detections.xyxy), axis=0)
    expected_xywh = np.sort(convert_xyxy_to_xywh(expected.detections.xyxy), axis=0)
    return (
        np.allclose(actual_xywh, expected_xywh, rtol=0, atol=0.01)
        and np.allclose(np.sort(actual.detections.scores), np.sort(expected.detections.scores), rtol=1e-3, atol=0)
        and np.array_equal(np.sort(actual.detections.labels), np.sort(expected.detections.labels))
        and math.isclose(actual.quality.mse or 0, expected.quality.mse or 0, rel_tol=1e-5)
    )
