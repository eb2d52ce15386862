"""Each case adds to 80 detected objects. One higher-scoring false positive gives precision 80/81 throughout."""

import numpy as np
import pytest

from tests.support import make_ground_truth, make_predictions
from weatherbench.datasets.formats.kitti import KITTI_LABEL_MAP
from weatherbench.metrics.average_precision import compute_per_class_ap
from weatherbench.metrics.matcher import match_predictions
from weatherbench.metrics.protocols import find_protocol
from weatherbench.structures.samples import Annotation

DEFAULT_BOX = (0, 0, 100, 100)
AP_WITH_FALSE_POSITIVE = 80 / 81


def compute_level_aps(ground_truth, rows, name):
    matches = match_predictions(ground_truth, make_predictions(ground_truth, rows), find_protocol("kitti"))
    return [
        compute_per_class_ap(matches[level], 40)[ground_truth.classes.index(name)]
        for level in ("easy", "moderate", "hard")
    ]


def score_with_extra_image(boxes, detected_boxes, name="Car"):
    """Return easy, moderate and hard AP after adding an image with `boxes` and top-scoring `detected_boxes`."""
    ground_truth = make_ground_truth([[(name, DEFAULT_BOX)]] * 80 + [boxes], KITTI_LABEL_MAP)
    rows = [(image, name, 0.5 - image / 1000, DEFAULT_BOX) for image in range(80)]
    return compute_level_aps(
        ground_truth, rows + [(80, name, 0.9 - n / 100, box) for n, box in enumerate(detected_boxes)], name
    )


def test_perfect_detection_scores_one():
    assert score_with_extra_image([], []) == [1, 1, 1]


@pytest.mark.parametrize(
    ("box", "expected_in_levels"),
    [
        (Annotation("Car", (0, 0, 100, 41)), [True, True, True]),
        (Annotation("Car", (0, 0, 100, 40)), [False, True, True]),
        (Annotation("Car", (0, 0, 100, 25)), [False, False, False]),
        (Annotation("Car", DEFAULT_BOX, occlusion=1), [False, True, True]),
        (Annotation("Car", DEFAULT_BOX, occlusion=2), [False, False, True]),
        (Annotation("Car", DEFAULT_BOX, occlusion=3), [False, False, False]),
        (Annotation("Car", DEFAULT_BOX, truncation=0.15), [True, True, True]),
        (Annotation("Car", DEFAULT_BOX, truncation=0.3), [False, True, True]),
        (Annotation("Car", DEFAULT_BOX, truncation=0.5), [False, False, True]),
        (Annotation("Car", DEFAULT_BOX, truncation=0.51), [False, False, False]),
    ],
)
def test_annotations_outside_the_level_are_ignored(box, expected_in_levels):
    assert score_with_extra_image([box], [box.xyxy]) == [1, 1, 1]
    # Missing 80 of 160 objects reaches recall 0.5: 20 of the 40 points.
    undetected_objects = [
        Annotation("Car", np.add(box.xyxy, [200 * n, 0] * 2).tolist(), False, False, box.occlusion, box.truncation)
        for n in range(80)
    ]
    assert score_with_extra_image(undetected_objects, []) == [
        0.5 if is_in_level else 1 for is_in_level in expected_in_levels
    ]


@pytest.mark.parametrize(
    ("height", "expected"),
    [(40, [AP_WITH_FALSE_POSITIVE] * 3), (39.9, [1, AP_WITH_FALSE_POSITIVE, AP_WITH_FALSE_POSITIVE]), (24.9, [1] * 3)],
)
def test_short_detections_are_ignored(height, expected):
    assert score_with_extra_image([], [(0, 0, 50, height)]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "neighbor", "width", "expected"),
    [
        ("Car", "Van", 71, 1),
        ("Car", "Van", 70, AP_WITH_FALSE_POSITIVE),
        ("Car", "Truck", 100, AP_WITH_FALSE_POSITIVE),
        ("Pedestrian", "Person_sitting", 51, 1),
        ("Pedestrian", "Person_sitting", 50, AP_WITH_FALSE_POSITIVE),
        ("Cyclist", "Person_sitting", 100, AP_WITH_FALSE_POSITIVE),
    ],
)
def test_neighbor_classes_use_the_iou_threshold_of_the_scored_class(name, neighbor, width, expected):
    assert score_with_extra_image([(neighbor, DEFAULT_BOX)], [(0, 0, width, 100)], name) == pytest.approx(
        [expected] * 3
    )


