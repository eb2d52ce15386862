import json
from collections import Counter

import numpy as np
import pytest

from tests.metrics.tide_cases import CASES, FIXTURE_PATH, LABEL_MAP, Case, build_case
from tests.support import make_ground_truth, make_predictions
from weatherbench.datasets.formats.kitti import KITTI_LABEL_MAP
from weatherbench.metrics.average_precision import compute_per_class_ap
from weatherbench.metrics.error_types import (
    ERROR_TYPES,
    NO_ERROR,
    assign_error_types,
    compute_confusion_matrix,
    compute_lost_ap,
)
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.protocols import find_protocol
from weatherbench.registry.protocols import PROTOCOLS
from weatherbench.structures.samples import Annotation

BOX, DISTANT_BOX = (0, 0, 100, 100), (500, 500, 600, 600)
# Ten of tidecv's recall points differ from pycocotools' in the last bit, which matters where a recall equals one.
TIDECV_TOLERANCE = 2e-4


def analyze_errors(ground_truth, predictions, protocol_name="coco", iou=None):
    """Return the matches, the count of each error type that occurs, and the lost AP."""
    protocol = find_protocol(protocol_name, iou)
    matches = match_primary_variant(ground_truth, predictions, protocol)
    errors = assign_error_types(ground_truth, matches)
    counts = Counter(ERROR_TYPES[error_type] for error_type in errors.error_types if error_type != NO_ERROR)
    counts["missed"] = int(errors.is_missed.sum())
    return matches, +counts, compute_lost_ap(ground_truth, errors, protocol.recall_points)


def analyze_rows(images, rows, protocol_name="coco", label_map=LABEL_MAP):
    ground_truth = make_ground_truth(images, label_map)
    return analyze_errors(ground_truth, make_predictions(ground_truth, rows), protocol_name)


@pytest.mark.parametrize("name", CASES)
def test_errors_equal_those_of_tidecv(name):
    expected = json.loads(FIXTURE_PATH.read_text())["cases"][name]
    matches, counts, lost_ap = analyze_errors(*build_case(CASES[name]), iou=CASES[name].iou)
    assert counts == expected["counts"]
    assert compute_per_class_ap(matches, 101).mean() == pytest.approx(expected["map"], abs=TIDECV_TOLERANCE)
    assert lost_ap == pytest.approx(expected["lost_ap"], abs=TIDECV_TOLERANCE)


@pytest.mark.parametrize("protocol_name", PROTOCOLS)
@pytest.mark.parametrize(
    ("error_type", "detections"),
    [
        ("missed", []),
        ("wrong_class", [("Pedestrian", BOX)]),
        ("localization", [("Car", (0, 0, 100, 30))]),
        ("duplicate", [("Car", BOX), ("Car", (0, 0, 100, 99))]),
        ("background", [("Car", BOX), ("Car", DISTANT_BOX)]),
    ],
)
def test_a_single_error_type_accounts_for_the_whole_loss(protocol_name, error_type, detections):
    rows = [(image, "Car", 0.5 - image / 1000, BOX) for image in range(80)]
    rows += [(image, name, 0.9 - image / 1000, box) for image in range(80, 100) for name, box in detections]
    matches, counts, lost_ap = analyze_rows([[("Car", BOX)]] * 100, rows, protocol_name, KITTI_LABEL_MAP)
    loss = 1 - np.nanmean(compute_per_class_ap(matches, PROTOCOLS[protocol_name].recall_points))
    assert counts == {error_type: 20} and loss > 0.1
    assert lost_ap == pytest.approx({**dict.fromkeys(ERROR_TYPES, 0), error_type: loss})


@pytest.mark.parametrize(
    ("protocol_name", "annotation", "detected_box", "expected"),
    [
        ("coco", Annotation("Car", BOX), (0, 0, 100, 60), {}),
        ("kitti", Annotation("Car", BOX), (0, 0, 100, 60), {"localization": 1}),  # a car needs 0.7
        ("coco", Annotation("Car", BOX, occlusion=2), None, {"missed": 1}),
        ("kitti", Annotation("Car", BOX, occlusion=2), None, {}),
        ("voc", Annotation("Car", BOX, difficult=True), None, {}),
        ("coco", Annotation("Car", BOX, crowd=True), None, {}),
        ("coco", Annotation("Van", BOX), None, {}),
        ("coco", Annotation("Pedestrian", (0, 0, 9, 9)), (0, 0, 9, 4), {"missed": 1, "class_and_localization": 1}),
        ("voc", Annotation("Pedestrian", (0, 0, 9, 9)), (0, 0, 9, 4), {"wrong_class": 1}),  # 50 of 100 pixels
        ("kitti", Annotation("Pedestrian", BOX), (0, 0, 100, 60), {"wrong_class": 1}),  # a pedestrian needs 0.5
    ],
)
def test_error_types_follow_the_protocol(protocol_name, annotation, detected_box, expected):
    rows = [(0, "Car", 0.9, BOX), *([(1, "Car", 0.9, detected_box)] if detected_box else [])]
    assert analyze_rows([[("Car", BOX)], [annotation]], rows, protocol_name, KITTI_LABEL_MAP)[1] == expected


