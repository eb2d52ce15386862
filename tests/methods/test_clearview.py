"""clearview: its equalization against OpenCV's, its veil model, and its packaged weights."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import weatherbench
from weatherbench import UserError
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.methods.preprocessors.filters.equalization import equalize_contrast
from weatherbench.methods.preprocessors.networks import build_network
from weatherbench.methods.weights import GENERAL_METHODS, find_weights, open_weights, register_latest_weights

ROOT = Path(__file__).parents[2]
WEIGHTS = ROOT / "weights/weatherbench_weights/general/clearview.safetensors"


@pytest.fixture
def weights_package(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "weights")


@pytest.mark.parametrize(("seed", "clip_limit"), [(0, 2), (1, 2), (2, 4)])
def test_equalization_of_a_gray_image_is_close_to_opencv(seed, clip_limit):
    """OpenCV's is slightly brighter: its cumulative sum includes a pixel's own level, and its counts are integers."""
    generator = np.random.default_rng(seed)
    coarse, fine = (cv2.resize(generator.normal(size=shape), (1280, 720)) for shape in ((3, 4), (40, 60)))
    image = (128 + 30 * coarse + 15 * fine).clip(0, 255).astype(np.uint8)
    expected = cv2.createCLAHE(clip_limit, (8, 8)).apply(image).astype(float)
    actual = 255 * equalize_contrast(torch.from_numpy(image).expand(1, 3, -1, -1) / 255, clip_limit)[0].numpy()
    assert np.abs(actual - expected).mean() < 0.15 * np.abs(image - expected).mean()


def test_equalization_keeps_chroma():
    images = 0.4 + 0.2 * torch.rand(2, 3, 30, 50, generator=torch.Generator().manual_seed(0))
    equalized = equalize_contrast(images, 2)
    assert equalized.std() > 1.2 * images.std()
    torch.testing.assert_close(equalized.diff(dim=1), images.diff(dim=1))


def test_veil_removal_neither_clips_nor_lowers_contrast():
    images = torch.linspace(0.1, 0.9, 32).repeat_interleave(2).expand(1, 3, 8, 64)
    network = build_network("clearview", {"widths": [8, 8], "clip_limit": 0}).eval().requires_grad_(False)
    network.head.bias[0] = -100  # the gain's logit
    torch.testing.assert_close(network(images), images)
    network.head.bias[0] = 100
    torch.testing.assert_close(network(images), (images - 0.1) / 0.8)


def test_packaged_weights_are_small_and_trained_on_voc_alone():
    assert [path.stem for path in WEIGHTS.parent.glob("*.safetensors")] == list(GENERAL_METHODS)
    checkpoint = read_checkpoint(WEIGHTS)
    assert WEIGHTS.stat().st_size < 5e6 and checkpoint.detector is None
    assert {key.split("/")[0] for key in checkpoint.preprocessor.metadata.origin.keys if "/" in key} == {"voc"}


@pytest.mark.parametrize("recipe", [None, "dawn-all", "kitti-adverse", "my-recipe"])
def test_packaged_weights_serve_any_recipe_and_match_the_boards(recipe, weights_package):
    method = weatherbench.load_method(preprocessor="clearview", detector="none", recipe=recipe, device="cpu")
    for board in ("dawn-all", "bdd-weather"):
        record = weatherbench.open_run(ROOT / "leaderboards" / board / "rows/clearview-+-yolox-nano").record
        assert method.info.preprocessor.sha256 == record.method.preprocessor.sha256


def test_weights_trained_for_another_recipe_are_not_silently_replaced(weights_package, tmp_path):
    own_path = tmp_path / "own.safetensors"
    own_path.touch()
    register_latest_weights("clearview", "realistic", own_path)
    assert find_weights("clearview", "realistic") == own_path
    for recipe in (None, "dawn-all"):
        with pytest.raises(UserError, match="clearview@realistic for your weights, or clearview@general for the"):
            open_weights("clearview", recipe)
    assert open_weights("clearview@general", "dawn-all").name == "clearview"


@pytest.mark.parametrize("recipe", [None, "acdc"])
def test_missing_package_is_named(recipe, monkeypatch):
    monkeypatch.setattr("weatherbench.methods.weights.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install \./weights"):
        open_weights("clearview", recipe)
