"""The distance from the identity, and the checks for a run that cannot learn."""

import csv

import numpy as np
import pytest
import torch
from torch import nn

from tests.training.helpers import build_trainer
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.training import engine, health
from weatherbench.training.engine import Trainer
from weatherbench.training.history import TrainingHistory


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.tensor(10 / 255))

    def forward(self, images):
        return images + self.offset


@pytest.mark.parametrize("objective", ["restoration", "detection"])
def test_identity_distance_is_the_mean_change_inside_the_images(train, objective):
    options = {"frozen": "none"} if objective == "restoration" else {}
    path = train(Offset, objective=objective, imgsz=50, lr=1e-9, **options)
    rows = list(csv.DictReader(path.with_name("losses.csv").read_text().splitlines()))
    assert float(rows[-1]["identity_distance"]) == pytest.approx(10, rel=1e-4)


@pytest.mark.parametrize(
    ("detector_key", "stop_on_stall", "expected_steps"),
    [("frozen", None, 10), ("frozen", False, 15), ("init", None, 15)],
)
def test_dead_encoder_stops_a_run_unless_its_detector_learns(
    train, detector, monkeypatch, caplog, detector_key, stop_on_stall, expected_steps
):
    train_step = Trainer.train_step

    def train_with_dead_encoder(self, batch, step, progress):
        if step == 6:
            self.objective.preprocessor.encoder.norms[-1].bias.data.fill_(-100)
        return train_step(self, batch, step, progress)

    monkeypatch.setattr(Trainer, "train_step", train_with_dead_encoder)
    monkeypatch.setattr(engine, "READBACK_INTERVAL_STEPS", 5)
    monkeypatch.setattr(health, "MAX_DEAD_STEPS", 4)
    summary = read_summary(
        train("erup", steps=15, imgsz=64, stop_on_stall=stop_on_stall, **{detector_key: str(detector)})
    )
    assert summary["steps_taken"] == summary["picked_step"] == expected_steps
    assert "at step 10: the preprocessor's encoder is dead" in summary["stall"]
    assert caplog.text.count(summary["stall"]) == 1


def read_summary(path):
    return read_checkpoint(path).preprocessor.metadata.training


def test_collapse_does_not_stop_a_fine_tune(train, monkeypatch):
    options = {"frozen": "none", "steps": 4, "val_count": 2, "preprocessor": {"settings": {"size": [32, 32]}}}
    monkeypatch.setattr(health, "_find_collapse", lambda *arguments: "the loss rose")
    path = train("wunet", **options)
    assert read_summary(path)["steps_taken"] == 2
    assert read_summary(train("wunet", init=str(path), **options))["steps_taken"] == 4


@pytest.mark.parametrize("method", ["erup", "ia-yolo", "wunet-fast"])
def test_healthy_step_is_not_dead(suite, detector, method):
    trainer = build_trainer(method, suite, frozen=str(detector), imgsz=64)
    results = [trainer.train_step(trainer.load_batch(step), step, 0.5) for step in range(2)]
    assert results[-1].live_fraction > 0.9


def test_exact_solution_is_not_dead(train):
    network = nn.Conv2d(3, 3, 1, groups=3).apply(initialize_identity)
    assert "stall" not in read_summary(train(network, frozen="none", weather="none", imgsz=32, steps=60))


def initialize_identity(layer):
    nn.init.ones_(layer.weight)
    nn.init.zeros_(layer.bias)


def test_restorer_that_never_improves_is_stopped(train, monkeypatch):
    monkeypatch.setattr(health, "MIN_STEPS_TO_IMPROVE", 2)
    options = {
        "frozen": "none",
        "imgsz": 32,
        "steps": 30,
        "val_count": 3,
        "preprocessor": {"settings": {"size": [32, 32]}},
    }
    summary = read_summary(train("wunet", lr=1e-9, **options))
    assert summary["steps_taken"] == 20 and "before training" in summary["stall"]
    path = train("wunet", **options)
    assert "stall" not in read_summary(path)
    converged_path = train("wunet", lr=1e-9, init=str(path), **options)
    assert "stall" not in read_summary(converged_path)


def test_noisy_validation_and_slow_warmup_are_no_stall():
    def find_stall(losses, warmup_steps):
        val_metrics = dict(zip((200, 400, 600), losses, strict=True))
        return health.find_stall(TrainingHistory(step=601, val_metrics=val_metrics, untrained_loss=1), warmup_steps)

    assert find_stall([1, 1.1, 1], 0)
    assert not find_stall([0.5, 1.1, 1], 0)
    assert not find_stall([1, 1.1, 1], 200)


def has_stall(losses, warmup_steps=0):
    steps = range(100, len(losses) + 1, 100)
    histories = (TrainingHistory(step=step, losses={"loss": losses[:step].tolist()}) for step in steps)
    return any(health.find_stall(history, warmup_steps) for history in histories)


@pytest.mark.parametrize("seed", range(5))
def test_only_a_lasting_collapse_is_a_stall(seed):
    generator, steps = np.random.default_rng(seed), np.arange(2000)
    converged = (0.01 + np.exp(-steps / 60)) * generator.lognormal(0, 0.7, len(steps))
    assert not has_stall(converged)
    assert not has_stall(converged * (generator.random(len(steps)) < 0.5))  # clear images cost nothing
    assert not has_stall(converged - 30)  # negative PSNR
    assert not has_stall(converged + 42_100 * (steps % 97 == 0))
    assert not has_stall(converged + (steps >= 900) * 5 * np.exp(-np.abs(steps - 900) / 300))  # recovers slowly
    assert not has_stall(converged + (steps // 500 == 1), warmup_steps=1000)
    assert has_stall(converged + (steps >= 900))
