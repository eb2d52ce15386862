"""Time wunet-fast and clearview on one frame, against the detector that follows them."""

from functools import partial
from statistics import median

import torch

from benchmarks.measurement import BenchmarkInputs, format_ratio_row, measure_seconds, print_ratios
from weatherbench import Method, export_onnx, load_method, open_suite
from weatherbench.evaluation.latency import measure_latency
from weatherbench.memory import keep_freed_memory
from weatherbench.methods.preprocessors.networks import build_network
from weatherbench.structures.samples import Sample

WEIGHTS = "wunet-fast@kitti-adverse"
REPEAT_COUNT = 15


def measure_preprocessor_seconds(method: Method, sample: Sample) -> float:
    return median(measure_latency(method, sample).preprocessor_ms for _ in range(REPEAT_COUNT)) / 1000


def run_section(inputs: BenchmarkInputs) -> None:
    keep_freed_memory()
    sample = next(iter(open_suite("kitti-adverse", inputs.kitti_directory, conditions=["fog-medium"], limit=1)))
    method = load_method(WEIGHTS, device="cpu")
    latencies = [measure_latency(method, sample) for _ in range(REPEAT_COUNT)]
    restorer_seconds = median(latency.preprocessor_ms for latency in latencies) / 1000
    detector_seconds = median(latency.detector_ms for latency in latencies) / 1000
    clearview = load_method(preprocessor="clearview@general", detector="yolov8n@kitti-adverse", device="cpu")
    clearview_seconds = measure_preprocessor_seconds(clearview, sample)
    onnx_path = export_onnx(WEIGHTS, sample.frame.size, inputs.temporary_directory / "wunet-fast.onnx")
    onnx_method = load_method(preprocessor=f"onnx:{onnx_path}", detector="none", device="cpu")
    onnx_seconds = measure_preprocessor_seconds(onnx_method, sample)
    with torch.inference_mode():
        wunet_seconds = measure_seconds(partial(build_network("wunet", {}).eval(), torch.rand(1, 3, 200, 640)))
    detector_peer = "YOLOv8n, NMS included", detector_seconds
    print_ratios(
        [
            format_ratio_row("`wunet-fast` on one frame, resizing included", restorer_seconds, *detector_peer),
            format_ratio_row("The same", restorer_seconds, "WUNet at its paper's size", wunet_seconds),
            format_ratio_row("The same in ONNX Runtime", onnx_seconds, *detector_peer),
            format_ratio_row("`clearview` on one frame, resizing included", clearview_seconds, *detector_peer),
        ]
    )
