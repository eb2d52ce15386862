"""The readers of BDD100K and ACDC, and the recipes for real weather."""

import json
from pathlib import Path

import pytest

from tests.support import format_voc_xml, make_scene, save_image, write_text, write_yolo
from weatherbench import (
    UserError,
    add_to_leaderboard,
    open_suite,
    rescore,
    score,
    score_suite,
    verify_leaderboards,
    verify_row,
)
from weatherbench.datasets.discovery import find_source
from weatherbench.metrics.bootstrap import assign_groups

LABELS_2018 = "labels/bdd100k_labels_images_val.json"
LABELS_2020 = "labels/det_20/det_val.json"


def make_label(category, left=10, **attributes):
    box = {"x1": left, "y1": 5, "x2": left + 9, "y2": 24}
    return {"id": "0", "category": category, "attributes": {"occluded": False, **attributes}, "box2d": box}


def write_bdd100k(label_file, *label_lists, root=Path("bdd100k")):
    frames = []
    for index, labels in enumerate(label_lists):
        name = f"b000000{index // 2}-0000000{index}.jpg"
        save_image(root / "images/100k/val" / name, make_scene(index)[0])
        attributes = {"weather": "rainy" if index % 2 else "clear", "timeofday": "daytime", "scene": "city street"}
        frames.append({"name": name, "attributes": attributes} | ({"labels": labels} if labels else {}))
    write_text(root / label_file, json.dumps(frames))
    return root


def test_both_bdd100k_releases_give_the_same_suite():
    lane = {"category": "lane", "poly2d": [{"vertices": [[0, 0], [5, 5]], "types": "LL", "closed": False}]}
    old_labels = [*map(make_label, ["person", "bike", "motor"]), lane]
    new_labels = list(map(make_label, ["pedestrian", "bicycle", "motorcycle"]))
    old = open_suite(source=write_bdd100k(LABELS_2018, old_labels, [], root=Path("old"))).plan
    new = open_suite(source=write_bdd100k(LABELS_2020, new_labels, [], root=Path("new"))).plan
    assert old.compute_fingerprint() == new.compute_fingerprint()
    assert (new.recipe, list(new.conditions)) == ("bdd-weather", ["clear", "rain-day"])
    assert [box.name for box in old.frames_of("clear")[0].boxes] == ["pedestrian", "bicycle", "motorcycle"]


def test_bdd100k_corners_are_inclusive_and_crowds_are_ignored():
    labels = [make_label("car"), make_label("car", 40, crowd=True), make_label("other vehicle", 70)]
    root = write_bdd100k(LABELS_2020, [*labels, make_label("trailer", 100), make_label("other person", 130)])
    detections = [
        {"image_id": 1, "category_id": 3, "bbox": [left, 5, 10, 20], "score": left / 100} for left in (10, 40, 70)
    ]
    results_path = write_text("results.json", json.dumps(detections))
    for source in (root, root / LABELS_2020):
        result = score(source, results_path).conditions["all"]
        assert result.map50_95 == pytest.approx(1)  # an exclusive box would have an IoU of 0.855
        assert {name: count for name, count in result.objects.items() if count} == {"car": 1}


def test_bdd100k_groups_by_its_own_attributes_with_the_classes_of_its_recipe():
    root = write_bdd100k(LABELS_2018, *[[make_label("rider")]] * 4)
    plan = open_suite(source=root, group_by="scene").plan
    assert (list(plan.conditions), plan.labelling.get_class("rider")) == (["city-street"], "person")
    assert assign_groups(plan.frames_of("city-street")).tolist() == [0, 0, 1, 1]
    by_weather = open_suite(source=root, group_by="weather").plan
    assert [frame.number for frame in by_weather.frames_of("rainy")] == [2, 4]


def test_bdd100k_prefers_the_newer_release_and_a_converted_copy():
    write_bdd100k(LABELS_2018, [make_label("car")])
    root = write_bdd100k(LABELS_2020, [make_label("bus")])
    assert find_source(root).split_note == "test: det_val.json"
    assert "YOLO" in find_source(write_yolo(root)).format


