"""Measures the time that a method takes for one image."""

from collections.abc import Callable
from statistics import median
from time import perf_counter

import torch

from weatherbench.evaluation.engine import OUT_OF_MEMORY_HINT
from weatherbench.methods.method import Method
from weatherbench.runs.record import Latency
from weatherbench.structures.samples import Sample
from weatherbench.utils.out_of_memory import report_out_of_memory

MAX_REPETITIONS = 9
TIME_BUDGET_SECONDS = 0.15  # for each step


@report_out_of_memory("one image", OUT_OF_MEMORY_HINT)
def measure_latency(method: Method, sample: Sample) -> Latency:
    """Return the median milliseconds that each component of `method` takes for `sample`.

    Resizing and the copy to the device count toward the first network that needs them.
    """
    size, device = sample.frame.size, method.device
    image, sample_preprocessor_ms = _time_step(lambda: method.apply_sample_preprocessor(sample), device)
    batch, upload_ms = _time_step(lambda: method.upload_batch([method.resize_input(image, size)]), device)
    preprocessed, batch_preprocessor_ms = _time_step(lambda: method.apply_batch_preprocessor(batch.clone()), device)
    _, detector_ms = _time_step(lambda: method.detect(preprocessed, size), device)
    if method.batch_preprocessor:
        preprocessor_ms = upload_ms + batch_preprocessor_ms
    else:
        preprocessor_ms = sample_preprocessor_ms
        detector_ms += upload_ms
    return Latency(
        preprocessor_ms=preprocessor_ms if method.preprocessor and method.preprocessor.measures_latency else None,
        detector_ms=detector_ms if method.detector and method.detector.measures_latency else None,
    )


def _time_step[T](step: Callable[[], T], device: torch.device) -> tuple[T, float]:
    """Return the result of a warm-up call of `step`, and the median milliseconds of the calls after it."""
    result = step()
    durations: list[float] = []
    while len(durations) < MAX_REPETITIONS and sum(durations) < TIME_BUDGET_SECONDS:
        _synchronize_device(device)
        start_time = perf_counter()
        step()
        _synchronize_device(device)
        durations.append(perf_counter() - start_time)
    return result, 1000 * median(durations)


def _synchronize_device(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