def test_a_neighbor_annotation_ignores_only_one_detection():
    assert score_with_extra_image([("Van", DEFAULT_BOX)], [DEFAULT_BOX, DEFAULT_BOX]) == pytest.approx(
        [AP_WITH_FALSE_POSITIVE] * 3
    )


@pytest.mark.parametrize(
    ("name", "region_width", "expected"), [("Car", 71, 1), ("Car", 70, AP_WITH_FALSE_POSITIVE), ("Cyclist", 51, 1)]
)
def test_dontcare_overlap_is_divided_by_the_detection_area(name, region_width, expected):
    assert score_with_extra_image([("DontCare", (0, 0, region_width, 900))], [DEFAULT_BOX], name) == pytest.approx(
        [expected] * 3
    )


def test_fewer_than_forty_objects_fill_fewer_points_as_in_the_devkit():
    ground_truth = make_ground_truth([[("Car", DEFAULT_BOX)]] * 11, KITTI_LABEL_MAP)
    assert (
        compute_level_aps(ground_truth, [(image, "Car", 1 - image / 100, DEFAULT_BOX) for image in range(11)], "Car")
        == [0.25] * 3
    )


def compute_reference_moderate_ap(ground_truth, rows, name):
    """Return moderate AP as the devkit computes it: by matching every image again at each score threshold."""
    min_iou = 0.7 if name == "Car" else 0.5

    def compute_overlap(a, b, is_region=False):
        intersection = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
        return intersection / (areas[0] if is_region else sum(areas) - intersection)

    def is_in_level(box):
        return box.name == name and box.xyxy[3] - box.xyxy[1] > 25 and box.occlusion <= 1

    def is_too_short(row):
        return row[3][3] - row[3][1] < 25

    def get_priority(row, box, threshold):
        if threshold is None:
            return row[2]
        return 0 if is_too_short(row) else compute_overlap(row[3], box.xyxy)

    def match_images(threshold):
        tp_scores, fp_count = [], 0
        for image, frame in enumerate(ground_truth.frames):
            unmatched_rows = [
                r for r in rows if r[0] == image and (r[1] == name or is_too_short(r)) and r[2] >= (threshold or 0)
            ]
            for box in (box for box in frame.boxes if box.name in (name, "Van" if name == "Car" else "")):
                if candidates := [row for row in unmatched_rows if compute_overlap(row[3], box.xyxy) > min_iou]:
                    priorities = [get_priority(row, box, threshold) for row in candidates]
                    unmatched_rows.remove(best_row := candidates[np.argmax(priorities)])
                    if is_in_level(box) and not is_too_short(best_row):
                        tp_scores.append(best_row[2])
            regions = [box.xyxy for box in frame.boxes if box.name == "DontCare"]
            fp_count += sum(
                not is_too_short(r) and all(compute_overlap(r[3], b, True) <= min_iou for b in regions)
                for r in unmatched_rows
            )
        return sorted(tp_scores, reverse=True), fp_count

    object_count, scores = (
        sum(is_in_level(box) for frame in ground_truth.frames for box in frame.boxes),
        match_images(None)[0],
    )
    precision, recall = [], 0
    for rank, score in enumerate(scores, 1):
        if rank == len(scores) or (rank + 1) / object_count - recall >= recall - rank / object_count:
            tp_scores, fp_count = match_images(score)
            precision.append(len(tp_scores) / max(len(tp_scores) + fp_count, 1))
            recall += 1 / 40
    return sum(max(precision[point:]) for point in range(1, len(precision))) / 40


@pytest.mark.parametrize("seed", range(6))
def test_incremental_matching_equals_the_reference(seed):
    rng = np.random.default_rng(seed)

    def sample_box():
        x, y = rng.uniform(0, 8, 2)
        return (x, y, x + rng.uniform(30, 40), y + rng.uniform(21, 36))

    names = ["Car"] * 5 + ["Pedestrian"] * 3 + ["Van", "DontCare"]
    images = [
        [Annotation(rng.choice(names), sample_box(), occlusion=rng.integers(3)) for _ in range(5)] for _ in range(40)
    ]
    ground_truth = make_ground_truth(images, KITTI_LABEL_MAP)
    rows = [
        (int(rng.integers(40)), rng.choice(names[:8]), round(rng.uniform(0.1, 1), 2), sample_box()) for _ in range(300)
    ]
    for name in ("Car", "Pedestrian"):
        assert (
            0
            < compute_level_aps(ground_truth, rows, name)[1]
            == pytest.approx(compute_reference_moderate_ap(ground_truth, rows, name), abs=1e-12)
        )
