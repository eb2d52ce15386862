import gzip
import json
import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import weatherbench
from tests import support
from tests.reports import synthetic_runs
from weatherbench import UserError, add_to_leaderboard, build_leaderboards, verify_leaderboards, verify_row
from weatherbench.leaderboards.quoted_results import build_quoted_sections
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.runs.store import Run

BOARD_DIRECTORY = Path("leaderboards/foggy")


def read_board_files():
    return {path: path.read_bytes() for path in Path("leaderboards").rglob("*") if path.is_file()}


def read_ranking():
    lines = (BOARD_DIRECTORY / "README.md").read_text().split("| rank |")[1].split("\n\n")[0].splitlines()[2:]
    return [line.strip("| ").split(" | ") for line in lines]


def forge_row(directory, mutate):
    """Apply `mutate` to the record of the row in `directory`, and update the row's checksum."""
    synthetic_runs.edit_json(directory / "record.json", mutate)
    row = LeaderboardRow.read(directory)
    shutil.rmtree(directory)
    row.write()


def test_added_runs_verify_and_are_ranked(cli, runs, data_directory):
    assert len(cli("leaderboard", "add", data_directory / "runs").stdout.splitlines()) == 4
    cli("leaderboard", "verify")
    assert Path(cli("leaderboard", "build").stdout.strip()).is_file()
    assert {path.name for path in read_board_files()} == {
        ".lock",
        "README.md",
        "board.yaml",
        "record.json",
        "matches.json.gz",
    }
    rows = read_ranking()
    assert [row[0] for row in rows] == ["1", "2", "3", "4"]
    assert rows[0][1:3] == ["=1+1", f"{100 * runs[1].record.mpc:.1f}"]
    page = (BOARD_DIRECTORY / "README.md").read_text("utf-8")
    assert "| =1+1 | detector | 1 | training data unknown |" in page and "unknown for these ranks: 1–4" in page
    assert [row[3] for row in rows] == ["-", "3", "2", "-"]
    assert not weatherbench.compare(runs[2], runs[3]).mpc.significant


def test_equal_scores_share_a_rank_and_add_is_idempotent(runs):
    first = add_to_leaderboard(runs[1:3])
    add_to_leaderboard(runs[1], name="=1+1 ")
    assert [(row[0], row[3]) for row in read_ranking()] == [("1", "1"), ("1", "1"), ("3", "-")]
    before = read_board_files()
    assert add_to_leaderboard(runs[1:3]) == first
    assert read_board_files() == before


def test_row_stores_no_boxes(evaluated_runs):
    (row,) = add_to_leaderboard(evaluated_runs[1])
    assert sorted(path.name for path in row.iterdir()) == ["matches.json.gz", "record.json"]
    table = json.loads(gzip.decompress((row / "matches.json.gz").read_bytes()))["conditions"]["clear"]
    assert set(table) == {
        "classes",
        "variants",
        "groups",
        "objects",
        "detections",
        "steps",
        "outcomes",
        "kinds",
        "quality",
    }


def test_verify_accepts_an_empty_directory_and_rejects_a_missing_one(cli):
    assert "no directory" in cli("leaderboard", "verify", fails=True).stderr
    Path("leaderboards").mkdir()
    cli("leaderboard", "verify")
    cli("leaderboard", "build")
    assert "No boards yet" in Path("site/index.html").read_text()
    assert "no directory mistyped" in cli("leaderboard", "verify", "--boards", "mistyped", fails=True).stderr


@pytest.mark.parametrize(
    ("suite", "options", "reason"),
    [
        ({"limit": 5}, {}, r"partial \(5 of 24 images\)"),
        ({"conditions": ["clear"]}, {}, r"partial \(1 of 3 conditions\)"),
        ({"seed": 1}, {}, "its seed is 1, and the board's is 0"),
        ({"image_format": "jpg"}, {}, "its image format is jpg"),
        ({}, {"protocol": "voc"}, "its protocol is voc"),
        ({}, {"iou": 0.3}, "mAP30 follows other rules"),
    ],
)
def test_add_reports_the_mismatch_and_is_atomic(runs, open_foggy_suite, suite, options, reason):
    add_to_leaderboard(runs[0])
    before = read_board_files()
    with pytest.raises(UserError, match=reason):
        add_to_leaderboard(
            [runs[1], synthetic_runs.score_synthetic_run(open_foggy_suite(**suite), "other", 0.9, "other", **options)]
        )
    assert read_board_files() == before