def test_an_invalid_bdd100k_box_names_its_image():
    label = make_label("car")
    label["box2d"]["x2"] = 0
    with pytest.raises(UserError, match=r"det_val\.json, b0000000-00000000\.jpg: the box"):
        open_suite(source=write_bdd100k(LABELS_2020, [label]))


def test_acdc_takes_weather_and_sequence_from_its_file_names():
    names = ["fog/val/GOPR01/a_rgb_anon.png", "fog/val/GOPR01/b_rgb_anon.png", "night/val/GOPR02/c_rgb_anon.png"]
    for index, name in enumerate(names):
        save_image(Path("acdc/rgb_anon", name), make_scene(index)[0])
    content = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [{"image_id": 2, "category_id": 25, "bbox": [1, 2, 10, 10], "iscrowd": 0}],
        "categories": [{"id": 24, "name": "person"}, {"id": 25, "name": "rider"}],
    }
    write_text("acdc/gt_detection/instancesonly_val_gt_detection.json", json.dumps(content))
    write_text("acdc/gt_detection/instancesonly_test_image_info.json", json.dumps(content | {"annotations": []}))
    samples = [(sample.condition, sample.frame.group) for sample in open_suite(source="acdc")]
    assert samples == [*[("acdc-fog", "fog/val/GOPR01")] * 2, ("acdc-night", "night/val/GOPR02")]


def write_dawn():
    """Write a DAWN subset, in which foggy-011 and haze-003 are listed as one scene."""
    ids = {"Fog": ["foggy-011", "haze-003", "unlisted"], "Snow": ["snow_storm-040"]}
    for weather, image_ids in ids.items():
        for index, image_id in enumerate(image_ids):
            image, boxes = make_scene(index)
            save_image(Path(f"dawn/{weather}/{image_id}.jpg"), image)
            xml = format_voc_xml(boxes, *image.shape[1::-1])
            write_text(f"dawn/{weather}/{weather}_PASCAL_VOC/{image_id}.xml", xml)


def test_every_dawn_recipe_groups_the_listed_duplicates():
    write_dawn()
    assert assign_groups(open_suite("dawn-all", "dawn").plan.frames_of("dawn")).tolist() == [0, 0, 1, 2]
    by_weather = open_suite(source="dawn", group_by="weather").plan
    assert list(by_weather.conditions) == ["fog", "snow"]
    assert assign_groups(by_weather.frames_of("fog")).tolist() == [0, 0, 1]
    for recipe in ("dawn", "dawn-fog", "dawn-fog-traffic", "erup-table3"):
        frames = open_suite(recipe, {"dawn": "dawn"}, conditions=["dawn-fog"]).plan.frames_of("dawn-fog")
        assert assign_groups(frames).tolist() == [0, 0, 1]
        assert not any(frame.group for frame in frames)  # it would change the fingerprint


def test_dawn_run_without_duplicate_groups_verifies_and_can_be_rescored(monkeypatch):
    write_dawn()
    write_text("results/dawn-fog.json", "[]")
    with monkeypatch.context() as patch:
        patch.setattr("weatherbench.metrics.bootstrap.get_scene_id", lambda frame: "")
        legacy_run = score_suite(open_suite("dawn-fog", "dawn"), "results", "legacy", out="legacy")
        (row_directory,) = add_to_leaderboard(legacy_run, boards="boards")
    assert verify_leaderboards("boards") == verify_row(row_directory, "legacy", "dawn") == []
    with pytest.raises(UserError, match="score RUN --out DIR"):
        add_to_leaderboard("legacy", boards="new-boards")
    record = rescore("legacy", out="rescored")
    assert (legacy_run.record.conditions["dawn-fog"].groups, record.conditions["dawn-fog"].groups) == (3, 2)
    assert record.suite == legacy_run.record.suite
    assert verify_row(*add_to_leaderboard("rescored", boards="new-boards"), "rescored", "dawn") == []
