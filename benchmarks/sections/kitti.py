"""Time rendering, `generate` and `eval` on KITTI's test frames, against imgaug and `yolo val`."""

import json
import shutil
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from isal import isal_zlib

from benchmarks.measurement import (
    PEERS_DIRECTORY,
    BenchmarkInputs,
    CommandResult,
    format_ratio_row,
    link_test_frames,
    measure_seconds,
    print_lower_bounds,
    print_ratios,
    run_command,
    run_imgaug,
    run_weatherbench,
)
from weatherbench import apply_effect, open_suite
from weatherbench.methods.detectors.ultralytics import read_ultralytics_model
from weatherbench.ops.png import decode_suite_png, encode_png
from weatherbench.utils.executors import get_cpu_count

EFFECTS = ("fog", "rain", "snow")
SEVERITIES = (1 / 3, 2 / 3, 1)


def run_section(inputs: BenchmarkInputs) -> None:
    source_options = ("--source", inputs.kitti_directory)
    warmup_directory = inputs.temporary_directory / "warmup"
    suite_directory = inputs.temporary_directory / "suite"
    imgaug_directory = inputs.temporary_directory / "imgaug"
    run_weatherbench("generate", "kitti-adverse", *source_options, "--limit", 2, "--out", warmup_directory)
    run_eval(inputs, "--suite", warmup_directory)

    image_directory = link_test_frames(inputs.kitti_directory, inputs.temporary_directory / "frames")
    imgaug = run_imgaug(inputs, image_directory, imgaug_directory, "--workers", get_cpu_count())
    generate = run_weatherbench("generate", "kitti-adverse", *source_options, "--out", suite_directory)
    imgaug_timings = json.loads(imgaug.stdout)["conditions"]
    render_seconds = measure_render_seconds(inputs.kitti_directory)
    size_ratios = [
        get_directory_bytes(suite_directory / "test" / name / "images") / get_directory_bytes(imgaug_directory / name)
        for name in imgaug_timings
    ]
    yolo_val = run_command(sys.executable, PEERS_DIRECTORY / "yolo_val.py", inputs.detector_path, suite_directory)
    stored_float32 = run_eval(inputs, "--suite", suite_directory, "--precision", "float32")
    stored_bfloat16 = run_eval(inputs, "--suite", suite_directory, "--precision", "bfloat16")
    synthetic_float32 = run_eval(inputs, "--suite", "kitti-adverse", *source_options)
    synthetic_bfloat16 = run_eval(inputs, "--suite", "kitti-adverse", *source_options, "--precision", "bfloat16")

    rows = []
    for effect in EFFECTS:
        imgaug_ms = mean(timing["draw_ms"] for name, timing in imgaug_timings.items() if name.startswith(effect))
        rows.append(
            format_ratio_row(f"Render {effect} on one frame", render_seconds[effect], "imgaug", imgaug_ms / 1000)
        )
    generate_peer = "imgaug, nine conditions", imgaug.seconds
    eval_peer = "`yolo val` on each directory", yolo_val.seconds
    pipeline_peer = "imgaug, then `yolo val`", imgaug.seconds + yolo_val.seconds
    pipeline_seconds = generate.seconds + stored_float32.seconds
    rows += [
        format_ratio_row("`generate`, ten conditions to PNG", generate.seconds, *generate_peer),
        format_ratio_row("`eval` of the stored suite", stored_float32.seconds, *eval_peer),
        format_ratio_row("The same in bfloat16", stored_bfloat16.seconds, *eval_peer),
        format_ratio_row("Source to table, `generate` then `eval`", pipeline_seconds, *pipeline_peer),
        format_ratio_row("Source to table, on the fly", synthetic_float32.seconds, *pipeline_peer),
        format_ratio_row("The same in bfloat16", synthetic_bfloat16.seconds, *pipeline_peer),
    ]
    print_ratios(rows)

    float32_results = json.loads(stored_float32.stdout)["conditions"]
    bfloat16_results = json.loads(stored_bfloat16.stdout)["conditions"]
    synthetic_results = json.loads(synthetic_float32.stdout)["conditions"]
    max_change = max(abs(result["map50"] - bfloat16_results[name]["map50"]) for name, result in float32_results.items())
    print(f"\nPNG size over OpenCV's: {mean(size_ratios):.2f} on average, {max(size_ratios):.2f} at most.")
    print(f"Peak memory: generate {generate.peak_megabytes:.0f} MB, eval {stored_float32.peak_megabytes:.0f} MB.")
    print(f"bfloat16 moves mAP50 by at most {100 * max_change:.2f} points.")
    print(f"Written and on the fly give equal results: {synthetic_results == float32_results}.")
    image_count = sum(result["images"] for result in float32_results.values())
    generate_core_seconds = generate.seconds * get_cpu_count() / image_count
    compare_with_lower_bounds(inputs, render_seconds, generate_core_seconds, stored_float32.seconds / image_count)
    for directory in (imgaug_directory, suite_directory, warmup_directory):
        shutil.rmtree(directory)


