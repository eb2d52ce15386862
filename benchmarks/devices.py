"""Check that a GPU agrees with the CPU for every method, and measure the throughput of both.

    python -m benchmarks.devices [--device cuda] [--suite RECIPE --source DIR] [--detector SPEC]

Each network runs with the seeded, slightly perturbed weights of its paper's size, in front of the detector. The exit
status is 1 if a float32 mAP50 differs by 0.1 point or more.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.measurement import print_table
from weatherbench import evaluate, load_method, open_suite
from weatherbench.errors import UserError
from weatherbench.methods.preprocessors.networks import PREPROCESSOR_NETWORKS, build_network
from weatherbench.structures.images import Size

MAP50_TOLERANCE = 0.001


def iterate_preprocessors() -> Iterator[tuple[str, Any]]:
    yield from ((name, name) for name in ("none", "clahe", "dark-channel"))
    for name in PREPROCESSOR_NETWORKS:
        torch.manual_seed(0)
        network = build_network(name, {})
        network.canvas = Size(640, 640)
        for parameter in network.parameters():
            parameter.data += 1e-3 * torch.randn_like(parameter)  # some networks start as the identity
        yield name, network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--suite", default="streets-adverse")
    parser.add_argument("--source")
    parser.add_argument("--detector", default="yolov3")
    parser.add_argument("--limit", type=int, default=20)
    arguments = parser.parse_args()
    try:
        suite = open_suite(arguments.suite, arguments.source, conditions=["clear", "rain-high"], limit=arguments.limit)
    except UserError as error:
        sys.exit(str(error))
    half_precision = "bfloat16" if arguments.device == "cpu" else "float16"
    rows, max_float32_change = [], 0.0
    for name, preprocessor in iterate_preprocessors():
        row, cpu_results = [name], None
        for device, precision in (
            ("cpu", "float32"),
            (arguments.device, "float32"),
            (arguments.device, half_precision),
        ):
            method_arguments = {
                "preprocessor": preprocessor,
                "detector": arguments.detector,
                "recipe": suite.plan.recipe,
            }
            method = load_method(**method_arguments, device=device, precision=precision)
            start_time = time.perf_counter()
            with tempfile.TemporaryDirectory() as output_directory:
                results = evaluate(suite, method, out=output_directory).record.conditions
            row.append(f"{len(suite) / (time.perf_counter() - start_time):.1f}")
            if cpu_results is None:
                cpu_results = results
                continue
            map50_change = max(
                abs((result.map50 or 0) - (cpu_results[key].map50 or 0)) for key, result in results.items()
            )
            mse_change = max(abs((result.mse or 0) - (cpu_results[key].mse or 0)) for key, result in results.items())
            if precision == "float32":
                max_float32_change = max(max_float32_change, map50_change)
            row += [f"{100 * map50_change:.2f}", f"{mse_change:.0e}"]
        rows.append(row)
    change_columns = ["mAP50 moves", "MSE moves"]
    print_table(
        [
            "Preprocessor",
            "CPU, images/s",
            f"{arguments.device}, images/s",
            *change_columns,
            f"{half_precision}, images/s",
            *change_columns,
        ],
        rows,
    )
    if max_float32_change >= MAP50_TOLERANCE:
        sys.exit(1)


if __name__ == "__main__":
    main()
