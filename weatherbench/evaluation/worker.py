"""Splits a suite into work items, and runs engines on them. A frame is decoded once for all conditions and methods."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from weatherbench.errors import UserError
from weatherbench.evaluation.engine import InferenceEngine, PendingBatch, PreparedSample, SampleKey, SampleResult
from weatherbench.methods.factory import load_method
from weatherbench.methods.method import raise_detection_cap
from weatherbench.methods.replicas import build_replicas
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import MethodInfo
from weatherbench.structures.samples import Frame, Sample
from weatherbench.suites.plan import SuitePlan
from weatherbench.suites.suite import Suite
from weatherbench.utils.dependencies import DependencyTracker
from weatherbench.utils.executors import get_cpu_count, map_in_threads, map_round_robin
from weatherbench.utils.ray_executor import map_on_ray

WORK_ITEM_IMAGE_COUNTS = {"cpu": 8, "mps": 32, "cuda": 64}
MAX_WORK_ITEM_PIXELS = 40_000_000  # unless one frame under its conditions has more
MAX_DEFAULT_WORKERS = 16  # each holds a batch's activations; further cores serve as torch's threads


class WorkItem(NamedTuple):
    """Some frames under their conditions, and the engines to run on them."""

    frames: list[Frame]
    conditions: list[str]
    engine_indices: list[int]

    @property
    def sample_keys(self) -> list[SampleKey]:
        """The condition and frame id of each sample."""
        return [(condition, frame.id) for frame in self.frames for condition in self.conditions]


class WorkItemResult(NamedTuple):
    """The output of one `WorkItem`."""

    results: dict[int, list[SampleResult]]  # by engine index
    dependencies: dict[str, str]  # those that are new in a remote process since its previous result


@dataclass
class StartedWorkItem:
    """The state of a work item between its steps. The dictionaries are keyed by engine index."""

    engine_indices: list[int]
    results: dict[int, list[SampleResult]] = field(default_factory=dict)
    prepared_samples: dict[int, list[PreparedSample]] = field(default_factory=dict)
    pending_batches: dict[int, list[PendingBatch]] = field(default_factory=dict)
    samples_by_frame: list[list[Sample]] = field(default_factory=list)  # for engines that prepare in the main thread


class InferenceWorker(ABC):
    """Runs `engines` on work items.

    An item is started in a worker thread, launched in the thread of its device, and finished in the main thread. The
    three steps of different items overlap.
    """

    engines: list[InferenceEngine]

    @abstractmethod
    def iterate_samples(self, frame: Frame, conditions: list[str]) -> Iterator[Sample]:
        """Yield `frame` under each of `conditions`. Worker threads call this."""

    def run_item(self, item: WorkItem) -> dict[int, list[SampleResult]]:
        """Return the results of `item` by engine index, computed in the calling thread."""
        return self._finish_item(_launch_item(self.engines, self._start_item(item)))

    def run_stream(
        self, items: Iterable[WorkItem], max_item_count: int, workers: int | None
    ) -> Generator[WorkItemResult, None, None]:
        """Yield the results of `items` in order, from `workers` threads. None selects one thread for each core.

        `items` is consumed lazily. `max_item_count` only limits the number of threads and devices.
        """
        workers = max(min(workers or min(get_cpu_count(), MAX_DEFAULT_WORKERS), max_item_count), 1)
        torch_thread_count = torch.get_num_threads()
        if all(engine.is_thread_safe for engine in self.engines):
            torch_thread_count = max(torch_thread_count // workers, 1)
        with (
            _set_torch_threads(torch_thread_count),
            closing(map_in_threads(self._start_item, items, workers)) as started_items,
            closing(self._launch_items(started_items, max_item_count)) as launched_items,
        ):
            for launched_item in launched_items:
                yield WorkItemResult(self._finish_item(launched_item), {})

    def _start_item(self, item: WorkItem) -> StartedWorkItem:
        """Do the thread-safe steps of `item`."""
        engines = {index: self.engines[index] for index in item.engine_indices}
        started = StartedWorkItem(item.engine_indices)
        prepared_samples = started.prepared_samples
        prepared_samples |= {index: [] for index, engine in engines.items() if engine.is_preparation_thread_safe}
        # For one engine, each image is resized and freed before the next is rendered.
        is_streamed = len(prepared_samples) == len(engines) == 1
        for frame in item.frames:
            sample_iterator = self.iterate_samples(frame, item.conditions)
            samples = sample_iterator if is_streamed else list(sample_iterator)
            for index in prepared_samples:
                prepared_samples[index] += engines[index].prepare_samples(samples)
            if len(prepared_samples) < len(engines):
                started.samples_by_frame.append(list(samples))
        for index, engine in engines.items():
            if engine.runs_in_threads:
                started.results[index] = engine.run_batches(prepared_samples.pop(index))
        return started

    def _launch_items(
        self, started_items: Iterator[StartedWorkItem], item_count: int
    ) -> Generator[StartedWorkItem, None, None]:
        """Launch the `item_count` items of `started_items`, on each device in turn, and yield them in order."""
        methods = [engine.method for engine in self.engines]
        if all(method.device.type == "cpu" and not method.replica_devices for method in methods):
            return (_launch_item(self.engines, started) for started in started_items)
        device_count = min(max(1 + len(method.replica_devices) for method in methods), max(item_count, 1))
        replicas_by_engine = [
            [replace(engine, method=replica) for replica in build_replicas(engine.method, device_count)]
            for engine in self.engines
        ]
        launchers = [partial(_launch_item, engines) for engines in zip(*replicas_by_engine, strict=True)]
        return map_round_robin(launchers, started_items, all(engine.is_thread_safe for engine in self.engines))

    def _finish_item(self, started: StartedWorkItem) -> dict[int, list[SampleResult]]:
        """Wait for the device, and do the remaining host work of `started`."""
        return started.results | {
            index: self.engines[index].finish_batches(batches) for index, batches in started.pending_batches.items()
        }


@dataclass
class EvaluationWorker(InferenceWorker):
    """Runs `engines` on work items of `suite`."""

    suite: Suite
    engines: list[InferenceEngine]

    def __post_init__(self) -> None:
        components = [component for engine in self.engines for component in engine.method.components]
        if len({component.plugin_directory for component in components} - {None}) > 1:
            # The modules of only one directory are importable at a time.
            self.engines = list(map(_disable_plugin_threads, self.engines))

    def split_work_items(self) -> list[WorkItem]:
        """Return work items that together run every engine on every sample."""
        image_count = max(
            max(engine.batch_size or 0, WORK_ITEM_IMAGE_COUNTS[engine.method.device.type]) for engine in self.engines
        )
        return [
            WorkItem(frames, conditions, list(range(len(self.engines))))
            for frames, conditions in _split_frames(self.suite.plan, image_count)
        ]

    def iterate_samples(self, frame: Frame, conditions: list[str]) -> Iterator[Sample]:
        return self.suite.iterate_samples(frame, conditions)

    def run_in_threads(self, items: Sequence[WorkItem], workers: int | None) -> Generator[WorkItemResult, None, None]:
        """Yield the results of `items` in order, from `workers` threads. None selects one thread for each core."""
        return self.run_stream(items, len(items), workers)

    def run_on_ray(self, items: Sequence[WorkItem], workers: int | None) -> Generator[WorkItemResult, None, None]:
        """Yield the results of `items` in any order, from `workers` Ray processes that each load the methods."""
        build_worker = partial(_RemoteWorker, self.suite, list(map(_EngineConfig.from_engine, self.engines)))
        yield from map_on_ray(build_worker, items, workers, gpu=self.engines[0].method.device.type == "cuda")


def _launch_item(engines: Sequence[InferenceEngine], started: StartedWorkItem) -> StartedWorkItem:
    """Do the steps of `started` that need one thread: those on a GPU, and those of plug-ins."""
    for index in started.engine_indices:
        if index in started.results:
            continue
        engine = engines[index]
        prepared_samples = started.prepared_samples.pop(index, [])
        if not engine.is_preparation_thread_safe:
            for samples in started.samples_by_frame:
                prepared_samples += engine.prepare_samples(samples)
        started.pending_batches[index] = engine.launch_batches(prepared_samples)
    started.samples_by_frame.clear()
    return started


def _disable_plugin_threads(engine: InferenceEngine) -> InferenceEngine:
    """Return `engine` with each plug-in marked as not thread-safe."""
    preprocessor, detector = (
        replace(component, thread_safe=False) if component and component.plugin_directory else component
        for component in (engine.method.preprocessor, engine.method.detector)
    )
    return replace(engine, method=replace(engine.method, preprocessor=preprocessor, detector=detector))


class _EngineConfig(NamedTuple):
    """An `InferenceEngine` without its models, from which another process builds an equal one."""

    method_arguments: dict[str, Any]
    method_info: MethodInfo
    class_indices: NDArray[np.int64]
    quality_size: Size | None
    with_ssim: bool
    batch_size: int | None

    @classmethod
    def from_engine(cls, engine: InferenceEngine) -> Self:
        arguments = engine.method.arguments | {"device": engine.method.device.type}
        return cls(
            arguments,
            engine.method.info,
            engine.class_indices,
            engine.quality_size,
            engine.with_ssim,
            engine.batch_size,
        )

    def build_engine(self, suite: Suite) -> InferenceEngine:
        method = raise_detection_cap(load_method(**self.method_arguments), suite.plan.frames.values())
        if method.info != self.method_info:
            raise UserError(f"{self.method_info.name} has other weights or code on a Ray node than on this machine.")
        return InferenceEngine(method, self.class_indices, self.quality_size, self.with_ssim, self.batch_size)


class _RemoteWorker:
    """An `EvaluationWorker` in a Ray process, which also reports the files that this process has read."""

    def __init__(self, suite: Suite, engine_configs: list[_EngineConfig]) -> None:
        self._worker = EvaluationWorker(suite, [config.build_engine(suite) for config in engine_configs])
        self._dependency_tracker = DependencyTracker()

    def __call__(self, item: WorkItem) -> WorkItemResult:
        return WorkItemResult(self._worker.run_item(item), self._dependency_tracker.pop_changed_versions())


def _split_frames(plan: SuitePlan, image_count: int) -> Iterator[tuple[list[Frame], list[str]]]:
    """Yield frames with their conditions, about `image_count` images at a time. Frames of one size are adjacent."""
    for key, frames in plan.frames.items():
        conditions = plan.get_conditions_for_frames(key)
        chunk, pixel_count = [], 0
        for frame in sorted(frames, key=lambda frame: frame.size):
            chunk.append(frame)
            pixel_count += frame.size.width * frame.size.height * len(conditions)
            if len(chunk) * len(conditions) >= image_count or pixel_count >= MAX_WORK_ITEM_PIXELS:
                yield chunk, conditions
                chunk, pixel_count = [], 0
        if chunk:
            yield chunk, conditions


@contextmanager
def _set_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
