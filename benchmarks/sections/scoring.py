"""Time COCO scoring against pycocotools and hotcoco, file reading included, from 160,000 to two million detections."""

import contextlib
import io
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import hotcoco
import msgspec
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.measurement import (
    PEERS_DIRECTORY,
    BenchmarkInputs,
    format_duration,
    format_ratio_row,
    measure_seconds,
    print_ratios,
    print_table,
    run_command,
    run_weatherbench,
)
from weatherbench import score

COMMAND_REPEATS = 3


class ScoringCase(NamedTuple):
    """The size and the number format of one pair of files."""

    image_count: int
    object_count: int
    detection_count: int
    class_frequencies: list[float]
    is_rounded: bool = True  # False writes float32 values in full, as `tensor.tolist()` gives them


def compute_zipf_frequencies(class_count: int) -> list[float]:
    weights = 1 / np.arange(1, class_count + 1)
    return (weights / weights.sum()).tolist()


VOC_CASE = ScoringCase(2_700, 6_600, 160_000, [0.68, 0.18, 0.04, 0.05, 0.05])
COCO_CASE = ScoringCase(20_000, 146_000, 2_000_000, compute_zipf_frequencies(80))
LARGE_CASES = {
    "20,000 images, 80 classes, rounded": COCO_CASE,
    "The same with all digits of float32": COCO_CASE._replace(is_rounded=False),
    "50,000 images, 1,200 classes, rounded": ScoringCase(50_000, 365_000, 2_000_000, compute_zipf_frequencies(1_200)),
}


def write_coco_files(directory: Path, case: ScoringCase) -> tuple[Path, Path]:
    """Write random labels and results for `case` to `directory`, and return their paths.

    A fifth of the detections are perturbed ground-truth boxes, and those with less noise score higher.
    """
    rng = np.random.default_rng(0)
    class_count = len(case.class_frequencies)

    def sample_boxes(count: int) -> np.ndarray:
        label = rng.choice(class_count, count, p=case.class_frequencies) + 1
        return np.c_[
            rng.integers(case.image_count, size=count),
            label,
            rng.uniform(0, 300, (count, 2)),
            rng.uniform(20, 200, (count, 2)),
        ]

    objects, predictions = sample_boxes(case.object_count), sample_boxes(case.detection_count)
    scores = rng.random(case.detection_count) ** 8
    near_count = case.detection_count // 5
    noise = rng.uniform(0.02, 0.3, (near_count, 1))
    predictions[:near_count] = objects[rng.integers(case.object_count, size=near_count)]
    jitter = noise * np.tile(predictions[:near_count, 4:], 2) * rng.normal(size=(near_count, 4))
    predictions[:near_count, 2:] = np.abs(predictions[:near_count, 2:] + jitter)
    scores[:near_count] = rng.random(near_count) ** (30 * noise[:, 0])
    if case.is_rounded:
        predictions, scores = predictions.round(2), scores.round(5)
    else:
        predictions, scores = predictions.astype(np.float32), scores.astype(np.float32)

    def convert_to_coco(table: np.ndarray) -> list[dict[str, Any]]:
        return [{"image_id": int(row[0]), "category_id": int(row[1]), "bbox": row[2:]} for row in table.tolist()]

    labels = {
        "info": {},
        "images": [
            {"id": index, "file_name": f"{index}.jpg", "width": 500, "height": 500} for index in range(case.image_count)
        ],
        "categories": [{"id": index + 1, "name": f"class {index}"} for index in range(class_count)],
        "annotations": [
            annotation | {"id": index + 1, "iscrowd": 0, "area": annotation["bbox"][2] * annotation["bbox"][3]}
            for index, annotation in enumerate(convert_to_coco(objects.round(2)))
        ],
    }
    order = np.argsort(predictions[:, 0], kind="stable")
    results = convert_to_coco(predictions[order])
    for result, value in zip(results, scores[order].tolist(), strict=True):
        result["score"] = value
    paths = directory / "labels.json", directory / "results.json"
    for path, content in zip(paths, (labels, results), strict=True):
        path.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=0))  # the layout of `json.dump`
    return paths


def compute_peer_scores(coco_class: Any, evaluator_class: Any, paths: tuple[Path, Path]) -> list[float]:
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = coco_class(str(paths[0]))
        evaluation = evaluator_class(ground_truth, ground_truth.loadRes(str(paths[1])), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats[:2])


def compare_commands(paths: tuple[Path, Path]) -> list[str]:
    """Return the table cells for the `score` command and hotcoco on `paths`. Each is the median run of several."""
    runs, peer_runs = [], []
    for _ in range(COMMAND_REPEATS):
        runs.append(run_weatherbench("score", "--source", paths[0], "--predictions", paths[1], "--json"))
        peer_runs.append(run_command(sys.executable, PEERS_DIRECTORY / "hotcoco_score.py", *paths))
    run, peer_run = sorted(runs)[COMMAND_REPEATS // 2], sorted(peer_runs)[COMMAND_REPEATS // 2]
    result = json.loads(run.stdout)["conditions"]["all"]
    expected = np.array(peer_run.stdout.split()[-2:], np.float64)
    return [
        *(f"{format_duration(seconds)}, {megabytes:,.0f} MB" for seconds, megabytes, _ in (run, peer_run)),
        f"{peer_run.seconds / run.seconds:.2f}×",
        f"{np.abs([result['map50_95'], result['map50']] - expected).max():.0e}",
    ]


def measure_large_cases(directory: Path) -> Iterator[list[str]]:
    for name, case in LARGE_CASES.items():
        yield [name, *compare_commands(write_coco_files(directory, case))]


def run_section(inputs: BenchmarkInputs) -> None:
    paths = write_coco_files(inputs.temporary_directory, VOC_CASE)
    start_time = time.perf_counter()
    expected = compute_peer_scores(COCO, COCOeval, paths)
    pycocotools_seconds = time.perf_counter() - start_time
    hotcoco_seconds = measure_seconds(lambda: compute_peer_scores(hotcoco.COCO, hotcoco.COCOeval, paths))
    function_seconds = measure_seconds(lambda: score(*paths))
    command_seconds = run_weatherbench("score", "--source", paths[0], "--predictions", paths[1]).seconds
    jobs = (
        ("mAP50, mAP50-95 and 1,000 resamples", function_seconds),
        ("The same by the command, with start-up", command_seconds),
    )
    peers = ("pycocotools, one score", pycocotools_seconds), ("hotcoco, one score", hotcoco_seconds)
    print_ratios(format_ratio_row(*job, *peer) for job in jobs for peer in peers)
    result = score(*paths).conditions["all"]
    print(f"\nmAP50 {result.map50:.4f}; largest difference from pycocotools:", end=" ")
    print(f"{np.abs(np.subtract([result.map50_95, result.map50], expected)).max():.0e}.")
    header = ["Two million detections", "`score`, with intervals", "hotcoco, one score", "Ratio", "Largest difference"]
    print_table(header, measure_large_cases(inputs.temporary_directory))
