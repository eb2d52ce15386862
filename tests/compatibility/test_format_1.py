"""Files in format version 1 must open with the same values and fingerprints in every later release.

Commit 1330837 wrote everything in `format-1`, from synthetic images. Each stored field differs from its default in at
least one file, so a renamed or dropped field fails a test. Never regenerate these files.
"""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import msgspec
import pytest
import torch
import yaml
from safetensors import safe_open

import weatherbench
from weatherbench.analysis.sweeps.result import SCHEMA_VERSION, Sweep
from weatherbench.leaderboards.board import open_boards
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.runs.gallery import read_gallery
from weatherbench.structures.method_info import InferenceSettings
from weatherbench.suites.manifest import read_manifest
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.utils.serialization import read_versioned_json

FROZEN_DIRECTORY = Path(__file__).parent / "format-1"
RUN_NAMES = ["run", "run-train-split", "sweep/tests.support-blocks"]


def read_stored_json(name):
    content = (FROZEN_DIRECTORY / name).read_bytes()
    return json.loads(gzip.decompress(content) if name.endswith(".gz") else content)


def flatten_values(value, path=""):
    """Return each scalar of a JSON value by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, child in children for key, leaf in flatten_values(child, f"{path}/{name}").items()}


def assert_values_preserved(loaded, stored):
    """Assert that `loaded` encodes to every value of the JSON `stored`. It may have additional fields."""
    actual, expected = flatten_values(json.loads(msgspec.json.encode(loaded))), flatten_values(stored)
    assert expected
    assert {path: actual.get(path, "missing") for path in expected} == expected


def select_scores(record):
    """Return the scores of a record's JSON that can be recomputed from its predictions, without intervals."""
    keys = ("map50", "ap50", "objects", "groups", "map75", "map50_95", "levels", "classes_averaged")
    conditions = {name: {key: result[key] for key in keys} for name, result in record["conditions"].items()}
    return flatten_values({"conditions": conditions, "mpc": record["mpc"]})


def test_manifest_keeps_every_value():
    assert_values_preserved(read_manifest(FROZEN_DIRECTORY / "suite"), read_stored_json("suite/manifest.json"))
    assert weatherbench.verify(FROZEN_DIRECTORY / "suite") == {}


@pytest.mark.parametrize("split", ["test", "train"])
def test_suite_keeps_its_fingerprints_and_pixels(split):
    suite = weatherbench.open_suite(FROZEN_DIRECTORY / "suite", split=split)
    assert {
        "fingerprint": suite.plan.compute_fingerprint(),
        "conditions": suite.plan.compute_condition_fingerprints(),
        "pixels_sha256": hashlib.sha256(b"".join(sample.image.tobytes() for sample in suite)).hexdigest(),
    } == read_stored_json("expected.json")["suite"][split]


@pytest.mark.parametrize("name", RUN_NAMES)
def test_run_keeps_every_value(name):
    run = weatherbench.open_run(FROZEN_DIRECTORY / name)
    assert_values_preserved(run.record, read_stored_json(f"{name}/record.json"))
    assert_values_preserved(run.labels, read_stored_json(f"{name}/truth.json.gz"))
    assert_values_preserved(run.quality, read_stored_json(f"{name}/quality.json.gz"))


@pytest.mark.parametrize("name", RUN_NAMES)
def test_rescored_run_has_its_stored_scores(name):
    rescored = json.loads(msgspec.json.encode(weatherbench.rescore(FROZEN_DIRECTORY / name)))
    assert select_scores(rescored) == pytest.approx(select_scores(read_stored_json(f"{name}/record.json")), abs=1e-12)


def test_gallery_keeps_every_value_and_renders():
    run = weatherbench.open_run(FROZEN_DIRECTORY / "run")
    stored = sorted(read_stored_json("run/gallery/index.json"), key=lambda failure: -failure["errors"])
    assert_values_preserved(read_gallery(run), stored)
    assert "data:image/jpeg" in weatherbench.report([run], "html")


def test_checkpoint_keeps_its_metadata():
    for name, kind in (("tiny", "preprocessor"), ("tiny-detector", "detector")):
        path = FROZEN_DIRECTORY / f"checkpoints/{name}.safetensors"
        with safe_open(path, "pt") as file:
            stored = json.loads(file.metadata()["weatherbench"])["content"]
        assert_values_preserved(read_checkpoint(path).components[kind].metadata, stored[kind])


@torch.no_grad()
def test_checkpoint_keeps_its_hashes_and_outputs():
    checkpoint = read_checkpoint(FROZEN_DIRECTORY / "checkpoints/tiny.safetensors")
    expected = read_stored_json("expected.json")["checkpoint"]
    assert {role: hash_weights(component.module) for role, component in checkpoint.components.items()} == expected[
        "sha256"
    ]
    preprocessed = checkpoint.preprocessor.module(torch.linspace(0, 1, 3 * 64 * 96).view(1, 3, 64, 96))
    (detections,) = checkpoint.detector.module.detect(preprocessed, InferenceSettings())
    assert preprocessed.mean().item() == pytest.approx(expected["preprocessor_mean"], rel=1e-5)
    assert detections.scores[0] == pytest.approx(expected["best_score"], rel=1e-4)


def test_board_rows_keep_every_value():
    boards = open_boards(FROZEN_DIRECTORY / "boards")
    assert [board.name for board in boards] == ["coco", "ia-yolo", "kitti"]
    for board in boards:
        assert board.load() == []
        (row,) = board.rows
        directory = f"boards/{board.name}"
        assert_values_preserved(board.config, yaml.safe_load((FROZEN_DIRECTORY / directory / "board.yaml").read_text()))
        assert_values_preserved(row.record, read_stored_json(f"{directory}/rows/row/record.json"))
        assert_values_preserved(row.tables, read_stored_json(f"{directory}/rows/row/matches.json.gz")["conditions"])


def test_stored_boards_verify_and_rebuild():
    boards = shutil.copytree(FROZEN_DIRECTORY / "boards", "boards")
    assert weatherbench.verify_leaderboards(boards) == []
    assert weatherbench.build_leaderboards(boards, "site").exists()
    assert weatherbench.verify_leaderboards(boards) == []


def test_sweep_keeps_every_value():
    sweep = read_versioned_json(FROZEN_DIRECTORY / "sweep/sweep.json", Sweep, SCHEMA_VERSION)
    assert_values_preserved(sweep, read_stored_json("sweep/sweep.json"))
