"""Every method learns at CPU size, scores the same from its file, and takes a step at its paper's size."""

import os

import pytest
import torch

import weatherbench
from tests.support import write_text
from tests.training.helpers import require_ultralytics
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.registry.resources import list_config_files
from weatherbench.training.config import load_config
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.initialization import build_initial_checkpoint
from weatherbench.training.objectives.factory import build_objective

slow = pytest.mark.skipif(not os.environ.get("WEATHERBENCH_SLOW_TESTS"), reason="set WEATHERBENCH_SLOW_TESTS=1")

FILTERS = ["erup", "erup-bpw", "erup-kbl", "gdip", "ia-yolo", "mgdip"]
RESTORERS = ["clearview", "wunet", "wunet-crops", "wunet-fast", "wunet-hsv", "wunet-hsv-crops", "zero-dce"]
LARGE_DETECTORS = ["yolov8s", "yolov8m"]


def compute_loss(checkpoint, config, suite):
    """Return the loss of `checkpoint` in eval mode, on one batch that training never sampled."""
    objective = build_objective(checkpoint, config).eval()
    indices = range(10**6, 10**6 + 8)
    with torch.no_grad():
        return float(
            sum(objective(objective.create_batch_factory(TrainingSampler(suite, config))(indices, indices)).values())
        )


def assert_stored_metric_is_reproducible(path, config, suite):
    """Check that the loaded networks reproduce the validation metric that the checkpoint stores."""
    loaded = read_checkpoint(path)
    objective = build_objective(loaded, config).eval()
    stored_metric = (loaded.preprocessor or loaded.detector).metadata.training[f"held_out_{objective.metric_name}"]
    assert stored_metric > 0
    assert objective.validate(TrainingSampler(suite, config)) == pytest.approx(stored_metric, rel=1e-6)


def test_all_builtin_methods_are_covered():
    assert {"yolov3", "dayolo", "dsnet", "yolov8n", *LARGE_DETECTORS, *FILTERS, *RESTORERS} == set(list_config_files())


def test_yolov3_generalizes_to_test_images(detector, suite, recipe, source):
    test = weatherbench.open_suite(recipe, source, conditions=["clear"])
    record = weatherbench.evaluate(test, weatherbench.load_method(weights=detector, device="cpu")).record
    assert record.conditions["clear"].map50 > 0.8
    assert_stored_metric_is_reproducible(detector, load_config("yolov3", "cpu"), suite)


@pytest.mark.parametrize("method", ["yolov8n", *(pytest.param(name, marks=slow) for name in LARGE_DETECTORS)])
def test_yolov8_learns(method, train, suite):
    require_ultralytics()
    options = {"imgsz": 128, "ema_decay": 0, "lr": 1e-3, "val_fraction": 0.25}
    path = train(method, steps=150, batch_size=3, **options)
    assert read_checkpoint(path).detector.metadata.training["held_out_mAP50"] > 0.5
    assert_stored_metric_is_reproducible(path, load_config(method, "cpu", options), suite)


@pytest.fixture
def tinted_suite(recipe, source):
    """A suite with a color cast. Darkness is unsuitable: GDIP's contrast stretch removes it without training."""
    write_text(
        "tint.py", "def tint(image, severity, seed):\n    return (image * (1, severity, severity)).astype('uint8')"
    )
    write_text("tint.yaml", f"extends: {recipe}\ntraining: {{dark: {{effect: 'tint.py:tint', severity: 0.35}}}}")
    return weatherbench.open_suite("tint.yaml", source, split="train")


@pytest.mark.parametrize("method", FILTERS + RESTORERS)
def test_a_preprocessor_learns(method, train, detector, suite, tinted_suite):
    """The detector is frozen, so the gain is the preprocessor's. A filter's lower bound is the loss on clear images."""
    suite = tinted_suite if method in FILTERS else suite
    options = {"frozen": str(detector), "weather_probability": 1, "imgsz": 160, "preprocessor_lr": 3e-3}
    if "wunet" in method and method != "wunet-fast":
        options["preprocessor"] = {"settings": {"size": [160, 64]}}
    config = load_config(method, "cpu", options)
    initial_loss = compute_loss(build_initial_checkpoint(config, TrainingSampler(suite, config)), config, suite)
    path = train(method, suite, steps=30, **options)
    min_loss = compute_loss(read_checkpoint(detector), load_config("yolov3", "cpu"), suite) if method in FILTERS else 0
    assert initial_loss > min_loss
    assert compute_loss(read_checkpoint(path), config, suite) - min_loss < 0.9 * (initial_loss - min_loss)
    assert_stored_metric_is_reproducible(path, config, suite)


@slow
@pytest.mark.parametrize("method", list_config_files())
def test_a_paper_size_config_takes_a_step(method, train, suite):
    """At its own input size. The batch is minimal, and no EMA hides the step."""
    if "yolov8" in method:
        require_ultralytics()
    options = {"val_fraction": 0, "ema_decay": 0, "pretrained": False, "batch_size": 2 if method == "dayolo" else 1}
    if method == "wunet-fast":  # its loss uses the features of a frozen detector, YOLOv8n at this size
        require_ultralytics()
        options["frozen"] = str(train("yolov8n", size="paper", steps=1, **options))
    elif method in RESTORERS:
        options["frozen"] = "none"
    config = load_config(method, "paper", options)
    initial_checkpoint = build_initial_checkpoint(config, TrainingSampler(suite, config))
    path = train(method, size="paper", steps=1, **options)
    for role, weights in read_checkpoint(path).components.items():
        if role == "detector" and config.frozen:
            continue
        pairs = zip(weights.module.parameters(), initial_checkpoint.components[role].module.parameters(), strict=True)
        assert not all(torch.equal(*pair) for pair in pairs)
        assert weights.metadata.training["size"] == "paper"
    path.unlink()
