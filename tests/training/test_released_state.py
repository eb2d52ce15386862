"""Training directories of version 0.1.0 remain resumable: their run key and stored names are pinned."""

import json
from pathlib import Path

import msgspec
import pytest
from safetensors import safe_open

import weatherbench
from tests.support import write_text
from tests.training.helpers import interrupt_at_step
from weatherbench.datasets.streets.source import SCENE_SEEDS
from weatherbench.training.history import TrainingHistory

RELEASED_RUN_KEY = "ef99aeb0a2a9efaa8b8786f42a30895d60d55d1cd2669ad76bce57b0f4b8f66c"


def test_run_key_and_state_names_match_version_0_1_0(tmp_path, monkeypatch):
    options = {"steps": 6, "batch_size": 2, "val_count": 3, "limit": 24, "precision": "float32", "device": "cpu"}
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    upgrade_config = changelog.split("### ERUP at CPU size")[1].split("```")[1].removeprefix("yaml")
    config = write_text("released.yaml", upgrade_config)
    monkeypatch.setitem(SCENE_SEEDS, "train", SCENE_SEEDS["train"][:30])  # the other scenes take long to render
    interrupt_at_step(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        weatherbench.train(config, "streets-adverse", out=tmp_path / "run", **options)
    assert json.loads((tmp_path / "run/training.json").read_text())["key"] == RELEASED_RUN_KEY
    with safe_open(tmp_path / "run/state.safetensors", "pt") as file:
        tensor_names = file.keys()
    assert {name.split(".")[0] for name in tensor_names} == {"model", "averaged", "optimiser"}


def test_history_of_version_0_1_0_is_decoded():
    stored = '{"step": 1, "seconds": 2, "losses": {"box": [3]}, "checks": {"1": 4}, "checked_share": 0.5, "picked": 1}'
    assert msgspec.json.decode(stored, type=TrainingHistory) == TrainingHistory(1, 2, {"box": [3]}, {1: 4}, 0.5, 1)
