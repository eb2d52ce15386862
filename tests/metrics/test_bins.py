import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import weatherbench
from tests import support
from weatherbench import UserError
from weatherbench.metrics.bins import split_matches_by_bin
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.protocols import find_protocol
from weatherbench.structures.samples import Annotation


def make_car(left, distance):
    """Return a car at `distance` meters, with the height of a pinhole projection."""
    return Annotation("Car", (left, 0, left + 50, 1000 / distance), distance=distance)


@pytest.mark.parametrize("protocol", ["coco", "voc", "ia-yolo"])
def test_distance_bins_use_box_height_for_false_positives(protocol):
    unknown = Annotation("Car", (600, 0, 650, 50))
    ground_truth = support.make_ground_truth(
        [[make_car(0, 5), make_car(100, 19), make_car(200, 20), make_car(300, 40), unknown]]
    )
    rows = [
        (0, "Car", 0.9, (900, 0, 950, 25)),  # a false positive; a car of this height would be 40 m away
        (0, "Car", 0.8, (100, 0, 150, 42)),  # its height implies 24 m, but it matches the car at 19 m
        (0, "Car", 0.7, (300, 0, 350, 25)),
        (0, "Car", 0.6, unknown.xyxy),
    ]
    matches = match_primary_variant(ground_truth, support.make_predictions(ground_truth, rows), find_protocol(protocol))
    near, far = split_matches_by_bin(ground_truth, matches, "distance", [20])
    assert (near.object_counts.count.sum(), near.true_positives.tolist(), near.false_positives.tolist()) == (
        2,
        [0, 1, 0, 0],
        [0, 0, 0, 0],
    )
    assert (far.object_counts.count.sum(), far.true_positives.tolist(), far.false_positives.tolist()) == (
        2,
        [0, 0, 1, 0],
        [1, 0, 0, 0],
    )


@pytest.fixture
def synthetic_run():
    """Write a run on a COCO source that has no images and no overlapping objects."""
    rng, annotations, results = np.random.default_rng(0), [], []
    for image, slot in np.ndindex(40, 6):
        box = [400 * slot, 0, *(np.exp(rng.uniform(2.5, 5.3)) * rng.uniform(0.8, 1.2, 2)).round(1).tolist()]
        label = {"image_id": image, "category_id": int(rng.integers(1, 3))}
        annotations.append({"id": len(annotations) + 1, **label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        for _ in range(rng.integers(3)):
            detected_box = np.multiply(box, (1, 1, *rng.uniform(0.6, 1.4, 2))).round(1).tolist()
            results.append({**label, "bbox": detected_box, "score": rng.random()})
    images = [{"id": image_id, "file_name": f"{image_id}.png", "width": 2400, "height": 400} for image_id in range(40)]
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    support.write_text(
        "truth.json", json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    support.write_text("results.json", json.dumps(results))
    weatherbench.score("truth.json", "results.json", out="run")


def test_scores_by_size_equal_pycocotools(synthetic_run):
    with contextlib.redirect_stdout(io.StringIO()):
        oracle = COCOeval(ground_truth := COCO("truth.json"), ground_truth.loadRes("results.json"), "bbox")
        oracle.evaluate()
        oracle.accumulate()
    bin_scores = list(weatherbench.slices("run", "size", recall_score=0)["all"].values())
    for area, actual in enumerate(bin_scores, 1):
        assert actual.map50 == pytest.approx(oracle.eval["precision"][0, :, :, area, -1].mean(), abs=1e-9)
        cells = [cell for cell in oracle.evalImgs if cell and cell["aRng"] == oracle.params.areaRng[area]]
        is_detected = np.concatenate([cell["gtMatches"][0][cell["gtIgnore"] == 0] > 0 for cell in cells])
        assert (actual.objects, actual.recall) == (len(is_detected), pytest.approx(is_detected.mean()))
        assert actual.recall_ci[0] < actual.recall < actual.recall_ci[1] and actual.map50_ci[0] < actual.map50
    strict_scores = weatherbench.slices("run", "size", recall_score=0.5)["all"].values()
    assert all(a.recall < b.recall and a.map50 == b.map50 for a, b in zip(strict_scores, bin_scores, strict=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("distance",), "carry no distances"), (("size", [50, 20]), "rising"), (("colour",), "Unknown slice")],
)
def test_invalid_breakdowns_are_rejected(synthetic_run, arguments, message):
    with pytest.raises(UserError, match=message):
        weatherbench.slices("run", *arguments)
    assert "distance" not in weatherbench.report("run")


@pytest.mark.parametrize("protocol", ["coco", "kitti"])
def test_the_report_shows_distance_against_condition(cli, kitti, protocol):
    label = kitti / "training/label_2/000000.txt"
    label.write_text(label.read_text().replace("3 1.5 4 0", "30 1.5 40 0", 1))
    options = "--conditions", "clear,fog-high", "--detector", support.BLOCKS, "--protocol", protocol
    cli("eval", "--suite", "kitti-adverse", "--source", kitti, *options, "--out", "run")
    text = cli("report", "run", "--table", "distance", "--distances", "8,45", "--format", "md").stdout
    assert "| method | distance | objects | clear | fog-high |" in text and "8-45 m" not in text
    assert text.count("| 0-8 m | 11 | 100.0 | 0.0 |") == text.count("| 45+ m | 1 | 100.0 | 0.0 |") == 2
    assert "recall:50+ m" in cli("report", "run", "--format", "csv").stdout
    cli("report", "run", "--format", "html", "--out", "new/")
    assert "recall by distance" in (kitti.parent / "new/report.html").read_text()
