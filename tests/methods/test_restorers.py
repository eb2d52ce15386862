"""WUNet and Zero-DCE."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from weatherbench.methods.preprocessors import zero_dce
from weatherbench.methods.preprocessors.hsv import convert_hsv_to_rgb, convert_rgb_to_hsv
from weatherbench.methods.preprocessors.networks import build_network
from weatherbench.structures.images import Size
from weatherbench.torch_utils.state_dicts import load_model_weights

SMALL_WUNET = {"width": 4, "depth": 2}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_hsv_agrees_with_opencv_and_inverts():
    images = torch.randint(0, 6, (1, 3, 40, 40)) / 5  # few levels, so that grays, black and tied channels occur
    expected = cv2.cvtColor(images[0].permute(1, 2, 0).numpy(), cv2.COLOR_RGB2HSV) / [360, 1, 1]
    np.testing.assert_allclose(convert_rgb_to_hsv(images)[0].permute(1, 2, 0), expected, atol=1e-5)
    torch.testing.assert_close(convert_hsv_to_rgb(convert_rgb_to_hsv(images)), images)


def test_out_of_range_hsv_converts_to_valid_rgb():
    assert convert_hsv_to_rgb(torch.tensor([-0.5, 1.2, 1.3]).view(1, 3, 1, 1)).flatten().tolist() == [0, 1, 1]


def test_wunet_working_size_is_its_size_setting():
    assert build_network("wunet", SMALL_WUNET).working_size(Size(1242, 375)) == Size(640, 200)
    assert build_network("wunet", SMALL_WUNET | {"size": [320, 96]}).working_size(Size(5, 5)) == Size(320, 96)


@torch.no_grad()
def test_wunet_restores_crops_independently():
    crop_network, full_image_network = (
        build_network("wunet", SMALL_WUNET | {"crops": [4, 2]}).eval(),
        build_network("wunet", SMALL_WUNET).eval(),
    )
    full_image_network.load_state_dict(crop_network.state_dict())
    images = torch.rand(2, 3, 200, 640)
    rows = [
        torch.cat([full_image_network(crop) for crop in row.split(160, dim=3)], dim=3)
        for row in images.split(100, dim=2)
    ]
    expected = torch.cat(rows, dim=2)
    torch.testing.assert_close(crop_network(images), expected)
    torch.testing.assert_close(crop_network.compute_loss(images, images**2), (expected - images**2).square().mean())


@pytest.mark.parametrize(("color_space", "expected_loss"), [("rgb", 2 / 3), ("hsv", 1 / 27)])
def test_wunet_loss_uses_configured_color_space(color_space, expected_loss):
    identity = build_network("wunet", SMALL_WUNET | {"colour": color_space, "residual": True})
    red, green = (values.view(1, 3, 1, 1).expand(1, 3, 8, 8) for values in torch.eye(3)[:2])
    torch.testing.assert_close(identity(green), green)
    assert identity.compute_loss(red, green).item() == pytest.approx(expected_loss)


def test_a_negative_curve_brightens():
    result = zero_dce.apply_curves(torch.full((1, 3, 1, 1), 0.5), torch.tensor([-1.0, 0, 1] * 2).view(1, 6, 1, 1))
    assert result.flatten().tolist() == [0.9375, 0.5, 0.0625]


def test_zero_dce_losses_match_hand_computed_values():
    ramps = (0.1 * torch.arange(4.0)[:, None] + 0.2 * torch.arange(6.0)).expand(2, 24, 4, 6)
    assert zero_dce.compute_smoothness_loss(ramps).item() == pytest.approx(2 * 24 * (0.1**2 + 0.2**2))
    images = torch.tensor([0.1, 0.2, 0.6]).view(1, 3, 1, 1).expand(2, 3, 32, 32)
    assert zero_dce.compute_color_loss(images).item() == pytest.approx((0.1**4 + 0.4**4 + 0.5**4) ** 0.5)
    assert zero_dce.compute_exposure_loss(images).item() == pytest.approx(0.3**2)
    # A uniform offset of 0.3 differs only from the zero padding, which 8 of the 64 patches touch on each edge.
    assert zero_dce.compute_spatial_loss(images, images + 0.3).item() == pytest.approx(4 * 8 * 0.3**2 / 64)


def test_zero_dce_loss_is_weighted_sum_and_ignores_clear_image():
    network, images = build_network("zero-dce", {}), torch.rand(2, 3, 32, 32)
    network.e_conv7.weight.data *= 30
    enhanced = network(images)
    terms = [
        zero_dce.compute_smoothness_loss(network.predict_curves(images)),
        zero_dce.compute_spatial_loss(images, enhanced),
        zero_dce.compute_color_loss(enhanced),
        zero_dce.compute_exposure_loss(enhanced),
    ]
    expected = torch.stack(terms) @ torch.tensor([200.0, 1, 5, 10])
    torch.testing.assert_close(network.compute_loss(images, torch.full_like(images, torch.nan)), expected)


@pytest.mark.parametrize("size", [(1, 1), (5, 40)])
@pytest.mark.parametrize(("name", "settings"), [("zero-dce", {}), ("wunet", SMALL_WUNET | {"colour": "hsv"})])
def test_losses_are_finite_on_small_black_images(name, settings, size):
    network, black = build_network(name, settings), torch.zeros(2, 3, *size)
    loss = network.compute_loss(black, black)
    assert all(value.isfinite().all() for value in (loss, *torch.autograd.grad(loss, list(network.parameters()))))


def test_official_zero_dce_weights_brighten_dark_image():
    if not (path := os.environ.get("WEATHERBENCH_ZERO_DCE_WEIGHTS")):
        pytest.skip("WEATHERBENCH_ZERO_DCE_WEIGHTS does not name the authors' weights, which cannot be bundled")
    network = build_network("zero-dce", {}).eval()
    network.load_state_dict(load_model_weights(Path(path)))
    dark = torch.linspace(0.05, 0.25, 64).expand(1, 3, 64, 64)
    # They were trained on these losses, so wrongly wired layers would show here.
    assert network.compute_loss(dark, dark) < 0.5 * 10 * zero_dce.compute_exposure_loss(dark)
    assert 0.35 < network(dark).mean() < 0.7
