"""Results files of other programs: their images, their conventions and the cap on detections."""

import json
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support import make_scene, save_image, write_text
from weatherbench import UserError, open_run, rescore, score
from weatherbench.utils.serialization import write_json

IMAGE_SIZES = [(640, 360), (500, 400), (800, 300)]


def write_ground_truth(annotations, file_names, class_names=("car", "person", "bus")):
    images = [
        {"id": index + 1, "file_name": name, "width": IMAGE_SIZES[index % 3][0], "height": IMAGE_SIZES[index % 3][1]}
        for index, name in enumerate(file_names)
    ]
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(class_names)]
    annotations = [row | {"id": index + 1} for index, row in enumerate(annotations)]
    write_text("truth.json", json.dumps({"images": images, "categories": categories, "annotations": annotations}))


def compute_map50(results, **options):
    write_text("results.json", json.dumps(results))
    return score("truth.json", "results.json", **options).conditions["all"].map50


def sample_results(seed, image_count=12):
    """Return two random detections, a car and a person, for each image."""
    rng = np.random.default_rng(seed)
    return [
        {
            "image_id": index + 1,
            "category_id": category_id,
            "bbox": [*rng.uniform((40, 20), (400, 200)), *rng.uniform(20, 90, 2)],
            "score": rng.uniform(0.3, 1),
        }
        for index in range(image_count)
        for category_id in (1, 2)
    ]


@pytest.fixture
def results():
    """Perfect results for the ground truth in truth.json."""
    write_ground_truth(sample_results(0), [f"street-{index}.png" for index in range(12)])
    return sample_results(0)


def transform_boxes(results, transform):
    """Apply `transform(x, y, width, height, image_width, image_height)` to each box."""
    return [row | {"bbox": transform(*row["bbox"], *IMAGE_SIZES[(row["image_id"] - 1) % 3])} for row in results]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x, y, w, h, iw, ih: [x / iw, y / ih, w / iw, h / ih], "not fractions"),
        (lambda x, y, w, h, *_: [x, y, x + w, y + h], r"that are corners \[left, top"),
        (lambda x, y, w, h, *_: [y, x, y + h, x + w], r"that are corners \[top, left"),
        (lambda x, y, w, h, *_: [x + w / 2, y + h / 2, w, h], r"that are \[center x"),
        (lambda x, y, w, h, *_: [x / 2, y / 2, w / 2, h / 2], "x times 0.5, y times 0.5"),
        (lambda x, y, w, h, *_: [x * 3, y * 3, w * 3, h * 3], "x times 3, y times 3"),
        (lambda x, y, w, h, iw, ih: np.multiply([x, y, w, h], [300 / iw, 300 / ih] * 2).tolist(), "another scale"),
        (lambda x, y, w, h, iw, ih: [v * 416 / iw for v in (x, y + (iw - ih) / 2, w, h)], "letterboxed .* 416"),
        (lambda x, y, w, h, *_: [x + 5000, y, w, h], "far outside"),
    ],
)
def test_boxes_in_another_convention_are_rejected(results, transform, message):
    with pytest.raises(UserError, match=message):
        compute_map50(transform_boxes(results, transform))


@pytest.mark.parametrize("transform", [lambda value: 100 * value, lambda value: np.log(value / (1 - value))])
def test_percentages_and_logits_are_rejected(results, transform):
    with pytest.raises(UserError, match=r"Scores must be in \[0, 1\]"):
        compute_map50([row | {"score": transform(row["score"])} for row in results])


@pytest.mark.parametrize("new_ids", [{1: 2, 2: 3}, {1: 2, 2: 1}])
def test_shifted_or_permuted_category_ids_are_rejected(results, new_ids):
    with pytest.raises(UserError, match="car gets id 2, expected 1"):
        compute_map50([row | {"category_id": new_ids[row["category_id"]]} for row in results])


def test_weak_detectors_are_scored(results):
    assert compute_map50(results) == 1
    assert compute_map50([]) == 0
    assert compute_map50([row | {"bbox": [0, 0, 1, 1]} for row in results]) == 0
    assert compute_map50([row | {"category_id": 3} for row in results]) == 0
    assert compute_map50(transform_boxes(results, lambda x, y, w, h, iw, ih: [x, ih + y / 4, w, h])) == 0  # in padding
    for seed in range(1, 6):
        assert compute_map50(sample_results(seed)) < 0.1


@pytest.mark.filterwarnings("error")
def test_labels_may_state_no_image_size(results):
    content = json.loads(Path("truth.json").read_text())
    content["images"] = [{"id": image["id"], "file_name": image["file_name"]} for image in content["images"]]
    write_text("truth.json", json.dumps(content))
    assert compute_map50(sample_results(1)) < 0.1


