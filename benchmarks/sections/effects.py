"""Time the visibility and night effects against imgaug's fog, on the same KITTI frames."""

import json
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks.measurement import (
    BenchmarkInputs,
    format_duration,
    format_ratio_row,
    measure_seconds,
    print_ratios,
    run_imgaug,
)
from weatherbench import apply_effect, open_suite


def run_section(inputs: BenchmarkInputs) -> None:
    suite = open_suite("kitti-visibility", inputs.kitti_directory, conditions=["clear"], limit=8)
    image_directory = inputs.temporary_directory / "lidar-frames"
    image_directory.mkdir()
    durations = []
    for sample in suite:
        image_path = suite.paths[sample.frame.sha256]
        (image_directory / image_path.name).symlink_to(image_path)
        compute_distances = partial(suite.depth.compute_distances, sample.frame, sample.image)
        render_fog = partial(apply_effect, "visibility", sample.image, 75, distances=compute_distances())
        render_night = partial(apply_effect, "night", sample.image, 7)
        durations.append([measure_seconds(function) for function in (render_fog, render_night, compute_distances)])
    fog_seconds, night_seconds, depth_seconds = map(mean, zip(*durations, strict=True))

    peer = "imgaug's fog", measure_imgaug_fog_seconds(inputs, image_directory)
    print_ratios(
        [
            format_ratio_row("Render `visibility` on one frame, given its depth", fog_seconds, *peer),
            format_ratio_row("Render `night` on one frame", night_seconds, *peer),
        ]
    )
    print(f"\nFrom a lidar scan to dense depth: {format_duration(depth_seconds)} a frame, once for all its conditions.")


def measure_imgaug_fog_seconds(inputs: BenchmarkInputs, image_directory: Path) -> float:
    """Return the time that imgaug takes to render fog on one image of `image_directory`, averaged over three levels."""
    output_directory = image_directory.with_name(f"{image_directory.name}-imgaug")
    timings = json.loads(run_imgaug(inputs, image_directory, output_directory, "--workers", 1).stdout)["conditions"]
    return mean(timing["draw_ms"] for name, timing in timings.items() if "fog" in name) / 1000
