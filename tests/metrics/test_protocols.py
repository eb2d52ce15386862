import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weatherbench
from tests.oracles import compute_pycocotools_scores, compute_reference_voc_ap
from tests.support import make_ground_truth, make_predictions, write_text
from weatherbench.datasets.formats.kitti import KITTI_LABEL_MAP
from weatherbench.metrics.average_precision import average_over_classes, compute_per_class_ap, compute_weighted_ap
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import find_protocol
from weatherbench.registry.protocols import PROTOCOLS, SubMetric
from weatherbench.structures.detections import Detections
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation


def make_box(index):
    return (100 * index, 0, 100 * index + 50, 50)


def compute_aps(ground_truth, rows, name, iou=None):
    protocol = find_protocol(name, iou)
    matches = match_primary_variant(ground_truth, make_predictions(ground_truth, rows), protocol)
    return compute_per_class_ap(matches, protocol.recall_points)


@pytest.mark.parametrize(("name", "expected"), [("voc", 0.1), ("coco", 11 / 101), ("voc07", 2 / 11)])
def test_ap_at_10_percent_recall(name, expected):
    ground_truth = make_ground_truth([[("car", make_box(index)) for index in range(10)]])
    assert compute_aps(ground_truth, [(0, "car", 0.9, make_box(0))], name) == pytest.approx([expected])


@pytest.mark.parametrize("name", ["coco", "voc", "voc07", "ia-yolo", "kitti"])
def test_no_detections_score_zero(name):
    assert compute_aps(make_ground_truth([[("car", make_box(0))]]), [], name) == [0]


def test_map_includes_unpredicted_classes_and_excludes_classes_without_objects():
    label_map = LabelMap(classes=dict.fromkeys(["car", "bus", "boat"], ClassRule()))
    ground_truth = make_ground_truth([[("car", make_box(0)), ("bus", make_box(1))], [("car", make_box(0))]], label_map)
    aps = compute_aps(ground_truth, [(0, "car", 0.9, make_box(0)), (0, "boat", 0.9, make_box(2))], "voc")
    np.testing.assert_array_equal(aps, [0.5, 0, np.nan])
    assert average_over_classes(aps) == 0.25


@pytest.mark.parametrize("name", ["coco", "voc", "voc07"])
@pytest.mark.parametrize(
    "ignored",
    [Annotation("DontCare", (90, 0, 400, 200)), Annotation("Van", make_box(1)), Annotation("Car", make_box(1), True)],
)
def test_detections_on_ignored_annotations_are_not_false_positives(name, ignored):
    ground_truth = make_ground_truth([[("Car", make_box(0)), ignored]], KITTI_LABEL_MAP)
    assert compute_aps(ground_truth, [(0, "Car", 0.5, make_box(0)), (0, "Car", 0.9, make_box(1))], name)[
        0
    ] == pytest.approx(1)


def test_a_van_is_ignored_for_cars_only():
    ground_truth = make_ground_truth([[("Pedestrian", make_box(0)), ("Van", make_box(1))]], KITTI_LABEL_MAP)
    rows = [(0, "Pedestrian", 0.5, make_box(0)), (0, "Pedestrian", 0.9, make_box(1))]
    assert compute_aps(ground_truth, rows, "coco")[1] == pytest.approx(0.5)


def test_ia_yolo_deletes_difficult_boxes_and_low_scores():
    ground_truth = make_ground_truth(
        [[("car", make_box(0)), ("car", make_box(2)), Annotation("car", make_box(1), difficult=True)]]
    )
    rows = [(0, "car", 0.9, make_box(1)), (0, "car", 0.5, make_box(0)), (0, "car", 0.3, make_box(2))]
    assert compute_aps(ground_truth, rows, "voc") == [1]
    assert compute_aps(ground_truth, rows, "ia-yolo") == [0.25]


