"""Runs an inference engine on a stream of images that belong to no suite, in bounded memory."""

import math
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import NamedTuple

from weatherbench.datasets.image_inputs import INPUT_CONDITION
from weatherbench.evaluation.engine import InferenceEngine, SampleResult
from weatherbench.evaluation.worker import WORK_ITEM_IMAGE_COUNTS, InferenceWorker, WorkItem
from weatherbench.structures.images import Image
from weatherbench.structures.samples import Frame, Sample

# Smaller than a suite's work items, because each image stays in memory at full size until its result is consumed.
WORK_ITEM_PIXELS = {"cpu": 1_500_000, "mps": 8_000_000, "cuda": 16_000_000}


class StreamInput(NamedTuple):
    """An image that has not been loaded yet."""

    frame: Frame  # its id is unique in the stream
    load_image: Callable[[], Image]  # called once, in a worker thread


class _StreamWorker(InferenceWorker):
    def __init__(self, engine: InferenceEngine) -> None:
        self.engines = [engine]
        self.loaders: dict[str, Callable[[], Image]] = {}
        self.images: dict[str, Image] = {}
        self.pending_items: deque[WorkItem] = deque()

    def iterate_samples(self, frame: Frame, conditions: list[str]) -> Iterator[Sample]:
        image = self.images[frame.id] = self.loaders.pop(frame.id)()
        image.flags.writeable = False
        yield Sample(frame, INPUT_CONDITION, image, None)

    def split_work_items(self, inputs: Iterable[StreamInput]) -> Iterator[WorkItem]:
        """Yield `inputs` as work items of about one batch, and append each to `pending_items`."""
        engine, iterator = self.engines[0], iter(inputs)
        device_type = engine.method.device.type
        for first_input in iterator:
            width, height = first_input.frame.size
            default_count = math.ceil(WORK_ITEM_PIXELS[device_type] / (width * height))
            default_count = min(default_count, WORK_ITEM_IMAGE_COUNTS[device_type])
            batch = [first_input, *islice(iterator, (engine.batch_size or default_count) - 1)]
            self.loaders.update((frame.id, load_image) for frame, load_image in batch)
            self.pending_items.append(WorkItem([frame for frame, _ in batch], [INPUT_CONDITION], [0]))
            yield self.pending_items[-1]


def run_inference_stream(
    engine: InferenceEngine, inputs: Iterable[StreamInput], workers: int | None
) -> Generator[tuple[Image, SampleResult], None, None]:
    """Yield the image and the result of `engine` for each of `inputs`, in order, from `workers` threads."""
    worker = _StreamWorker(engine)
    items = worker.split_work_items(inputs)
    # A single item gets one worker, so that torch uses all cores for it.
    first_items = list(islice(items, 2))
    max_item_count = len(first_items) if len(first_items) < 2 else sys.maxsize
    with closing(worker.run_stream(chain(first_items, items), max_item_count, workers)) as item_results:
        for item_result in item_results:
            results = {result.id: result for result in item_result.results[0]}
            for frame in worker.pending_items.popleft().frames:
                yield worker.images.pop(frame.id), results[frame.id]
