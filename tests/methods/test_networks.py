"""The contract of every preprocessor network, and the behavior specific to ERUP, IA-YOLO and GDIP."""

import json
import math

import numpy as np
import pytest
import torch

from weatherbench.errors import UserError
from weatherbench.methods.preprocessors.canvas import apply_inside
from weatherbench.methods.preprocessors.filters import classical, planes
from weatherbench.methods.preprocessors.filters.bpw import apply_bpw
from weatherbench.methods.preprocessors.filters.kbl import apply_kbl
from weatherbench.methods.preprocessors.filters.normalization import normalize_min_max
from weatherbench.methods.preprocessors.networks import (
    PREPROCESSOR_NETWORKS,
    ObjectiveKind,
    build_network,
    complete_preprocessor_settings,
    get_network_entry,
    is_builtin_network,
)

SMALL_ENCODER = {"width": 4, "encoder_size": 93}
SMALL_NETWORKS = {
    "erup": ("erup", SMALL_ENCODER | {"kernel_scale": 0.1}),
    "bpw": ("erup", SMALL_ENCODER | {"kbl": False}),
    "kbl": ("erup", SMALL_ENCODER | {"bpw": False, "kernel_scale": 0.1}),
    "ia-yolo": ("ia-yolo", {"width": 4, "encoder_size": 40}),
    "ia-yolo-dark": ("ia-yolo", {"width": 4, "encoder_size": 40, "variant": "dark"}),
    "gdip": ("gdip", SMALL_ENCODER | {"latent": 16}),
    "mgdip": ("mgdip", SMALL_ENCODER | {"latent": 16}),
    "wunet": ("wunet", {"width": 4, "depth": 2}),
    "wunet-hsv-crops": ("wunet", {"width": 4, "depth": 2, "colour": "hsv", "crops": [4, 2], "residual": True}),
    "wunet-fast": ("wunet-fast", {"widths": [8, 8, 12], "head_width": 8}),
    "clearview": ("clearview", {"widths": [8, 8, 12]}),
    "zero-dce": ("zero-dce", {"width": 4}),
}
parametrize_networks = pytest.mark.parametrize("case_name", SMALL_NETWORKS)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_perturbed_network(case_name):
    """Build a network in eval mode with perturbed weights, since several are initialized to the identity."""
    network = build_network(*SMALL_NETWORKS[case_name]).eval()
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network


def test_cases_cover_every_registered_network():
    assert {name for name, _ in SMALL_NETWORKS.values()} == set(PREPROCESSOR_NETWORKS)


@parametrize_networks
def test_registry_states_whether_the_loss_reads_clear_images(case_name):
    name, settings = SMALL_NETWORKS[case_name]
    entry, network = get_network_entry(name), build_network(name, settings)
    degraded, clear = torch.rand(2, 3, 16, 16), torch.full((2, 3, 16, 16), torch.nan)
    match entry.objective:
        case ObjectiveKind.RESTORATION:
            loss = network.compute_loss(degraded, clear)
        case ObjectiveKind.GUIDED_RESTORATION:
            loss = sum(network.compute_guided_loss(degraded, clear, lambda images: [images]).values())
        case ObjectiveKind.DETECTION:
            loss = network(degraded).mean()
    assert loss.isnan().item() == entry.needs_clear_images


def test_subclass_of_registered_network_is_not_builtin():
    network = build_network(*SMALL_NETWORKS["zero-dce"])

    class PluginNetwork(type(network)):
        pass

    assert is_builtin_network(network)
    assert not is_builtin_network(PluginNetwork())


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("erup", {}, 6_781_042),
        ("erup", {"kbl": False}, 6_781_042 - 486 * 1025),
        ("erup", {"bpw": False}, 6_781_042 - 12 * 1025),
        ("ia-yolo", {}, 164_943),
        ("ia-yolo", {"variant": "dark"}, 164_943 - 65),
        ("gdip", {}, 6_538_646),
        ("mgdip", {}, 6_808_046),
        ("wunet", {}, pytest.approx(31.0e6, abs=0.05e6)),
        ("zero-dce", {}, 79_416),
    ],
)
def test_parameter_counts_at_the_papers_sizes(name, settings, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build_network(name, settings).parameters()) == count


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("eurp", {}, "Did you mean 'erup'"),
        ("erup", {"widht": 8}, "Unknown erup setting 'widht'. Did you mean 'width'"),
        ("erup", {"width": "wide"}, "Expected `int`.*width"),
        ("erup", {"kernel_size": 4}, "odd"),
        ("erup", {"bpw": False, "kbl": False}, "neither filter"),
        ("mgdip", {"encoder_size": 92}, ">= 93.*encoder_size"),
        ("ia-yolo", {"variant": "rain"}, "variant 'rain'. Choose from: fog, dark"),
        ("wunet", {"crops": 8}, "Expected `array`.*crops"),
        ("wunet", {"size": [640, 0]}, ">= 1.*size"),
    ],
)
def test_invalid_setting_error_names_the_setting(name, settings, message):
    with pytest.raises(UserError, match=message):
        build_network(name, settings)