def test_boxes_may_overhang_the_image():
    annotations = [{"image_id": index + 1, "category_id": 1, "bbox": [0, 0, *IMAGE_SIZES[index]]} for index in range(3)]
    write_ground_truth(annotations, ["a.png", "b.png", "c.png"])
    overhanging = transform_boxes(annotations, lambda x, y, w, h, *_: [-9.5, -9.5, w + 19, h + 19])
    assert compute_map50([row | {"score": 1.0} for row in overhanging]) == 1


def test_stored_runs_are_not_checked_for_conventions(results):
    compute_map50(results, out="run")
    write_text("run/predictions/all.json", json.dumps([row | {"score": 100 * row["score"]} for row in results]))
    assert rescore("run").conditions["all"].map50 == 1


def add_file_names(results, template):
    return [row | {"file_name": template.format(row["image_id"] - 1)} for row in results]


def test_results_of_other_files_are_never_matched_by_number(results):
    images = [{"id": index + 1, "file_name": f"road-{index}.png"} for index in range(12)]
    for content in (add_file_names(results, "road-{}.png"), {"images": images, "annotations": results}):
        with pytest.raises(UserError, match=r"'road-0.png' is not among the images scored.*--split"):
            compute_map50(content)


def test_file_names_decide_where_image_ids_repeat(results):
    assert compute_map50([row | {"image_id": 1} for row in add_file_names(results, "C:\\data\\street-{}.jpg")]) == 1


def test_ambiguous_file_names_are_rejected(results):
    named = add_file_names(results, "day/street-{}.png")
    with pytest.raises(UserError, match=r"detection 1\): it has no file_name"):
        compute_map50([results[0], *named])
    with pytest.raises(UserError, match="both match the image 'street-0'"):
        compute_map50([*named, *add_file_names(results, "night/street-{}.png")])
    with pytest.raises(UserError, match="image id 1 has two names"):
        compute_map50({"images": [{"id": 1, "file_name": f"street-{n}.png"} for n in (0, 1)], "annotations": results})


def test_image_ids_of_mixed_kinds_are_rejected():
    results = sample_results(0, image_count=3)
    write_ground_truth(results, ["2.png", "9.png", "a.png"])
    for image_ids, message in [(("1", "9", "a"), "image_id '1' is not among"), ((2, "9", "a"), "mixes text and")]:
        with pytest.raises(UserError, match=message):
            compute_map50([row | {"image_id": image_ids[row["image_id"] - 1]} for row in results])
    assert compute_map50([row | {"image_id": str(row["image_id"])} for row in results]) == 1


def test_split_selects_the_labels(cli):
    for index, split in enumerate(("val", "test")):
        save_image(Path(f"data/images/{split}/{split}-image.png"), make_scene(2 * index)[0])
        write_text(f"data/labels/{split}/{split}-image.txt", "0 0.5 0.5 0.5 0.5\n")
    write_text("data/data.yaml", "val: images/val\ntest: images/test\nnames: [car]\n")
    row = {"image_id": 1, "file_name": "val-image.png", "category_id": 1, "bbox": [40, 16, 80, 32], "score": 0.8}
    arguments = ["score", "--source", "data", "--predictions", write_text("results.json", json.dumps([row]))]
    assert "--split" in cli(*arguments, fails=True).stderr
    record = json.loads(cli(*arguments, "--split", "val", "--json").stdout)
    assert (record["suite"]["split"], record["conditions"]["all"]["map50"]) == ("val", 1)


def write_dense_image(object_count):
    boxes = [[12 * (index % 40), 12 * (index // 40), 10, 10] for index in range(object_count)]
    results = [{"image_id": 1, "category_id": 1, "bbox": box, "score": 0.9} for box in boxes]
    write_ground_truth(results, ["shelf.png"])
    return results


@pytest.mark.parametrize(("object_count", "expected_cap"), [(100, None), (101, 300), (400, 800)])
def test_the_matching_cap_is_raised_only_for_dense_images(object_count, expected_cap):
    assert compute_map50(write_dense_image(object_count), out="run") == 1
    assert open_run("run").record.protocol.max_detections_per_class == expected_cap


def test_a_stored_run_keeps_its_cap_until_a_protocol_is_given():
    compute_map50(write_dense_image(200), out="run")
    record = open_run("run").record
    write_json(
        open_run("run").folder / "record.json",
        replace(record, protocol=replace(record.protocol, max_detections_per_class=None)),
    )
    assert rescore("run").conditions["all"].map50 == pytest.approx(51 / 101)
    assert rescore("run", "coco").conditions["all"].map50 == 1
