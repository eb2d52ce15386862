"""Time `RandomWeather` against albumentations' weather, each with its default ranges, on one thread."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import cv2
import numpy as np
import torch

from benchmarks.measurement import BenchmarkInputs, format_duration, print_table
from weatherbench import open_suite
from weatherbench.integrations.albumentations import RandomWeather
from weatherbench.integrations.torchvision import RandomWeather as TorchvisionRandomWeather
from weatherbench.weather.adapters import import_albumentations

PEER_BY_EFFECT = {"fog": "RandomFog", "rain": "RandomRain", "snow": "RandomSnow"}
IMAGE_SIZES = ((640, 360), (640, 640), (1920, 1080))
ROUND_COUNT = 3
ROUND_SECONDS = 0.1


def run_section(inputs: BenchmarkInputs) -> None:
    source_image = next(iter(open_suite("clear", inputs.voc_directory, limit=1))).image
    thread_counts = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    header = ["Effect", "Size", "Peer", "Its time", "For albumentations", "Ratio", "For torchvision", "Ratio"]
    print_table(header, (row for size in IMAGE_SIZES for row in _measure_rows(cv2.resize(source_image, size))))
    cv2.setNumThreads(thread_counts[0])
    torch.set_num_threads(thread_counts[1])


def _measure_rows(image: np.ndarray) -> Iterator[list[str]]:
    albumentations = import_albumentations()
    tensor = torch.from_numpy(image).permute(2, 0, 1).contiguous()
    torch.manual_seed(0)
    for effect, peer in PEER_BY_EFFECT.items():
        functions = [
            partial(albumentations.Compose([getattr(albumentations, peer)(p=1)], seed=0), image=image),
            partial(albumentations.Compose([RandomWeather(effect)], seed=0), image=image),
            partial(TorchvisionRandomWeather(effect), tensor),
        ]
        for function in functions[1:]:
            function()  # loads the kernels
        rounds = [[_measure_mean_seconds(function) for function in functions] for _ in range(ROUND_COUNT)]
        peer_seconds, *durations = map(median, zip(*rounds, strict=True))
        row = [f"`{effect}`", f"{image.shape[1]} × {image.shape[0]}", f"`{peer}`", format_duration(peer_seconds)]
        for seconds in durations:
            row += [format_duration(seconds), f"{peer_seconds / seconds:.1f}×"]
        yield row


def _measure_mean_seconds(function: Callable[[], object]) -> float:
    """Return the mean time of the calls that start within `ROUND_SECONDS`. Each call samples other parameters."""
    start_time, call_count = time.perf_counter(), 0
    while (elapsed_seconds := time.perf_counter() - start_time) < ROUND_SECONDS:
        function()
        call_count += 1
    return elapsed_seconds / call_count