@parametrize_networks
def test_settings_and_weights_rebuild_the_network(case_name):
    name, settings = SMALL_NETWORKS[case_name]
    network, images = build_perturbed_network(case_name), torch.rand(1, 3, 20, 30)
    rebuilt = build_network(name, json.loads(json.dumps(complete_preprocessor_settings(name, settings)))).eval()
    rebuilt.load_state_dict(network.state_dict())
    assert torch.equal(rebuilt(images), network(images))


@parametrize_networks
def test_inference_is_repeatable_and_ignores_batch_and_layout(case_name):
    network = build_perturbed_network(case_name)
    images = torch.rand(3, 3, 45, 70) * torch.tensor([1, 0.2, 0.6]).view(3, 1, 1, 1)
    original = images.clone()
    with torch.inference_mode():
        batch_output = network(images)
        assert torch.equal(network(images), batch_output)
        torch.testing.assert_close(
            torch.cat([network(image[None]) for image in images]), batch_output, atol=1e-4, rtol=0
        )
        channels_last_output = network(images.contiguous(memory_format=torch.channels_last))
        torch.testing.assert_close(channels_last_output, batch_output, atol=1e-4, rtol=0)
    assert torch.equal(images, original)


@parametrize_networks
@pytest.mark.parametrize("size", [(1, 1), (2, 37), (49, 3), (50, 61)])
def test_outputs_and_gradients_are_finite_for_any_size_and_constant_images(case_name, size):
    colors = torch.tensor([[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 1], [1, 0, 0], [1 / 255, 1 / 255, 0]])
    images = torch.cat([colors[..., None, None].expand(-1, -1, *size), torch.rand(1, 3, *size)]).requires_grad_()
    network = build_perturbed_network(case_name)
    result = network(images)
    assert result.shape == images.shape
    assert result.isfinite().all()
    gradients = torch.autograd.grad(result, [images, *network.parameters()], torch.randn_like(result))
    assert all(gradient.isfinite().all() for gradient in gradients)


@parametrize_networks
def test_training_reduces_loss_and_updates_every_parameter(case_name):
    network = build_network(*SMALL_NETWORKS[case_name])
    objective = get_network_entry(SMALL_NETWORKS[case_name][0]).objective
    initial_parameters = [parameter.detach().clone() for parameter in network.parameters()]
    clear = torch.rand(2, 3, 16, 16)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    losses = []
    for _ in range(15):
        optimizer.zero_grad()
        if objective is ObjectiveKind.RESTORATION:
            loss = network.compute_loss(clear**2, clear)
        else:
            loss = (network(clear**2) - clear).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    assert not any(map(torch.equal, initial_parameters, network.parameters()))


@parametrize_networks
def test_autocast_gives_float32_close_to_the_full_result(case_name):
    network, images = build_perturbed_network(case_name), torch.rand(1, 3, 24, 24)
    with torch.autocast("cpu", torch.bfloat16):
        autocast_output = network(images)
    assert autocast_output.dtype == torch.float32
    assert (autocast_output - network(images)).abs().mean() < 0.005


def test_torch_export_captures_the_filters():
    network, images = build_perturbed_network("erup"), torch.rand(1, 3, 12, 12)
    exported = torch.export.export(network, (torch.rand_like(images),)).module()
    torch.testing.assert_close(exported(images), network(images))


@pytest.mark.parametrize("case_name", ["erup", "bpw", "kbl"])
def test_erup_is_initialized_to_the_identity(case_name):
    images = torch.rand(2, 3, 33, 47)
    torch.testing.assert_close(build_network(*SMALL_NETWORKS[case_name])(images), images, atol=1e-6, rtol=0)


def test_he_initialization_increases_feature_variance_across_images():
    torch.manual_seed(0)
    image = torch.rand(1, 3, 93, 93)
    images = torch.cat([image, image / 4])
    default_features = build_network("erup", SMALL_ENCODER | {"he_start": False}).encoder(images)[-1]
    he_features = build_network("erup", SMALL_ENCODER | {"he_start": True}).encoder(images)[-1]
    assert he_features.std(0).mean() > 10 * default_features.std(0).mean()


@pytest.mark.parametrize("clamp", [False, True])
def test_erup_runs_bpw_and_then_kbl(clamp):
    network = build_network(
        "erup", SMALL_ENCODER | {"kernel_size": 3, "kernel_scale": 0.5, "segments": 4, "clamp": clamp}
    )
    values = 2 * network.head.bias.data.normal_().sigmoid() - 1
    images = torch.rand(1, 3, 10, 10)
    expected = apply_kbl(apply_bpw(images, values[:12].view(1, 3, 4), 4), 0.5 * values[12:].view(1, 2, 3, 3, 3))
    torch.testing.assert_close(network(images), expected.clamp(0, 1) if clamp else expected)


