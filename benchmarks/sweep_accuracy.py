"""Compare the fog severity threshold that `sweep` finds with that of a uniform grid, with and without wunet-fast.

python -m benchmarks.sweep_accuracy
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

import weatherbench
from benchmarks.arguments import KITTI, build_parser, open_inputs
from benchmarks.measurement import print_table
from weatherbench.memory import keep_freed_memory
from weatherbench.methods.method import Method
from weatherbench.reports.sweep import format_sweep

RETAINED_FRACTION = 0.8
SEVERITY_GRID = np.linspace(0, 1, 21).round(2).tolist()


def evaluate_grid(method: Method, kitti_directory: Path, output_directory: Path) -> Iterator[tuple[float, float]]:
    """Yield each severity of `SEVERITY_GRID` and the mAP50 of `method` at it, without using the sweep's code."""
    for severity in SEVERITY_GRID:
        conditions = {"fog": {"effect": "fog", "severity": severity}}
        recipe_path = output_directory / "grid.yaml"
        recipe_path.write_text(yaml.safe_dump({"extends": "kitti-clear", "conditions": conditions}))
        suite = weatherbench.open_suite(recipe_path, kitti_directory, conditions=["fog"])
        run = weatherbench.evaluate(suite, method, out=output_directory / f"{method.info.name}-{severity}")
        yield severity, run.record.conditions["fog"].map50


def find_first_crossing(scores: Iterator[tuple[float, float]]) -> float:
    """Interpolate the severity at which `scores` first fall below `RETAINED_FRACTION` of the initial score."""
    previous_severity, previous_score = next(scores)
    threshold = RETAINED_FRACTION * previous_score
    for severity, score in scores:
        if score < threshold:
            return float(np.interp(threshold, (score, previous_score), (severity, previous_severity)))
        previous_severity, previous_score = severity, score
    return math.inf


def main() -> None:
    keep_freed_memory()
    with open_inputs(build_parser(__doc__).parse_args(), [KITTI]) as inputs:
        methods = [
            weatherbench.load_method(f"{name}@kitti-adverse", device="cpu") for name in ("yolov8n", "wunet-fast")
        ]
        suite = weatherbench.open_suite("kitti-adverse", inputs.kitti_directory)
        sweep_result = weatherbench.sweep(suite, methods, "fog", RETAINED_FRACTION)
        print(format_sweep(sweep_result))
        rows = []
        for method, result in zip(methods, sweep_result.breaks, strict=True):
            sweep_severity = result.severity or math.inf
            evaluation_count = 1 + len(result.measured)
            grid_scores = evaluate_grid(method, inputs.kitti_directory, inputs.temporary_directory)
            grid_severity = find_first_crossing(grid_scores)
            rows.append([result.method, f"{sweep_severity:.3f}", str(evaluation_count), f"{grid_severity:.3f}"])
        print_table(["Method", "The sweep's break", "Its evaluations", "The grid's break"], rows)


if __name__ == "__main__":
    main()
