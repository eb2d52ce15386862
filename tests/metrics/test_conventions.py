"""The check of class ids must reject another numbering, and accept a detector's own confusion."""

import json

import pytest

from tests.support import write_text
from weatherbench import UserError, score

CAR, TRUCK, PERSON, RIDER = 1, 2, 3, 4


def score_confusion(counts):
    """Return the mAP of exact boxes. `counts` has the number of objects by (true class id, predicted class id)."""
    pairs = [pair for pair, count in counts.items() for _ in range(count)]
    annotations, results = [], []
    for image_id, (true_id, predicted_id) in enumerate(pairs):
        box = {"image_id": image_id, "bbox": [10 + image_id, 10, 30, 20]}
        annotations.append(box | {"id": image_id + 1, "category_id": true_id})
        results.append(box | {"category_id": predicted_id, "score": 0.9})
    labels = {
        "images": [{"id": image_id, "width": 200, "height": 100} for image_id in range(len(pairs))],
        "categories": [
            {"id": index, "name": name} for index, name in enumerate(["car", "truck", "person", "rider"], 1)
        ],
        "annotations": annotations,
    }
    files = write_text("labels.json", json.dumps(labels)), write_text("results.json", json.dumps(results))
    return score(*files).conditions["all"].map50


@pytest.mark.parametrize(
    ("counts", "expected_map"),
    [
        ({(TRUCK, TRUCK): 2, (TRUCK, CAR): 18}, 11 / 101),
        ({(CAR, CAR): 20, (TRUCK, CAR): 20}, 0.5),
        ({(TRUCK, TRUCK): 2, (TRUCK, CAR): 18, (PERSON, PERSON): 2, (PERSON, RIDER): 18}, 11 / 101),
        ({(CAR, CAR): 20, (PERSON, RIDER): 2, (RIDER, PERSON): 2}, 1 / 3),
    ],
)
def test_class_confusion_is_scored(counts, expected_map):
    assert score_confusion(counts) == pytest.approx(expected_map)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({(TRUCK, CAR): 20}, "truck gets id 1, expected 2"),
        ({(CAR, CAR): 20, (TRUCK, PERSON): 50, (PERSON, TRUCK): 50}, "truck gets id 3, expected 2"),
        ({(CAR, CAR): 90, (TRUCK, PERSON): 5, (PERSON, TRUCK): 6}, "person gets id 2, expected 3"),
        ({(CAR, CAR): 50, (TRUCK, PERSON): 20, (PERSON, RIDER): 20}, "truck gets id 3, expected 2"),
    ],
)
def test_renumbered_classes_are_rejected(counts, message):
    with pytest.raises(UserError, match=message):
        score_confusion(counts)
