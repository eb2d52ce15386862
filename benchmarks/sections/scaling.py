"""Measure time and memory at ten times the frame count, and at larger image sizes."""

import shutil
from pathlib import Path

import cv2

from benchmarks.measurement import BenchmarkInputs, format_duration, print_table, run_weatherbench
from weatherbench.datasets.discovery import find_source

CONDITION_OPTIONS = ("--conditions", "clear,snow-high")  # all ten would fill 20 GB


def create_repeated_source(
    kitti_directory: Path, directory: Path, frame_count: int, size: tuple[int, int] | None = None
) -> Path:
    """Fill `directory` with `frame_count` cyclically repeated KITTI test frames, resized to `size` if it is set."""
    entries = find_source(kitti_directory).splits["test"]()
    for name in ("image_2", "label_2"):
        (directory / name).mkdir(parents=True)
    for index in range(frame_count):
        entry = entries[index % len(entries)]
        assert entry.image
        (directory / f"label_2/f{index}.txt").symlink_to(entry.labels)
        if size:
            cv2.imwrite(str(directory / f"image_2/f{index}.jpg"), cv2.resize(cv2.imread(str(entry.image)), size))
        else:
            (directory / f"image_2/f{index}{entry.image.suffix}").symlink_to(entry.image)
    return directory


def run_section(inputs: BenchmarkInputs) -> None:
    test_frame_count = len(find_source(inputs.kitti_directory).splits["test"]())
    cases = [("KITTI", 10, None), ("KITTI", test_frame_count, None), ("KITTI", 10 * test_frame_count, None)]
    cases += [
        ("1080p", 10, (1920, 1080)),
        ("1080p", 100, (1920, 1080)),
        ("4K", 10, (3840, 2160)),
        ("4K", 100, (3840, 2160)),
    ]
    rows = []
    directory = inputs.temporary_directory / "scaling"
    for name, frame_count, size in cases:
        source = create_repeated_source(inputs.kitti_directory, directory / "source", frame_count, size)
        generate_result = run_weatherbench(
            "generate", "kitti-adverse", "--source", source, *CONDITION_OPTIONS, "--out", directory / "suite"
        )
        detector_options = "--detector", f"ultralytics:{inputs.detector_path}", "--device", "cpu"
        eval_result = run_weatherbench(
            "eval", "--suite", directory / "suite", *detector_options, "--out", directory / "run"
        )
        row = [name, f"{frame_count:,}"]
        for result in (generate_result, eval_result):
            row += [format_duration(result.seconds), f"{result.peak_megabytes:.0f} MB"]
        rows.append(row)
        shutil.rmtree(directory)
    print_table(["Images", "Frames, under two conditions", "`generate`", "Memory", "`eval`", "Memory"], rows)
