"""Inputs, timing and table output that the benchmarks share."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

PEERS_DIRECTORY = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class BenchmarkInputs:
    kitti_directory: Path
    voc_directory: Path
    detector_path: Path
    imgaug_script: Path
    imgaug_python: str
    temporary_directory: Path


class CommandResult(NamedTuple):
    seconds: float
    peak_megabytes: float  # resident memory, summed over the process tree
    stdout: str


def run_command(*command: object) -> CommandResult:
    """Run `command`, and return its wall time, peak memory and output. Exit with its stderr if it fails."""
    argv = [str(argument) for argument in command]
    os.sync()  # excludes the previous command's pending writes from the time
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = psutil.Popen(argv, stdout=stdout, stderr=stderr)
        process_tree, peak_bytes, poll_count = [process], 0, 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if poll_count % 50 == 0:
                    process_tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            time.sleep(0.002 if poll_count < 100 else 0.02)
            poll_count += 1
        seconds = time.perf_counter() - start_time
        if process.returncode:
            stderr.seek(0)
            sys.exit(f"{' '.join(argv)} failed:\n{stderr.read()}")
        stdout.seek(0)
        return CommandResult(seconds, peak_bytes / 1e6, stdout.read())


def run_weatherbench(*arguments: object) -> CommandResult:
    """Run the weatherbench command line with `arguments`."""
    return run_command(sys.executable, "-m", "weatherbench", *arguments)


def run_imgaug(
    inputs: BenchmarkInputs, image_directory: Path, output_directory: Path, *options: object
) -> CommandResult:
    """Run the imgaug script of `inputs` with `options`, from `image_directory` to `output_directory`."""
    return run_command(inputs.imgaug_python, inputs.imgaug_script, image_directory, output_directory, *options)


def measure_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    """Return the median wall time of `repeats` calls to `function`, after one warm-up call."""
    durations = []
    for _ in range(repeats + 1):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations[1:])


def format_duration(seconds: float) -> str:
    """Format `seconds` in s, or in ms below 0.1 s."""
    if seconds >= 10:
        return f"{seconds:.1f} s"
    if seconds >= 0.1:
        return f"{seconds:.2f} s"
    return f"{1000 * seconds:.3g} ms"


def format_ratio_row(job: str, seconds: float, peer: str, peer_seconds: float) -> list[str]:
    """Return a row for `print_ratios`: weatherbench takes `seconds` for `job`, and `peer` takes `peer_seconds`."""
    return [job, format_duration(seconds), peer, format_duration(peer_seconds), f"{peer_seconds / seconds:.1f}×"]


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """Print `header` and `rows` as a Markdown table, flushing each row."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_ratios(rows: Iterable[list[str]]) -> None:
    """Print the `rows` of `format_ratio_row` as a table."""
    print_table(["Job", "weatherbench", "Peer", "Its time", "Ratio"], rows)


def print_lower_bounds(timings: Iterable[tuple[str, float, str, float]]) -> None:
    """Print a table of `timings`: each is a stage, its seconds, a lower bound for it, and that bound's seconds."""
    rows = (
        [stage, format_duration(seconds), bound, format_duration(bound_seconds), f"{seconds / bound_seconds:.1f}×"]
        for stage, seconds, bound, bound_seconds in timings
    )
    print_table(["Stage", "weatherbench", "Lower bound", "Its time", "Ratio"], rows)


def link_test_frames(kitti_directory: Path, output_directory: Path) -> Path:
    """Link the test images of `kitti_directory` into `output_directory` for peers, and return that directory."""
    from weatherbench.datasets.discovery import find_source

    if not output_directory.exists():
        output_directory.mkdir(parents=True)
        for entry in find_source(kitti_directory).splits["test"]():
            assert entry.image
            (output_directory / entry.image.name).symlink_to(entry.image)
    return output_directory
