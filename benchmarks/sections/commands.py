"""Time the remaining commands and their Python functions, on a 10-frame run and on a full run."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import weatherbench
from benchmarks.measurement import BenchmarkInputs, format_duration, measure_seconds, print_table, run_weatherbench

PATH_FLAGS = ("--out", "--boards")


def iterate_jobs(
    inputs: BenchmarkInputs, suite_directory: Path, run_directory: Path
) -> Iterator[tuple[str, tuple[object, ...], Callable[[], object]]]:
    """Yield each command's name, its arguments, and the equivalent Python call."""
    output_stem = inputs.temporary_directory / "output"
    boards_directory = inputs.temporary_directory / "boards"
    if not weatherbench.open_run(run_directory).record.partial:
        weatherbench.add_to_leaderboard([run_directory], boards=boards_directory)
        yield (
            "leaderboard",
            ("verify", "--boards", boards_directory),
            partial(weatherbench.verify_leaderboards, boards_directory),
        )
    yield "verify", (suite_directory,), partial(weatherbench.verify, suite_directory)
    yield (
        "preview",
        (suite_directory, "--out", f"{output_stem}.png"),
        lambda: weatherbench.preview(weatherbench.open_suite(suite_directory), f"{output_stem}.png"),
    )
    yield "score", (run_directory, "--protocol", "kitti"), partial(weatherbench.rescore, run_directory, "kitti")
    yield "compare", (run_directory, run_directory), partial(weatherbench.compare, run_directory, run_directory)
    yield "report", (run_directory, "--format", "md"), partial(weatherbench.report, [run_directory], format="md")
    yield (
        "report",
        (run_directory, "--format", "html", "--out", f"{output_stem}.html"),
        partial(weatherbench.report, [run_directory], format="html", out=f"{output_stem}.html"),
    )


def format_command_label(name: str, arguments: tuple[object, ...]) -> str:
    """Return the command `name` with its first three `arguments`, omitting paths and their flags."""
    tokens = [name]
    for argument in arguments[:3]:
        if isinstance(argument, str) and argument not in PATH_FLAGS and "/" not in argument:
            tokens.append(argument)
    return " ".join(tokens)


def run_section(inputs: BenchmarkInputs) -> None:
    print_table(
        ["Command", "Time"],
        (
            [f"`{command}`", format_duration(measure_seconds(partial(run_weatherbench, command)))]
            for command in ("--help", "list")
        ),
    )
    method = weatherbench.load_method(detector=f"ultralytics:{inputs.detector_path}", device="cpu")
    rows = []
    for limit in (10, None):
        suite_directory = weatherbench.generate(
            "kitti-adverse", inputs.kitti_directory, inputs.temporary_directory / "suite", limit=limit
        )
        run = weatherbench.evaluate(
            weatherbench.open_suite(suite_directory), method, out=inputs.temporary_directory / f"run-{limit}"
        )
        for name, arguments, function in iterate_jobs(inputs, suite_directory, run.folder):
            durations = measure_seconds(function, 1), run_weatherbench(name, *arguments).seconds
            label = format_command_label(name, arguments)
            rows.append([f"`{label}`", str(run.record.conditions["clear"].images), *map(format_duration, durations)])
    print_table(["Job", "Frames, under ten conditions", "Python", "Command"], sorted(rows, key=lambda row: row[0]))
