import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import weatherbench
from tools.build_demo_weights import make_weights
from weatherbench.cli import main
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.methods.weights import register_latest_weights
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.utils.formatting import format_percent
from weatherbench.workflows.demo import DEMO_METHODS, DEMO_WEIGHTS_DIRECTORY, DISCLAIMER

DOCS_PATH = Path(__file__).parents[2] / "docs" / "demo.md"
EXTRAS = ("ultralytics", "transformers", "onnxruntime", "albumentations", "imgaug", "ray", "pycocotools", "skimage")
# An installation without extras, on a machine without a network.
OFFLINE_SCRIPT = f"""
import socket, sys
sys.modules.update(dict.fromkeys({EXTRAS}))
socket.socket.connect = None
from weatherbench.cli import main
main()
"""


@pytest.fixture(scope="module")
def demo_result(tmp_path_factory):
    """The stdout of a full demo, and its records by method."""
    directory = tmp_path_factory.mktemp("demo")
    process = subprocess.run(
        [sys.executable, "-c", OFFLINE_SCRIPT, "demo"], cwd=directory, capture_output=True, encoding="utf-8"
    )
    assert process.returncode == 0, process.stderr
    assert DISCLAIMER in (directory / "runs/demo/report.html").read_text("utf-8")
    return process.stdout, {name: weatherbench.open_run(directory / "runs/demo" / name).record for name in DEMO_METHODS}


def parse_scores(text):
    """Return each method's numbers in `text`, a terminal or Markdown table."""
    lines = {name: re.search(rf"^[| `]*{name}\b.*", text, re.MULTILINE)[0] for name in DEMO_METHODS}
    return {name: re.findall(r"\d+\.\d", line) for name, line in lines.items()}


def test_weather_lowers_map_and_each_preprocessor_recovers_a_fraction(demo_result):
    _, records = demo_result
    baseline = records["yolov3"]
    map_drop = baseline.conditions["clear"].map50 - baseline.mpc
    assert map_drop > 0.2
    for name, record in records.items():
        assert record.conditions["clear"].map50 > 0.6
        assert (record.partial, record.test_images_trained_on) == ((), 0)
        assert record.method.detector.sha256 == baseline.method.detector.sha256
        assert name == "yolov3" or record.mpc - baseline.mpc > map_drop / 5


def test_demo_prints_its_scores_and_the_disclaimer(demo_result):
    stdout, records = demo_result
    assert DISCLAIMER in stdout
    for name, row in parse_scores(stdout).items():
        assert row[:10] == [format_percent(result.map50) for result in records[name].conditions.values()]


def test_suggested_commands_parse(demo_result):
    commands = re.findall(r"^  weatherbench (.*)", demo_result[0], re.MULTILINE)
    assert commands
    for name, *arguments in map(shlex.split, commands):
        main.get_command(None, name).make_context(name, arguments)


def test_documented_scores_match_the_demo(demo_result):
    measured, documented = (
        parse_scores(demo_result[0]),
        parse_scores(DOCS_PATH.read_text("utf-8").partition("## Scores")[2]),
    )
    for name in DEMO_METHODS:
        assert list(map(float, documented[name])) == pytest.approx(list(map(float, measured[name])), abs=0.5)


def test_second_run_archives_the_first_and_ignores_user_weights(small_street_splits, tmp_path):
    first = weatherbench.demo("out")
    (tmp_path / "user.safetensors").write_text("not what the demo scores")
    register_latest_weights("erup", "streets-adverse", tmp_path / "user.safetensors")
    second = weatherbench.demo("out")
    assert [run.record.conditions for run in second] == [run.record.conditions for run in first]
    assert len(list(tmp_path.glob("out/*/earlier/*/record.json"))) == len(DEMO_METHODS)


@pytest.mark.parametrize("file", ["out", "out/report.html", "out/yolov3/unfinished.log"])
def test_demo_rejects_a_directory_with_user_files(cli, tmp_path, file):
    (user_file := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    user_file.write_text("mine")
    assert "Choose a new or empty directory" in cli("demo", "--out", "out", fails=True).stderr
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_eval_defaults_to_the_streets_and_the_packaged_weights(small_street_splits, cli):
    result = cli("eval", "--method", "erup")
    assert "erup on streets-adverse" in result.stdout
    assert "built-in synthetic streets" in result.stderr
    assert "the packaged ones" in result.stderr


def test_packaged_weights_are_under_8_mb():
    assert sum(path.stat().st_size for path in DEMO_WEIGHTS_DIRECTORY.iterdir()) < 8_000_000


def test_weights_builder_produces_each_method_with_one_detector(small_street_splits, tmp_path):
    weight_paths = make_weights(tmp_path / "weights", steps=1, batch_size=2, precision="float32", fit_anchors=False)
    assert [path.name for path in weight_paths] == [f"{name}.safetensors" for name in DEMO_METHODS]
    assert len({hash_weights(read_checkpoint(path).detector.module) for path in weight_paths}) == 1