def test_different_ground_truth_requires_a_separate_board(runs, data_directory):
    add_to_leaderboard(runs[0])
    shutil.copytree(data_directory / "source", "source")
    synthetic_runs.edit_json(Path("source/annotations.json"), lambda content: content["annotations"].pop())
    relabeled_run = synthetic_runs.score_synthetic_run(
        weatherbench.open_suite(data_directory / "foggy.yaml", "source"), "other", 0.9, "other"
    )
    with pytest.raises(UserError, match=r"labels.*--board NAME"):
        add_to_leaderboard(relabeled_run)
    config_text = (BOARD_DIRECTORY / "board.yaml").read_text()
    (BOARD_DIRECTORY / "board.yaml").write_text(re.sub("fingerprint.*", "", config_text))
    with pytest.raises(UserError, match="unlike the row script"):
        add_to_leaderboard(relabeled_run)
    (BOARD_DIRECTORY / "board.yaml").write_text(config_text)
    add_to_leaderboard(relabeled_run, "relabelled")
    assert add_to_leaderboard(relabeled_run, name="again")[0] == Path("leaderboards/relabelled/rows/again")


def test_ineligible_runs_are_rejected(runs, evaluated_runs):
    edited = replace(runs[0].record, mpc=0.9)
    for run, reason in [
        (Run(runs[0].folder, replace(runs[0].record, test_images_trained_on=2)), "trained on 2 of the test images"),
        (Run(runs[0].folder, edited), "does not agree with its predictions: mpc is 0.9"),
        (evaluated_runs[2], "no detector"),
    ]:
        with pytest.raises(UserError, match=reason):
            add_to_leaderboard(run)
    with pytest.raises(UserError, match="cannot name a board"):
        add_to_leaderboard(runs[0], "../elsewhere")
    assert not Path("leaderboards").exists()


def test_duplicate_row_name_is_rejected(runs):
    add_to_leaderboard(runs[0])
    with pytest.raises(UserError, match="already"):
        add_to_leaderboard(runs[1], name="<script>")


def test_kitti_board_rejects_a_subset_of_the_images(kitti):
    shutil.copytree(synthetic_runs.REPOSITORY_ROOT / "leaderboards/kitti-adverse", "leaderboards/kitti-adverse")
    run = weatherbench.evaluate(
        weatherbench.open_suite("kitti-adverse", kitti), weatherbench.load_method(detector=support.BLOCKS)
    )
    with pytest.raises(UserError, match="it has 4 images in clear, and the board has 782"):
        add_to_leaderboard(run)


def iterate_score_paths(content, path=()):
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            if key not in ("canary", "severity"):
                yield from iterate_score_paths(value, (*path, key))
    elif isinstance(content, int | float):
        yield path


def test_verify_detects_each_edited_score_despite_a_valid_checksum(evaluated_runs):
    (row,) = add_to_leaderboard(evaluated_runs[1])
    original = json.loads((row / "record.json").read_text())
    scores = {key: original[key] for key in ("mpc", "mpc_ci", "rpc")}
    paths = list(iterate_score_paths(scores | {"conditions": {"fog-low": original["conditions"]["fog-low"]}}))
    assert {"map50", "map50_95", "mse", "psnr", "ssim", "Car", "groups", "images"} <= {path[-1] for path in paths}
    for *parents, last in paths:

        def perturb_score(content, parents=parents, last=last):
            content.update(json.loads(json.dumps(original)))
            for key in parents:
                content = content[key]
            content[last] += 1 if isinstance(content[last], int) else 1e-6

        forge_row(row, perturb_score)
        (error,) = verify_leaderboards()
        assert str(parents[-1] if isinstance(last, int) else last) + " is " in error


@pytest.mark.parametrize(
    "mutate",
    [
        lambda record: record["method"].update(name="better"),
        lambda record: record["method"]["detector"].update(trained_on="nothing"),
        lambda record: record.update(test_images_trained_on=0),
        lambda record: record.update(latency={"detector_ms": 1}),
    ],
)
def test_edited_metadata_invalidates_the_checksum(cli, runs, mutate):
    (row,) = add_to_leaderboard(runs[0])
    synthetic_runs.edit_json(row / "record.json", lambda record: None)
    assert verify_leaderboards() == []  # the layout of the file is free
    synthetic_runs.edit_json(row / "record.json", mutate)
    assert "was edited" in cli("leaderboard", "verify", fails=True).stdout
    assert "does not verify" in cli("leaderboard", "build", fails=True).stderr
    assert not Path("site").exists()


def test_partial_run_without_its_flag_is_rejected(runs, open_foggy_suite):
    add_to_leaderboard(runs[0])
    row = LeaderboardRow.from_run(synthetic_runs.score_synthetic_run(open_foggy_suite(limit=5), "short", 1, "short"))
    row.directory, row.record = (
        BOARD_DIRECTORY / "rows/short",
        replace(row.record, partial=(), suite=runs[0].record.suite),
    )
    row.write()
    assert verify_leaderboards() == [f"{row.directory}: it has 5 images in clear, and the board has 24."]


