"""Compare the error types with tidecv's, in value and in speed, or write the values that the tests expect.

    pip install --no-deps tidecv appdirs seaborn     # its own requirements would add a second OpenCV
    python -m benchmarks.tide RUN...
    python -m benchmarks.tide --write-fixture

Each RUN is matched under the protocol `coco`, the only one that tidecv has. Both times cover matching and the six
fixes, from boxes in memory. Differences are in points, and that of the lost AP is the largest of the six.
"""

import argparse
import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tidecv

from benchmarks.measurement import format_duration, measure_seconds, print_table
from tests.metrics.tide_cases import CASES, FIXTURE_PATH, build_case
from weatherbench.metrics.average_precision import compute_per_class_ap
from weatherbench.metrics.error_types import assign_error_types, compute_lost_ap
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol, find_protocol
from weatherbench.runs.store import Run, open_runs
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth

MAX_DETECTIONS = 100  # of one class in one image
TYPE_NAMES = {
    "Miss": "missed",
    "Cls": "wrong_class",
    "Loc": "localization",
    "Both": "class_and_localization",
    "Dupe": "duplicate",
    "Bkg": "background",
}


def convert_to_tide(ground_truth: GroundTruth, predictions: Predictions) -> tuple[Any, Any]:
    """Return tidecv's labels and results. It caps detections by image, so the cap by class is applied here."""
    labels, results = tidecv.Data("labels", max_dets=len(predictions.score)), tidecv.Data("results")
    for index, frame in enumerate(ground_truth.frames):
        labels.add_image(index, frame.id)
    columns = ground_truth.image, ground_truth.label, ground_truth.kind, ground_truth.xywh
    for image, label, kind, xywh in zip(*(column.tolist() for column in columns), strict=True):
        (labels.add_ground_truth if kind == AnnotationKind.OBJECT else labels.add_ignore_region)(image, label, xywh)
    ranked = predictions.select(np.argsort(-predictions.score, kind="stable"))
    cell_counts = np.zeros((len(ground_truth.frames), len(ground_truth.classes)), np.int64)
    columns = ranked.image, ranked.label, ranked.score, ranked.xywh
    for image, label, score, xywh in zip(*(column.tolist() for column in columns), strict=True):
        cell_counts[image, label] += 1
        if cell_counts[image, label] <= MAX_DETECTIONS:
            results.add_detection(image, label, score, xywh)
    return labels, results


def run_tide(labels: Any, results: Any, iou: float | None) -> dict[str, Any]:
    """Return tidecv's mAP, lost AP and error counts at the threshold `iou`. Scores are fractions of 1."""
    run = tidecv.TIDE(pos_threshold=iou).evaluate(labels, results)
    return {
        "map": run.ap / 100,
        "lost_ap": {TYPE_NAMES[error.short_name]: value / 100 for error, value in run.fix_main_errors().items()},
        "counts": {TYPE_NAMES[error.short_name]: count for error, count in run.count_errors().items()},
    }


def run_weatherbench(
    ground_truth: GroundTruth, predictions: Predictions, protocol: ScoringProtocol
) -> dict[str, float]:
    errors = assign_error_types(ground_truth, match_primary_variant(ground_truth, predictions, protocol))
    return compute_lost_ap(ground_truth, errors, protocol.recall_points)


def compare_run(run: Run) -> Iterator[list[str]]:
    """Yield a table row for each condition of `run`."""
    protocol = find_protocol("coco")
    for condition, ground_truth in run.truths.items():
        predictions = run.predictions(condition)
        tide_inputs = convert_to_tide(ground_truth, predictions)
        start_time = time.perf_counter()
        expected = run_tide(*tide_inputs, protocol.iou)
        tide_seconds = time.perf_counter() - start_time
        compute_actual = partial(run_weatherbench, ground_truth, predictions, protocol)
        max_difference = max(abs(value - expected["lost_ap"][name]) for name, value in compute_actual().items())
        seconds = measure_seconds(compute_actual)
        class_aps = compute_per_class_ap(
            match_primary_variant(ground_truth, predictions, protocol), protocol.recall_points
        )
        yield [
            f"{run.record.method.name}, {condition}",
            f"{len(predictions.score):,}",
            f"{100 * abs(expected['map'] - np.nanmean(class_aps)):.4f}",
            f"{100 * max_difference:.4f}",
            format_duration(seconds),
            format_duration(tide_seconds),
            f"{tide_seconds / seconds:.0f}×",
        ]


def write_fixture() -> None:
    cases = {name: run_tide(*convert_to_tide(*build_case(case)), case.iou) for name, case in CASES.items()}
    FIXTURE_PATH.write_text(json.dumps({"tidecv": tidecv.__version__, "cases": cases}, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN")
    parser.add_argument("--write-fixture", action="store_true", help=f"rewrite {FIXTURE_PATH.name}")
    arguments = parser.parse_args()
    if arguments.write_fixture:
        write_fixture()
        return
    runs = open_runs(arguments.runs)
    header = ["Run", "Detections", "mAP differs by", "Lost AP differs by", "weatherbench", "tidecv", "Ratio"]
    print_table(header, (row for run in runs for row in compare_run(run)))


if __name__ == "__main__":
    main()
