import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support import BLOCKS, WRITERS, make_scene, write_kitti, write_text
from weatherbench import UserError, compare, evaluate, generate, load_method, open_run, open_suite, rescore, score
from weatherbench.runs.preprocessor_size import format_preprocessor_size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings
from weatherbench.utils.serialization import write_json


def evaluate_blocks(suite, out, preprocessor=None, **options):
    return evaluate(suite, load_method(preprocessor=preprocessor, detector=BLOCKS), out=out, **options)


def make_car_results(category, first_image_id=0):
    boxes = [make_scene(index)[1][0][1] for index in range(4)]
    return [
        {
            "image_id": first_image_id + index,
            "category_id": category,
            "bbox": [x, y, right - x, bottom - y],
            "score": 0.5,
        }
        for index, (x, y, right, bottom) in enumerate(boxes)
    ]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_results_file_is_scored_against_each_source_format(cli, tmp_path, kind):
    write_text("results.json", json.dumps(make_car_results(10, 100) if kind == "coco" else make_car_results(1)))
    stdout = cli(
        "score", "--source", WRITERS[kind](tmp_path / "data"), "--predictions", "results.json", "--json"
    ).stdout
    result = json.loads(stdout)["conditions"]["all"]
    assert result["ap50"] == {"Car": 1, "Pedestrian": 0, "Cyclist": 0}
    assert result["map50_ci"][0] < 1 / 3 < result["map50_ci"][1]


@pytest.mark.parametrize("spelling", ["{:06d}".format, float])
def test_image_ids_may_be_strings_or_floats(kitti, spelling):
    write_text(
        "results.json", json.dumps([row | {"image_id": spelling(row["image_id"])} for row in make_car_results(1.0)])
    )
    assert score(kitti, "results.json").conditions["all"].ap50["Car"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": float("nan")}, "line 3: .*NaN"),
        ({"score": "nan"}, "line 3 .*NaN"),
        ({"image_id": 77}, r"line 3 \(detection 3\): image_id 77"),
        ({"category_id": 0}, r"line 3 .* category_id 0 is not among the classes \(1 Car, 2 Pedestrian"),
        ({"bbox": [1, 2, -3, 4]}, "line 3 .* negative"),
        ({"bbox": [1, 2, 3]}, r"length 4.*\$\[2\]\.bbox"),
        ({"score": None}, r"\$\[2\]\.score"),
    ],
)
def test_errors_locate_the_invalid_prediction(kitti, change, message):
    rows = make_car_results(1)
    rows[2] |= change
    write_text("results.json", "[" + ",\n".join(map(json.dumps, rows)) + "]")
    with pytest.raises(UserError, match=rf"results\.json.*{message}"):
        score(kitti, "results.json")


def test_predictions_of_a_suite_make_an_ordinary_run(cli, kitti):
    evaluated_run = evaluate_blocks(open_suite(generate("kitti-adverse", kitti, "suite")), "evaluated")
    cli(
        "score", "--suite", "suite", "--predictions", "evaluated/predictions", "--name", "external", "--out", "external"
    )
    assert open_run("external").record.mpc == evaluated_run.record.mpc
    assert {difference.difference for difference in compare("evaluated", "external").conditions.values()} == {0}
    Path("evaluated/predictions/fog-low.json").unlink()
    assert (
        "lacks fog-low.json"
        in cli("score", "--suite", "suite", "--predictions", "evaluated/predictions", fails=True).stderr
    )


@pytest.mark.parametrize("protocol", ["coco", "voc", "voc07", "ia-yolo", "kitti"])
def test_a_run_is_scored_again_without_its_source(cli, kitti, protocol):
    suite = open_suite("kitti-adverse", kitti)
    direct_record, original_record = (
        evaluate_blocks(suite, "direct", protocol=protocol).record,
        evaluate_blocks(suite, "run").record,
    )
    shutil.rmtree(kitti)
    rescored_record = rescore("run", protocol)
    assert (rescored_record.conditions, rescored_record.mpc_ci, rescored_record.protocol) == (
        direct_record.conditions,
        direct_record.mpc_ci,
        direct_record.protocol,
    )
    assert f"protocol {protocol}" in cli("score", "run", "--protocol", protocol).stdout
    assert open_run("run").record == original_record


def test_compare_reports_significance_by_condition(cli, tmp_path):
    suite = open_suite("adverse", write_kitti(tmp_path / "data", test=12), conditions=["clear", "fog-medium"])
    (
        evaluate_blocks(suite, "a"),
        evaluate_blocks(suite, "b", lambda image: (image - image.min()) / max(image.max() - image.min(), 1)),
    )
    rows = {line.split()[0]: line for line in cli("compare", "a", "b").stdout.splitlines() if line}
    assert "cannot tell them apart" in rows["clear"] and "B is better" in rows["fog-medium"]
    forward, backward = (compare(*pair).conditions["fog-medium"] for pair in ("ab", "ba"))
    assert forward.interval == pytest.approx([-end for end in backward.interval[::-1]])


@pytest.mark.parametrize(
    ("suite", "options", "message"),
    [
        ({"seed": 1}, {}, "seed"),
        ({"limit": 2}, {}, "4 images in one and 2"),
        ({}, {"protocol": "voc"}, "protocols differ"),
    ],
)
def test_incomparable_runs_are_rejected(kitti, suite, options, message):
    (
        evaluate_blocks(open_suite("adverse", kitti), "a"),
        evaluate_blocks(open_suite("adverse", kitti, **suite), "b", **options),
    )
    with pytest.raises(UserError, match=message):
        compare("a", "b")


@pytest.mark.parametrize("wrapped", [False, True])
def test_file_names_take_precedence_over_image_ids(kitti, wrapped):
    rows = [
        row | {"image_id": 3 - index, "file_name": f"{index:06d}.png"} for index, row in enumerate(make_car_results(1))
    ]
    images = [{"id": row["image_id"], "file_name": row["file_name"]} for row in rows]
    write_text("results.json", json.dumps({"images": images, "annotations": rows} if wrapped else rows))
    assert score(kitti, "results.json").conditions["all"].map50_95 == pytest.approx(1 / 3)


def test_predictions_of_a_detector_that_lacks_a_class(cli, kitti):
    write_text("results/clear.json", json.dumps(make_car_results(1)))
    command = "score", "--suite", "clear", "--source", kitti, "--predictions", "results", "--json"
    assert "add --without Cyclist" in cli(*command).stderr
    record = json.loads(cli(*command, "--without", "Cyclist").stdout)
    assert (record["conditions"]["clear"]["map50"], record["classes_left_out"]) == (0.5, {"Cyclist": "Pedestrian"})


@pytest.mark.parametrize(("scoring_version", "expected_size"), [(1, "448 px"), (2, None)])
def test_rescoring_preserves_the_legacy_preprocessor_size(cli, kitti, scoring_version, expected_size):
    record = score(kitti, write_text("results.json", json.dumps(make_car_results(1))), out="run")
    preprocessor = ComponentInfo(name="restorer", config={"imgsz": 448})
    method = replace(record.method, preprocessor=preprocessor, inference=InferenceSettings(imgsz=640))
    write_json(Path("run/record.json"), replace(record, method=method, scoring_version=scoring_version))
    stdout = cli("score", "run", "--out", "rescored").stdout
    assert ("restorer works at 448 pixels" in stdout) == (expected_size is not None)
    assert format_preprocessor_size(open_run("rescored").record) == expected_size
    assert format_preprocessor_size(rescore("rescored", "voc")) == expected_size
    assert "preprocessor_long_edge" not in Path("run/record.json").read_text()