def test_verify_reports_corrupt_and_missing_files(runs):
    first, second = add_to_leaderboard(runs[:2])
    (first / "matches.json.gz").write_bytes((first / "matches.json.gz").read_bytes()[:200])
    (second / "matches.json.gz").unlink()
    assert len(verify_leaderboards()) == 2
    (BOARD_DIRECTORY / "board.yaml").unlink()
    with pytest.raises(UserError, match=r"board\.yaml"):
        verify_leaderboards()


def test_edited_page_fails_verification_and_is_not_overwritten(runs):
    add_to_leaderboard(runs[1])
    page, score = BOARD_DIRECTORY / "README.md", f"{100 * runs[1].record.mpc:.1f}"
    page.write_text(page.read_text().replace(score, "99.9"))
    assert "is not what the rows give" in verify_leaderboards()[0]
    with pytest.raises(UserError, match="was edited"):
        build_leaderboards()
    page.unlink()
    build_leaderboards()
    assert verify_leaderboards() == []
    page.write_text("My notes")
    with pytest.raises(UserError, match="is there already"):
        build_leaderboards()
    assert page.read_text() == "My notes"


def test_description_and_budgets_are_published(runs):
    add_to_leaderboard(runs[0])
    config_text = (
        (BOARD_DIRECTORY / "board.yaml").read_text().replace("budgets: {}", "budgets: {trained rows: 15 minutes}")
    )
    (BOARD_DIRECTORY / "board.yaml").write_text(config_text.replace("description: ''", "description: In <fog>"))
    build_leaderboards()
    for page in (BOARD_DIRECTORY / "README.md", Path("site/board-foggy.html")):
        assert "15 minutes" in page.read_text() and "In &lt;fog&gt;" in page.read_text()


def test_forged_match_table_is_detected_only_against_the_ground_truth(cli, runs, data_directory, kitti):
    (directory,) = add_to_leaderboard(runs[0])
    suite_options = "--suite", data_directory / "foggy.yaml", "--source", data_directory / "source"
    cli("leaderboard", "verify", directory, "--predictions", runs[0].folder, *suite_options)

    forged = LeaderboardRow.from_run(runs[1])
    shutil.rmtree(directory)
    forged.directory, forged.record = directory, replace(forged.record, method=runs[0].record.method)
    forged.write()
    build_leaderboards()
    assert verify_leaderboards() == []
    result = cli("leaderboard", "verify", directory, "--predictions", runs[0].folder, *suite_options, fails=True)
    assert result.stdout.count("are not those that the predictions and the labels give") == 3
    with pytest.raises(UserError, match="not measured on this data"):
        verify_row(directory, runs[0].folder, kitti, suite=data_directory / "foggy.yaml")


def test_unverifiable_image_quality_is_omitted(evaluated_runs):
    shutil.copytree(evaluated_runs[1].folder, "run")
    Path("run/quality.json.gz").unlink()
    (row,) = add_to_leaderboard("run")
    assert weatherbench.open_run(row).record.conditions["clear"].mse is None
    assert verify_leaderboards() == []


def test_documented_plugin_model_produces_a_verified_row(cli, kitti):
    page = (synthetic_runs.REPOSITORY_ROOT / "docs/your-model.md").read_text()
    blocks = dict(re.findall(r"```python\n# (restore|detect)\.py\n(.*?)```", page, re.DOTALL))
    assert sorted(blocks) == ["detect", "restore"]
    for name, code in blocks.items():
        assert len(code.splitlines()) + 1 < 15
        Path(f"{name}.py").write_text(code)
    specs = [re.search(rf"{name}\.py:\w+", page)[0] for name in ("restore", "detect")]
    component_options = "--preprocessor", specs[0], "--detector", specs[1]
    cli("eval", "--suite", "kitti-adverse", "--source", kitti, *component_options, "--name", "mine", "--out", "run")
    row = cli("leaderboard", "add", "run", "--board", "mine").stdout.strip()
    cli("leaderboard", "verify")
    cli("leaderboard", "verify", row, "--predictions", "run", "--source", kitti)
    assert "| 1 | mine |" in Path("leaderboards/mine/README.md").read_text()


def test_quoted_erup_rows_match_the_paper(real_data_directory):
    paper = re.sub(r"\s+", " ", (real_data_directory / "papers/erup-yolo.txt").read_text())
    rows = [row for table in build_quoted_sections()[0].tables for row in table.rows]
    assert len(rows) == 20
    for name, *cells in rows:
        pattern = re.escape(name.text).replace(r"\-", " ?-") + r"\S* " + re.escape(" ".join(c.text for c in cells))
        assert re.search(pattern, paper), name.text