def run_eval(inputs: BenchmarkInputs, *options: object) -> CommandResult:
    detector_options = ("--detector", f"ultralytics:{inputs.detector_path}", "--device", "cpu")
    return run_weatherbench("eval", *detector_options, "--json", "--out", inputs.temporary_directory / "run", *options)


def get_directory_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.iterdir())


def measure_render_seconds(kitti_directory: Path) -> dict[str, float]:
    """Return each effect's CPU time as the imgaug script measures it: the mean over severities of the median frame."""
    durations = defaultdict(list)
    for seed, sample in enumerate(open_suite("clear", kitti_directory)):
        for effect in EFFECTS:
            for severity in SEVERITIES:
                start_time = time.process_time()
                apply_effect(effect, sample.image, severity, seed)
                durations[effect, severity].append(time.process_time() - start_time)
    return {effect: mean(median(durations[effect, severity]) for severity in SEVERITIES) for effect in EFFECTS}


def compare_with_lower_bounds(
    inputs: BenchmarkInputs, render_seconds: dict[str, float], generate_core_seconds: float, eval_seconds: float
) -> None:
    """Print each stage's time next to that of the operation which it cannot avoid. All times are per image."""
    sample = next(iter(open_suite("kitti-adverse", inputs.kitti_directory, conditions=["rain-low"], limit=1)))
    image, copy_buffer, png_bytes = sample.image, np.empty_like(sample.image), encode_png(sample.image)
    zlib_stream = png_bytes[41:-16]  # the payload of the only IDAT chunk
    scanlines = isal_zlib.decompress(zlib_stream)
    copy_seconds = measure_seconds(lambda: np.copyto(copy_buffer, image), 50)
    deflate_seconds = measure_seconds(lambda: isal_zlib.compress(scanlines, 1), 50)
    inflate_seconds = measure_seconds(lambda: isal_zlib.decompress(zlib_stream, bufsize=len(scanlines)), 50)
    network = read_ultralytics_model(str(inputs.detector_path))[0]
    network = network.fuse(verbose=False).to(memory_format=torch.channels_last)
    batch = torch.rand(4, 3, 224, 640).contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        forward_seconds = measure_seconds(lambda: network(batch), 30) / len(batch)
    encode_seconds = measure_seconds(lambda: encode_png(image), 50)
    decode_seconds = measure_seconds(lambda: decode_suite_png(png_bytes), 50)
    forward_description = "the bare float32 forward pass, 640×224, batch 4"
    print_lower_bounds(
        [
            *((f"Render {effect}", render_seconds[effect], "a copy of the frame", copy_seconds) for effect in EFFECTS),
            ("Encode a PNG", encode_seconds, "ISA-L's deflate alone", deflate_seconds),
            ("Decode our PNG", decode_seconds, "ISA-L's inflate alone", inflate_seconds),
            ("`generate`, core time an image", generate_core_seconds, "ISA-L's deflate alone", deflate_seconds),
            ("`eval`, wall time an image", eval_seconds, forward_description, forward_seconds),
        ]
    )