def test_voc_counts_end_pixels_and_coco_does_not():
    ground_truth, rows = (
        make_ground_truth([[("car", (0, 0, 9, 9))]]),
        [(0, "car", 1, (0, 0, 9, 4))],
    )  # 50 of 100, or 36 of 81
    assert (compute_aps(ground_truth, rows, "voc"), compute_aps(ground_truth, rows, "coco")) == ([1], [0])


def test_only_coco_matches_the_second_best_object():
    ground_truth = make_ground_truth([[("car", (0, 0, 100, 100)), ("car", (0, 20, 100, 120))]])
    rows = [(0, "car", 0.9, (0, 0, 100, 100)), (0, "car", 0.8, (0, 5, 100, 105))]
    assert (compute_aps(ground_truth, rows, "voc"), compute_aps(ground_truth, rows, "coco")) == ([0.5], [1])


def sample_case(rng, images=5):
    def sample_box():
        x, y, width, height = rng.integers(0, 4, 4) * 8
        return (x, y, x + width + 42, y + height + 42)

    ground_truth = make_ground_truth(
        [[("car", sample_box()) for _ in range(rng.integers(1, 5))] for _ in range(images)]
    )
    return ground_truth, [
        (int(rng.integers(images)), "car", score, sample_box()) for score in np.sort(rng.random(30))[::-1]
    ]


@given(st.integers(0, 10_000), st.integers(0, 30), st.sampled_from(["coco", "voc", "voc07", "ia-yolo"]))
def test_dropping_the_lowest_scores_never_raises_ap(seed, row_count, name):
    ground_truth, rows = sample_case(np.random.default_rng(seed))
    assert compute_aps(ground_truth, rows[:row_count], name) <= compute_aps(ground_truth, rows, name) + 1e-12


@given(st.integers(0, 10_000), st.sampled_from(["coco", "voc", "voc07", "kitti"]))
def test_a_weight_counts_as_that_many_copies_of_an_image(seed, name):
    rng, protocol = np.random.default_rng(seed), find_protocol(name)
    ground_truth, rows = sample_case(rng)
    weights = rng.multinomial(20, [0.2] * 5, 3).T.astype(np.uint8).copy()
    matches = match_primary_variant(ground_truth, make_predictions(ground_truth, rows), protocol)
    aps = compute_weighted_ap(matches, protocol.recall_points, np.arange(5), weights)[0]
    for column, value in zip(weights.T, aps, strict=True):
        originals = np.repeat(np.arange(5), column)
        copies = make_ground_truth([ground_truth.frames[image].boxes for image in originals])
        copied = [(new, *row[1:]) for row in rows for new in np.flatnonzero(originals == row[0])]
        assert value == pytest.approx(compute_aps(copies, copied, name)[0], abs=1e-12)


@pytest.mark.parametrize("seed", range(25))
def test_coco_equals_pycocotools_with_ties_and_crowds(seed):
    rng = np.random.default_rng(seed)
    images, step = rng.permutation(40)[: rng.integers(1, 12)].tolist(), rng.choice([1, 0.1, 1.7])

    def sample_row(**fields):
        bbox = (np.r_[rng.integers(0, 4, 2), rng.integers(0, 7, 2)] * step + [10.3, 7, 0, 0]).round(3).tolist()
        return {"image_id": int(rng.choice(images)), "category_id": int(rng.choice([1, 4, 9])), "bbox": bbox, **fields}

    labels = [
        sample_row(id=n + 1, iscrowd=int(n > 0 and rng.random() < 0.15), area=10) for n in range(rng.integers(1, 120))
    ]
    results = [sample_row(score=round(rng.random(), rng.choice([1, 3]))) for _ in range(rng.integers(1, 1500))]
    categories = [{"id": category_id, "name": f"c{category_id}"} for category_id in (9, 1, 4, 12)]
    content = {"info": {}, "images": [{"id": n} for n in images], "annotations": labels, "categories": categories}
    files = write_text("labels.json", json.dumps(content)), write_text("results.json", json.dumps(results))
    result = weatherbench.score(*files).conditions["all"]
    assert [result.map50_95, result.map50, result.map75] == pytest.approx(compute_pycocotools_scores(*files), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "iou", "expected"),
    [
        ("voc", 0.3, 0.2456866804),
        ("voc07", 0.3, 0.2683982683),
        ("voc", 0.5, 0.0222222222),
        ("voc07", 0.5, 0.0303030303),
    ],
)
def test_padillas_published_voc_scores(real_data_directory, name, iou, expected):
    def read_boxes(directory):
        for file in sorted((real_data_directory / "data/scoring/padilla-case-1" / directory).iterdir()):
            rows = [(line.split()[0], *map(float, line.split()[1:])) for line in file.read_text().splitlines() if line]
            yield [(*start, (x, y, x + width, y + height)) for *start, x, y, width, height in rows]

    rows = [(image, *row) for image, detections in enumerate(read_boxes("dets")) for row in detections]
    assert compute_aps(make_ground_truth(read_boxes("gts")), rows, name, iou) == pytest.approx([expected], abs=1e-9)