@pytest.mark.parametrize(("protocol_name", "expected"), [("voc", 0), ("ia-yolo", 0.5)])
def test_detection_on_a_difficult_object_costs_ap_only_where_that_is_deleted(protocol_name, expected):
    images = [[("car", BOX), Annotation("car", DISTANT_BOX, difficult=True)]]
    lost_ap = analyze_rows(images, [(0, "car", 0.9, DISTANT_BOX), (0, "car", 0.8, BOX)], protocol_name)[2]
    assert lost_ap["background"] == sum(lost_ap.values()) == expected


@pytest.mark.parametrize("rows", [[], [(0, "car", 0.9, DISTANT_BOX), (0, "bus", 0.9, DISTANT_BOX)]])
def test_detector_that_finds_nothing_loses_all_ap_to_missed_objects(rows):
    assert analyze_rows([[("car", BOX)]], rows)[2] == {**dict.fromkeys(ERROR_TYPES, 0), "missed": 1}


@pytest.mark.parametrize(("object_count", "detection_count"), [(1, 0), (24, 0), (24, 1), (24, 12), (41, 30), (200, 20)])
def test_missed_objects_cost_kitti_ap_although_few_remain(object_count, detection_count):
    images, rows = [[("Car", BOX)]] * object_count, [(i, "Car", 0.9 - i / 1000, BOX) for i in range(object_count)]
    perfect, _, _ = analyze_rows(images, rows, "kitti", KITTI_LABEL_MAP)
    matches, _, lost_ap = analyze_rows(images, rows[:detection_count], "kitti", KITTI_LABEL_MAP)
    assert lost_ap["missed"] == pytest.approx(
        compute_per_class_ap(perfect, 40)[0] - compute_per_class_ap(matches, 40)[0]
    )


def test_there_is_no_lost_ap_without_objects():
    assert analyze_rows([[]], [(0, "car", 0.9, BOX)])[1:] == ({"background": 1}, {})


def test_confusion_matrix_counts_each_object_and_detection_once():
    ground_truth = make_ground_truth(
        [[("car", BOX)], [("bus", BOX)], [("person", BOX)], [Annotation("car", BOX, crowd=True)]], LABEL_MAP
    )
    rows = [
        *[(0, "bus", 0.9, BOX), (0, "car", 0.5, BOX)],  # the true positive keeps its object
        *[(1, "car", 0.6, BOX), (1, "person", 0.7, BOX), (1, "bus", 0.4, BOX)],  # the last is below the threshold
        (2, "person", 0.9, (0, 0, 100, 30)),
        (3, "car", 0.9, BOX),
    ]
    matches = match_primary_variant(ground_truth, make_predictions(ground_truth, rows), find_protocol("coco"))
    expected = [[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 0]]
    assert compute_confusion_matrix(ground_truth, matches, 0.5).tolist() == expected


@pytest.mark.parametrize("protocol_name", PROTOCOLS)
@pytest.mark.parametrize("seed", range(4))
def test_confusion_matrix_agrees_with_matching_only_the_confident_detections(protocol_name, seed):
    ground_truth, predictions = build_case(Case(seed, crowd_probability=0.1, scene_size=40))
    protocol = find_protocol(protocol_name)
    matrix = compute_confusion_matrix(ground_truth, match_primary_variant(ground_truth, predictions, protocol), 0.4)
    expected = match_primary_variant(ground_truth, predictions.select(predictions.score >= 0.4), protocol)
    true_positives = np.bincount(expected.label, expected.true_positives)
    assert matrix.diagonal().tolist() == [*true_positives, 0]
    assert matrix.sum(axis=0)[:-1].tolist() == list(
        true_positives + np.bincount(expected.label, expected.false_positives)
    )
    assert matrix.sum(axis=1)[:-1].tolist() == expected.object_counts.sum_by_class().tolist()
    assert matrix[:-1, :-1].sum() > true_positives.sum()
