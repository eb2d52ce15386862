"""The pixel loss that trains ERUP's filters end to end."""

import numpy as np
import pytest
import torch

import weatherbench
from tests import support
from tests.training.helpers import TINY_DETECTOR_KEYS, build_trainer, run_steps
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.training.config import load_config


def test_pixel_term_is_the_weighted_mse_of_the_filters_output(suite):
    """The filters start as the identity."""
    trainer = build_trainer("erup", suite, weather_probability=1, pixel_loss_weight=10, **TINY_DETECTOR_KEYS)
    batch = trainer.load_batch(0)
    expected = 10 * ((batch.images.double() - batch.clear_images) / 255).square().mean()
    assert expected > 0.1
    assert trainer.objective(batch)["pixels"].item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, True),
        ({"weather": "bpw"}, True),
        ({"weather": "none"}, False),
        ({"weather_probability": 0}, False),
        ({"pixel_loss_weight": None}, False),
    ],
)
def test_pixel_term_needs_degraded_images(overrides, expected, suite):
    (losses,) = run_steps(build_trainer("erup", suite, **TINY_DETECTOR_KEYS, **overrides), 1)
    assert ("pixels" in losses) == expected


def test_frozen_detector_has_no_pixel_term(suite, detector):
    assert "pixels" not in run_steps(build_trainer("erup", suite, frozen=str(detector), imgsz=64), 1)[0]


def open_training_suite(conditions, source):
    recipe = f"classes: [Car, Pedestrian, Cyclist]\nconditions: {{clear: {{}}}}\ntraining: {{{conditions}}}"
    return weatherbench.open_suite(support.write_text("recipe.yaml", recipe), source, split="train")


@pytest.mark.parametrize(
    ("conditions", "weather"),
    [("clear: {}", "recipe"), ("clear: {}, night: {real: true}", "recipe"), ("night: {real: true}", "bpw")],
)
def test_recipe_without_image_pairs_has_no_pixel_term(conditions, weather, source):
    trainer = build_trainer("erup", open_training_suite(conditions, source), weather=weather, **TINY_DETECTOR_KEYS)
    assert "pixels" not in run_steps(trainer, 1)[0]


@pytest.mark.parametrize("weather", ["recipe", "bpw", "none"])
def test_real_weather_is_never_a_clear_image(weather, source):
    suite = open_training_suite("night: {real: true}", source)
    sampler = build_trainer("erup", suite, weather=weather, **TINY_DETECTOR_KEYS).sampler
    assert all(sampler.load_sample(index, np.random.default_rng(index)).clear is None for index in range(8))


def test_pixel_term_omits_the_examples_of_real_weather(source):
    suite = open_training_suite("night: {real: true}, dark: {effect: dark, severity: 2}", source)
    trainer = build_trainer("erup", suite, batch_size=8, pixel_loss_weight=10, **TINY_DETECTOR_KEYS)
    batch = trainer.load_batch(0)
    is_dark = (batch.clear_images != trainer.objective.detector.padding).flatten(1).any(1)
    assert 0 < is_dark.sum() < 8
    errors = ((batch.images.double() - batch.clear_images) / 255).square().mean((1, 2, 3))
    assert errors.min() > 1e-3
    expected = 10 * errors[is_dark].sum() / 8
    assert trainer.objective(batch)["pixels"].item() == pytest.approx(expected.item(), rel=1e-3)


def test_default_filters_learn_to_restore_beside_a_new_detector(suite):
    trainer = build_trainer("erup", suite, batch_size=4, weather_probability=1, **TINY_DETECTOR_KEYS)
    batch = trainer.load_batch(1000)
    with torch.no_grad():
        initial_loss = trainer.objective(batch)["pixels"]
    run_steps(trainer, 30)
    with torch.no_grad():
        assert trainer.objective(batch)["pixels"] < 0.75 * initial_loss


@pytest.mark.parametrize(
    "overrides", [{"frozen": "yolov3"}, {"weather": "none"}, {"preprocessor": {"network": "gdip"}}], ids=str
)
def test_config_drops_a_pixel_loss_that_does_not_apply(overrides):
    assert load_config("erup", "cpu").pixel_loss_weight == 1000
    assert load_config("erup", "cpu", overrides).pixel_loss_weight is None


def test_init_loads_filters_whose_encoder_has_no_batch_norm(train, suite):
    settings = {"he_start": False, "encoder_norm": None}
    path = train("erup", preprocessor={"settings": settings}, **TINY_DETECTOR_KEYS)
    preprocessor = build_trainer("erup", suite, init=str(path)).objective.preprocessor
    assert hash_weights(preprocessor) == hash_weights(read_checkpoint(path).preprocessor.module)
