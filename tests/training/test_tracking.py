"""`--tracker`, against the files that TensorBoard and Weights & Biases write."""

import csv
import json
import sys
from importlib.util import find_spec

import pytest

from tests.training.helpers import interrupt_at_step
from weatherbench.errors import UserError


def read_loss_table(path):
    return list(csv.DictReader(path.with_name("losses.csv").read_text().splitlines()))


def test_tensorboard_has_each_step_once_after_resuming(train, monkeypatch):
    event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {"steps": 24, "val_count": 2, "imgsz": 32, "frozen": "none", "tracker": "tensorboard", "out": "run"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch, 22)  # steps 13 to 20 are logged, and are not in the saved state
        train("zero-dce", **options)
    path = train("zero-dce", **options)
    events, rows = event_accumulator.EventAccumulator("run/tensorboard").Reload(), read_loss_table(path)
    for tag, column in [("train/loss", "loss"), ("validation/loss", "held_out_loss")]:
        expected = [(int(row["step"]), pytest.approx(float(row[column]), rel=1e-5)) for row in rows if row[column]]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected


def test_no_tracker_by_default(train):
    path = train("zero-dce", frozen="none", imgsz=32)
    assert not any(child.is_dir() for child in path.parent.iterdir())


def test_missing_tracker_fails_before_training(train, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r"pip install .*\[wandb\]"):
        train("yolov3", tracker="wandb", out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not find_spec("wandb"), reason="needs the wandb extra")
def test_wandb_offline_run_has_the_losses_and_no_local_paths_in_its_config(cli, recipe, source, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    arguments = ["--suite", recipe, "--source", source, "--steps=3", "--imgsz=32", "--detector=none", "--device=cpu"]
    try:
        cli("train", "zero-dce", *arguments, "--batch-size=2", "--tracker=wandb", "--out=run")
    finally:
        wandb.teardown()
    (log_path,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    records = [Record.FromString(data) for data in read_leveldb_log(log_path.read_bytes())]
    history = [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    expected = [float(row["loss"]) for row in read_loss_table(tmp_path / "run/weights.safetensors")]
    assert [row["train/loss"] for row in history] == pytest.approx(expected, rel=1e-5)
    assert "validation/loss" in history[-1]
    config = {item.key: item.value_json for record in records for item in record.config.update}
    assert config["preprocessor.width"] == "8"
    assert str(tmp_path) not in str(config)


def read_leveldb_log(content):
    """Yield the records of W&B's transaction log: a 7-byte file header, then fragments in blocks of 32 KiB."""
    offset, data = 7, b""
    while offset + 7 <= len(content):
        if -offset % 32768 < 7:
            offset += -offset % 32768
        length, kind = int.from_bytes(content[offset + 4 : offset + 6], "little"), content[offset + 6]
        data += content[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if kind in (1, 4):  # a whole record, or its last fragment
            yield data
            data = b""
