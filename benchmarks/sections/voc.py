"""Time the generation of foggy and dark VOC against a NumPy implementation of the formulas."""

import shutil
import sys

from benchmarks.measurement import (
    PEERS_DIRECTORY,
    BenchmarkInputs,
    format_ratio_row,
    measure_seconds,
    print_lower_bounds,
    print_ratios,
    run_command,
    run_weatherbench,
)
from weatherbench.ops.image_io import decode_image, encode_jpeg
from weatherbench.suites.factory import build_synthetic_suites
from weatherbench.utils.executors import get_cpu_count


def run_section(inputs: BenchmarkInputs) -> None:
    suite = build_synthetic_suites("voc-adverse", inputs.voc_directory, "test", None, None, None, 0, None)["test"]
    frames, foggy, dark = suite.plan.frames_of("clear"), suite.plan.conditions["foggy"], suite.plan.conditions["dark"]
    lines = (
        f"{foggy.get_severity(frame)} {1 + dark.get_severity(frame)} {suite.paths[frame.sha256]}\n" for frame in frames
    )
    list_path = inputs.temporary_directory / "voc.txt"
    list_path.write_text("".join(lines))

    generate_arguments = (
        "generate",
        "voc-adverse",
        "--source",
        inputs.voc_directory,
        "--out",
        inputs.temporary_directory / "voc",
    )
    run_weatherbench(*generate_arguments, "--limit", 2)
    shutil.rmtree(inputs.temporary_directory / "voc")
    seconds = run_weatherbench(*generate_arguments).seconds
    peer_seconds = run_command(
        sys.executable, PEERS_DIRECTORY / "voc_numpy.py", list_path, inputs.temporary_directory / "voc-numpy"
    ).seconds
    job = f"`generate voc-adverse`, {len(frames):,} images, with labels and `clear`"
    print_ratios([format_ratio_row(job, seconds, "NumPy and OpenCV, foggy and dark images alone", peer_seconds)])

    def run_jpeg_codec() -> None:
        for frame in frames[::20]:
            path = suite.paths[frame.sha256]
            image = decode_image(path.read_bytes(), path)
            for _ in (foggy, dark):
                encode_jpeg(image)

    codec_seconds = measure_seconds(run_jpeg_codec, 2) / len(frames[::20])
    print_lower_bounds(
        [
            (
                "Core time a photograph",
                seconds * get_cpu_count() / len(frames),
                "one JPEG decoded, two encoded",
                codec_seconds,
            )
        ]
    )