@pytest.mark.parametrize(
    ("variant", "exponent", "segment_count", "sharpness"), [("fog", 3, 8, 5), ("dark", 2.5, 4, 2.5)]
)
def test_ia_yolo_runs_its_filters_in_series(variant, exponent, segment_count, sharpness):
    network = build_network("ia-yolo", {"variant": variant}).double()
    network.head[-1].weight.data.zero_()
    network.head[-1].bias.data.fill_(20)[-10] = -20  # the top of every range, but the bottom of the first tone step
    images = expected = torch.rand(1, 3, 20, 20, dtype=torch.float64)
    unit_parameter = torch.ones(1, 1, dtype=torch.float64)
    if variant == "fog":
        expected = classical.apply_defog(expected, unit_parameter)
    expected = classical.apply_white_balance(expected, unit_parameter.new_tensor([[1, math.exp(0.5), math.exp(0.5)]]))
    expected = classical.apply_gamma(expected, exponent * unit_parameter)
    expected = classical.apply_tone_curve(expected, unit_parameter.new_tensor([[0.5] + (segment_count - 1) * [2]]))
    expected = classical.apply_contrast(expected, unit_parameter)
    expected = classical.apply_unsharp_mask(expected, sharpness * unit_parameter, kernel_size=25, sigma=5)
    torch.testing.assert_close(network(images), expected)


def test_gdip_sums_normalized_branches_and_unnormalized_input():
    network = build_network(*SMALL_NETWORKS["gdip"])
    head = network.blocks[0].head[-1]
    head.weight.data.zero_()
    head.bias.data.zero_()[10] = 20  # the middle of every range, but the top of gamma's
    images, middle = 0.2 + 0.5 * torch.rand(1, 3, 20, 20), torch.tensor([[0.55]])
    # At the middle of their ranges, white balance, contrast and tone change nothing.
    branches = [images] * 3 + [
        images**2.5,
        classical.apply_unsharp_mask(images, middle, 13, 5),
        classical.apply_defog(images, middle),
    ]
    total = images + sum((branch - branch.min()) / (branch.max() - branch.min()) for branch in branches)
    torch.testing.assert_close(network(images), (total - total.min()) / (total.max() - total.min()))


def test_min_max_normalization_passes_gradcheck_and_preserves_constant_image():
    assert torch.autograd.gradcheck(normalize_min_max, torch.rand(2, 3, 2, 3, dtype=torch.float64, requires_grad=True))
    assert torch.equal(normalize_min_max(torch.full((1, 3, 4, 4), 0.3)), torch.full((1, 3, 4, 4), 0.3))


def test_min_max_gradient_of_cpu_kernel_matches_autograd_on_ties(monkeypatch):
    images, grad_output = (3 * torch.rand(3, 3, 5, 7)).round(), torch.randn(3, 3, 5, 7)
    images[1] = 0.3
    (actual,) = torch.autograd.grad(normalize_min_max(images.requires_grad_()), images, grad_output)
    monkeypatch.setattr(planes, "can_use_cpu_kernels", lambda images: False)
    torch.testing.assert_close(actual, *torch.autograd.grad(normalize_min_max(images), images, grad_output))


@pytest.mark.parametrize("uses_cpu_kernels", [True, False])
@pytest.mark.parametrize("case_name", ["erup", "ia-yolo", "gdip", "mgdip"])
def test_padded_image_is_filtered_as_in_evaluation(case_name, uses_cpu_kernels, monkeypatch):
    """Regions are larger and smaller than the encoder's input and the kernels. The padding has extreme values."""
    network = build_perturbed_network(case_name).double()
    canvases = torch.rand(6, 3, 64, 128, dtype=torch.float64).round()
    boxes = [(0, 6, 128, 58), (0, 6, 128, 58), (40, 0, 88, 64), (1, 1, 127, 62), (3, 9, 6, 10), (0, 0, 128, 64)]
    regions = [np.s_[index, None, :, top:bottom, left:right] for index, (left, top, right, bottom) in enumerate(boxes)]
    for region in regions:
        canvases[region] = 0.2 + 0.6 * torch.rand_like(canvases[region])
    expected = canvases.clone()
    for region in regions:
        expected[region] = network(canvases[region])
    monkeypatch.setattr(planes, "can_use_cpu_kernels", lambda images: uses_cpu_kernels)
    result = apply_inside(network, canvases, torch.tensor(boxes))
    torch.testing.assert_close(result, expected)
    gradients = [torch.autograd.grad(images.square().mean(), network.parameters()) for images in (result, expected)]
    torch.testing.assert_close(*gradients)
