"""Time `predict` on a video, against the bare forward passes of its networks on as many frames.

`predict` includes decoding, resizing, NMS, drawing, H.264 encoding and the JSON file, and excludes loading the method.
The bound calls the networks' layers on tensors that are already prepared, with one single-threaded pass on each core,
which is faster than one pass at a time on all cores.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import av
import torch

from benchmarks.measurement import BenchmarkInputs, print_lower_bounds
from weatherbench import Method, load_method, open_suite, predict
from weatherbench.memory import keep_freed_memory
from weatherbench.ops.resize import resize_image
from weatherbench.structures.images import Image, Size
from weatherbench.utils.executors import get_cpu_count, map_in_threads

WEIGHTS = ("yolov8n@kitti-adverse", "wunet-fast@kitti-adverse")
FRAME_SIZES = (Size(1280, 384), Size(1920, 1080))
FRAME_COUNT = 40
REPEAT_COUNT = 3
PAN_PIXELS = 2  # for each frame


def write_panning_video(image: Image, size: Size, path: Path) -> None:
    """Write `FRAME_COUNT` frames of `size` that pan across `image` to `path`, with x264's default settings."""
    width, height = size
    image = resize_image(image, Size(width + PAN_PIXELS * FRAME_COUNT, height))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30)
        stream.cctx.width, stream.cctx.height = width, height
        for left in range(0, PAN_PIXELS * FRAME_COUNT, PAN_PIXELS):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image[:, left : left + width].copy(), "rgb24")))
        container.mux(stream.encode(None))


def capture_forward_passes(method: Method, image: Image) -> Callable[[object], None]:
    """Return a function that repeats the outermost module calls of `method(image)`, on the same tensors."""
    calls, depth = [], 0

    def enter_module(module: torch.nn.Module, arguments: tuple[object, ...]) -> None:
        nonlocal depth
        if depth == 0:
            calls.append((module, arguments))
        depth += 1

    def exit_module(*_: object) -> None:
        nonlocal depth
        depth -= 1

    with (
        torch.nn.modules.module.register_module_forward_pre_hook(enter_module),
        torch.nn.modules.module.register_module_forward_hook(exit_module),
    ):
        method(image)

    @torch.inference_mode()
    def run_forward_passes(_: object) -> None:
        for module, arguments in calls:
            module(*arguments)

    return run_forward_passes


def run_bare_networks(run_forward_passes: Callable[[object], None]) -> None:
    """Call `run_forward_passes` `FRAME_COUNT` times, in one thread for each core."""
    torch.set_num_threads(1)
    list(map_in_threads(run_forward_passes, range(FRAME_COUNT)))
    torch.set_num_threads(get_cpu_count())


def measure_interleaved(functions: list[Callable[[], object]]) -> list[float]:
    """Return the median seconds of each of `functions`. They take turns, so that a change in load affects all."""
    durations: list[list[float]] = [[] for _ in functions]
    for _ in range(REPEAT_COUNT):
        for function, function_durations in zip(functions, durations, strict=True):
            start_time = perf_counter()
            function()
            function_durations.append(perf_counter() - start_time)
    return list(map(median, durations))


def run_section(inputs: BenchmarkInputs) -> None:
    keep_freed_memory()
    suite = open_suite("kitti-adverse", inputs.kitti_directory, conditions=["fog-medium"], limit=1)
    video_path, output_directory = inputs.temporary_directory / "pan.mp4", inputs.temporary_directory / "predictions"
    methods = [load_method(weights, device="cpu") for weights in WEIGHTS]
    timings = []
    for size in FRAME_SIZES:
        write_panning_video(next(iter(suite)).image, size, video_path)
        with av.open(str(video_path)) as container:
            image = next(container.decode(video=0)).to_ndarray(format="rgb24")
        for method in methods:
            run_networks = partial(run_bare_networks, capture_forward_passes(method, image))
            seconds, bound = measure_interleaved([partial(predict, video_path, method, output_directory), run_networks])
            stage = f"`predict` with `{method.info.name}`, one frame of {size.width} × {size.height}"
            timings.append((stage, seconds / FRAME_COUNT, "The forward passes", bound / FRAME_COUNT))
    print_lower_bounds(timings)