def test_padillas_published_coco_scores(real_data_directory):
    directory = real_data_directory / "data/scoring/padilla-coco"
    result = weatherbench.score(next(directory.glob("gts/*")), next(directory.glob("dets/*"))).conditions["all"]
    assert [result.map50_95, result.map50, result.map75] == pytest.approx([0.503647, 0.696973, 0.571667], abs=1e-6)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("name", "use_11_points"), [("voc", False), ("voc07", True)])
@pytest.mark.parametrize("iou", [Fraction(1, 4), Fraction(1, 2)])
def test_voc_equals_the_exact_reference(seed, name, use_11_points, iou):
    rng = np.random.default_rng(seed)

    def sample_box():
        left, top, width, height = rng.integers(1, 7, 4).tolist()
        return left, top, left + width + 2, top + height + 2

    # With 13 objects, no recall lies on an inner recall point, where the devkit's result depends on rounding.
    images = [[] for _ in range(6)]
    for index in range(17):
        images[rng.integers(5)].append((sample_box(), index % 5 == 0))
    detections = [(int(rng.integers(6)), rng.random(), sample_box()) for _ in range(50)]
    ground_truth = make_ground_truth([[Annotation("car", *annotation) for annotation in image] for image in images])
    rows = [(image_index, "car", score, box) for image_index, score, box in detections]
    expected = compute_reference_voc_ap(images, detections, iou, use_11_points)
    assert 0 < expected < 1
    assert compute_aps(ground_truth, rows, name, float(iou)) == pytest.approx([expected], abs=1e-12)


def test_a_registry_entry_alone_defines_a_protocol(monkeypatch):
    entry = PROTOCOLS["coco"]._replace(
        primary_metric="strict mAP",
        primary_variant="0.75",
        levels=("0.50",),
        sub_metrics=(SubMetric("0.50", "lenient mAP", None),),
    )
    monkeypatch.setitem(PROTOCOLS, "strict", entry)
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 100, 100]}
    content = {"images": [{"id": 1}], "annotations": [annotation], "categories": [{"id": 1, "name": "car"}]}
    results = [annotation | {"bbox": [0, 0, 100, 60], "score": 0.9}]
    files = write_text("labels.json", json.dumps(content)), write_text("results.json", json.dumps(results))
    record = weatherbench.score(*files, protocol="strict")
    result = record.conditions["all"]
    assert (record.protocol.metric, result.map50, result.map50_95) == ("strict mAP", 0, None)
    assert entry.sub_metrics[0].get_value(result) == 1


def test_predictions_from_detections_are_concatenated_and_rounded():
    detections = Detections(np.array([[0.1004, 0.2, 0.3006, 5.0]]), np.array([0.1234567896]), np.array([2], np.int32))
    predictions = Predictions.from_detections([detections, detections.select(slice(0)), detections])
    assert (predictions.image.tolist(), predictions.label.tolist()) == ([0, 2], [2, 2])
    assert predictions.xywh.tolist() == [[0.1, 0.2, 0.201, 4.8]] * 2
    assert predictions.score.tolist() == [0.12345679] * 2
