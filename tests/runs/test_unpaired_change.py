"""The change from clear of conditions that show other scenes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec import UNSET

from tests.support import write_text, write_yolo
from weatherbench import UserError, open_run, open_suite, rescore, score, score_suite
from weatherbench.reports.terminal import format_record
from weatherbench.runs.relative_scores import (
    compute_change,
    compute_change_interval,
    compute_unpaired_interval,
    is_unpaired,
)


def write_results(weathers, rare_class_weathers=()):
    """Write one car per image, and a bus in `rare_class_weathers`. Rain hides half of the cars, and clear a tenth."""
    rng = np.random.default_rng(0)
    images = [{"id": index, "file_name": f"{index}.png", "weather": name} for index, name in weathers]
    annotations, detections = [], []
    for index, weather in weathers:
        for category_id in (1, 2) if weather in rare_class_weathers else (1,):
            annotations.append({"image_id": index, "category_id": category_id, "bbox": [9, 9, 30, 30]})
        if (index % 2 if weather == "rain" else index % 10) != 0:
            detections.append({"image_id": index, "category_id": 1, "bbox": [9, 9, 30, 30], "score": rng.random()})
    categories = [{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    return write_text("labels.json", json.dumps(labels)), write_text("results.json", json.dumps(detections))


WEATHERS = list(enumerate(["clear"] * 200 + ["rain"] * 200))


def test_interval_matches_newcombes_example():
    # Newcombe (1998), 56/70 - 48/80: the two Wilson intervals, and the result of the hybrid score method.
    interval = compute_unpaired_interval(56 / 70, (0.6918, 0.8770), 48 / 80, (0.4905, 0.7004))
    assert interval == pytest.approx((0.0524, 0.3339), abs=2e-4)


def test_interval_agrees_with_the_standard_error_of_two_proportions():
    record = score(*write_results(WEATHERS), group_by="weather", protocol="voc")  # AP is the recall here
    margin = 1.96 * np.sqrt(0.9 * 0.1 / 200 + 0.5 * 0.5 / 200)
    assert compute_change(record, "rain") == pytest.approx(-0.4)
    assert compute_change_interval(record, "rain") == pytest.approx((-0.4 - margin, -0.4 + margin), abs=0.008)
    assert compute_change_interval(record, "clear") is None
    assert record.conditions["rain"].change_ci is UNSET


def test_interval_is_over_the_shared_classes():
    expected = compute_change_interval(score(*write_results(WEATHERS), group_by="weather"), "rain")
    score(*write_results(WEATHERS, ["clear"]), group_by="weather", out="run")
    for record in (open_run("run").record, rescore(Path("run"))):
        assert record.conditions["clear"].classes_averaged == ("car", "bus")
        assert compute_change_interval(record, "rain") == pytest.approx(expected)


def test_note_gives_the_range_of_sample_sizes():
    record = score(*write_results(WEATHERS[:250]), group_by="weather")
    assert "Confidence intervals resample 50 to 200 images." in format_record(record)


def test_output_says_that_the_change_is_unpaired(cli):
    labels, results = write_results(WEATHERS)
    options = ("--source", labels, "--predictions", results, "--protocol", "voc", "--out", "run")
    output = cli("score", *options, "--group-by", "weather").stdout
    assert "unpaired change" in output
    assert re.search(r"-40\.0 +-4\d\.\d to -3\d\.\d", output)
    assert "are unpaired" in cli("report", "run").stdout


def test_effect_on_other_images_than_clear_is_unpaired():
    write_text("first.txt", "0\n1\n")
    write_text("last.txt", "2\n3\n")
    conditions = {
        "clear": {"limit": 2},
        "same": {"effect": "fog", "severity": 1, "ids": "first.txt"},
        "other": {"effect": "fog", "severity": 1, "ids": "last.txt"},
    }
    suite = open_suite(write_text("recipe.yaml", json.dumps({"conditions": conditions})), write_yolo(Path("source")))
    for name in conditions:
        write_text(f"results/{name}.json", "[]")
    score_suite(suite, "results", "detector", out="run")
    record = open_run("run").record
    assert [name for name in conditions if is_unpaired(record, name)] == ["other"]
    assert compute_change_interval(record, "other")
    assert Path("run/record.json").read_text().count('"unpaired"') == 1  # other records keep their checksum


def test_score_prints_error_types_by_group(cli):
    labels, results = write_results(WEATHERS)
    options = ("score", "--source", labels, "--predictions", results, "--protocol", "voc")
    error_row = re.compile(r"^rain +50\.0 +50\.0( +0\.0){5}$", re.MULTILINE)
    result = cli(*options, "--group-by", "weather")
    assert error_row.search(result.stdout) and "The run is in" not in result.stderr
    assert "missed" not in cli(*options).stdout
    assert "missed" not in cli(*options, "--group-by", "weather", "--no-errors", "--out", "run").stdout
    assert json.loads(cli(*options, "--group-by", "weather", "--json").stdout)
    assert error_row.search(cli("score", "run", "--errors").stdout)


def test_score_takes_bootstrap_groups_from_metadata_without_grouping():
    labels, results = write_results(WEATHERS[:6])
    write_text("videos.csv", "image,video_id\n" + "".join(f"{index}.png,{index // 3}\n" for index in range(6)))
    assert score(labels, results, metadata="videos.csv").conditions["all"].groups == 2
    with pytest.raises(UserError, match="has no effect without group_by"):
        score(labels, results, metadata=write_text("tags.csv", "image,weather\n0.png,fog\n"))
