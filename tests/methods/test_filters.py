"""The filters against published values, independent implementations and finite differences."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from weatherbench.methods.preprocessors.filters import classical, correlation, planes
from weatherbench.methods.preprocessors.filters.bpw import apply_bpw, bpw_augment, compute_bpw_knots
from weatherbench.methods.preprocessors.filters.kbl import apply_kbl
from weatherbench.methods.preprocessors.filters.precision import force_full_precision
from weatherbench.methods.preprocessors.zero_dce import apply_curves


def disable_cpu_kernels(monkeypatch):
    monkeypatch.setattr(planes, "can_use_cpu_kernels", lambda images: False)


@pytest.fixture(params=["compiled", "torch"])
def filter_backend(request, monkeypatch):
    """Select the numba kernels, or the torch implementation that a GPU runs."""
    if request.param == "torch":
        disable_cpu_kernels(monkeypatch)


def sample_uniform(*shape, low=0.0, high=1.0, seed=0, dtype=torch.float64):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).uniform(low, high, shape)).to(dtype)


def evaluate_bpw_curve(parameters, values, **options):
    images = torch.as_tensor(values, dtype=torch.float32).expand(1, 3, 1, -1)
    return apply_bpw(images, torch.tensor(parameters, dtype=torch.float32).expand(1, 3, 4), **options)[0, 0, 0]


def make_pixel(*color):
    return torch.tensor(color).view(1, 3, 1, 1)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ((0, 0.5, 0, -0.5), (0.203131, 0.430030, 0.693236, 0.872128, 0.952931)),
        ((0, -0.5, 0, 0.5), (0.047069, 0.127872, 0.306764, 0.569970, 0.796869)),
        ((0, -0.5, 0, -0.5), (0.057489, 0.176551, 0.500000, 0.823449, 0.942511)),
        ((1, 1, 1, -1), (0.833784, 0.948489, 0.988681, 0.998521, 0.999408)),
        ((0.5, 0.25, -0.5, 0.75), (0.131976, 0.305873, 0.536038, 0.724106, 0.847596)),
    ],
)
def test_bpw_matches_reference_values(filter_backend, parameters, expected):
    assert evaluate_bpw_curve(parameters, [0.1, 0.25, 0.5, 0.75, 0.9]).tolist() == pytest.approx(expected, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    parameters=st.lists(st.sampled_from([-1.0, 1.0]) | st.floats(-1, 1), min_size=4, max_size=4),
    segments=st.sampled_from([1, 7, 8, 16, 64]),
    anchor=st.sampled_from(["end", "origin"]),
)
def test_bpw_is_monotonic_from_zero_to_one(parameters, segments, anchor):
    assert all((knots.diff() > 0).all() for knots in compute_bpw_knots(torch.tensor(parameters), segments, anchor))
    values = evaluate_bpw_curve(parameters, torch.linspace(0, 1, 1021), segment_count=segments, anchor=anchor)
    assert values.diff().min() >= -1e-7
    assert values[[0, -1]].tolist() == pytest.approx([0, 1], abs=1e-6)


def test_bpw_saturates_outside_the_unit_range(filter_backend):
    values = torch.tensor([-0.5, 1.5], requires_grad=True)
    result = evaluate_bpw_curve((0, 0.5, 0, -0.5), values)
    assert result.tolist() == pytest.approx([0, 1])
    assert torch.autograd.grad(result.sum(), values)[0].tolist() == [0, 0]


def test_anchor_sets_origin_of_second_control_point():
    # r = −1 leaves each point on its anchor, so the middle knot is 1/8 + 3/8 · p2.
    parameters = torch.tensor([-1.0, 0, -1, 0])
    assert compute_bpw_knots(parameters, 2, "end")[0].tolist() == [0, 0.5, 1]
    assert compute_bpw_knots(parameters, 2, "origin")[0].tolist() == [0, 0.125, 1]


def test_bpw_augmentation_equals_rounded_filter_output():
    image = np.random.default_rng(0).integers(0, 256, (40, 30, 3), dtype=np.uint8)[:, ::-1]
    image.flags.writeable = False
    parameters = torch.from_numpy(np.random.default_rng(5).uniform(-1, 1, (1, 3, 4)))
    expected = 255 * apply_bpw(torch.from_numpy(image / 255).permute(2, 0, 1)[None], parameters)[0].permute(1, 2, 0)
    augmented = bpw_augment(image, np.random.default_rng(5))
    assert augmented.dtype == np.uint8
    np.testing.assert_array_equal(augmented, expected.round())


@pytest.mark.parametrize("size", [(23, 31), (4, 3), (1, 1), (1, 12)])
def test_kbl_agrees_with_opencv(filter_backend, size):
    images, kernels = sample_uniform(2, 3, *size), sample_uniform(2, 2, 3, 9, 9, low=-1)
    result = apply_kbl(images, kernels)
    for image_index, channel in np.ndindex(2, 3):
        plane = images[image_index, channel].numpy()
        gain, offset = (cv2.filter2D(plane, -1, kernel.numpy()) for kernel in kernels[image_index, :, channel])
        np.testing.assert_allclose(result[image_index, channel], plane * gain + offset + plane, atol=1e-10)


def test_sharpen_agrees_with_opencv(filter_backend):
    images = sample_uniform(1, 3, 30, 9)
    image = images[0].permute(1, 2, 0).numpy()
    result = classical.apply_unsharp_mask(images, torch.tensor([[2.5]]), kernel_size=25, sigma=5)[0].permute(1, 2, 0)
    np.testing.assert_allclose(result, image + 2.5 * (image - cv2.GaussianBlur(image, (25, 25), 5)), atol=1e-10)


def test_tone_is_a_sum_of_clipped_ramps(filter_backend):
    images, slopes = sample_uniform(1, 3, 9, 9, low=-0.2, high=1.2), sample_uniform(1, 8, low=0.5, high=2)
    expected = sum(slope * (8 * images - j).clamp(0, 1) for j, slope in enumerate(slopes[0])) / slopes.sum()
    torch.testing.assert_close(classical.apply_tone_curve(images, slopes), expected)


def test_pixel_wise_filters_match_hand_computed_values():
    assert_close = partial(torch.testing.assert_close, atol=2e-5, rtol=0)
    assert_close(classical.apply_gamma(make_pixel(0.25, 0, 1), torch.tensor([[0.5]])), make_pixel(0.5, 0.01, 1))
    assert_close(
        classical.apply_white_balance(make_pixel(0.5, 0.5, 0.5), torch.tensor([[2.0, 1, 1]])),
        make_pixel(1, 0.5, 0.5) / 1.27,
    )
    # Luminance 1/3 becomes (1 − cos 60°)/2 = 1/4, and half the strength gives 7/24.
    assert_close(classical.apply_contrast(make_pixel(1, 1, 1) / 3, torch.tensor([[0.5]])), make_pixel(7, 7, 7) / 24)


def test_defog_estimates_atmospheric_light_from_highest_dark_channel():
    images = sample_uniform(1, 3, 50, 100)
    pixels = images[0].flatten(1).T
    light = pixels[pixels.amin(1).argsort()[-5:]].mean(0).view(1, 3, 1, 1)
    transmission = (1 - 0.9 * (images / light).amin(1)).clamp_min(0.01)
    result = classical.apply_defog(images, torch.tensor([[0.9]], dtype=torch.float64))
    torch.testing.assert_close(result, (images - light) / transmission + light)


def test_atmospheric_light_weights_tied_pixels_equally():
    images = torch.tensor([[0.5, 0.6, 1.0], [0.5, 0.8, 0.6], [0.1, 1, 1]]).T.reshape(1, 3, 1, 3)
    torch.testing.assert_close(classical.estimate_atmospheric_light(images), make_pixel(0.5, 0.7, 0.8))


# Each filter, the shape of one image's parameters, and their lowest value.
FILTERS = {
    "bpw": (apply_bpw, (3, 4), -1),
    "kbl": (apply_kbl, (2, 3, 9, 9), -1),
    "correlation": (force_full_precision(correlation.correlate_planes), (3, 1, 9), -1),
    "defog": (classical.apply_defog, (1,), 0.1),
    "white balance": (classical.apply_white_balance, (3,), 0.6),
    "gamma": (classical.apply_gamma, (1,), 0.3),
    "tone": (classical.apply_tone_curve, (8,), 0.5),
    "contrast": (classical.apply_contrast, (1,), -1),
    "sharpen": (partial(classical.apply_unsharp_mask, kernel_size=25, sigma=5), (1,), 0.1),
    "zero-dce": (apply_curves, (6, 1, 1), -1),
}


def make_filter_case(name, batch_size, size, dtype=torch.float64):
    function, shape, low = FILTERS[name]
    inputs = sample_uniform(batch_size, 3, *size, dtype=dtype), sample_uniform(batch_size, *shape, low=low, dtype=dtype)
    return function, [tensor.requires_grad_() for tensor in inputs]


def compute_output_and_gradients(function, inputs):
    result = function(*inputs)
    return result, *torch.autograd.grad(
        result, inputs, sample_uniform(*result.shape, low=-1, seed=1, dtype=result.dtype)
    )


@pytest.mark.parametrize("name", FILTERS)
def test_gradients_agree_with_finite_differences(filter_backend, name):
    assert torch.autograd.gradcheck(*make_filter_case(name, 1, (3, 5)))


@pytest.mark.parametrize("name", ["bpw", "kbl", "correlation", "tone", "sharpen"])
def test_patching_can_use_cpu_kernels_selects_torch_backend(name, monkeypatch):
    """If a caller imported the function by name, the other tests would compare the CPU kernels with themselves."""
    map_planes = Mock(wraps=planes.map_planes)
    monkeypatch.setattr(planes, "map_planes", map_planes)
    function, inputs = make_filter_case(name, 1, (4, 4))
    compute_output_and_gradients(function, inputs)
    map_planes.assert_called()

    map_planes.reset_mock()
    disable_cpu_kernels(monkeypatch)
    compute_output_and_gradients(function, inputs)
    map_planes.assert_not_called()


@pytest.mark.parametrize("name", ["bpw", "kbl", "tone", "sharpen"])
def test_backends_agree_on_multi_block_images(name, monkeypatch):
    function, inputs = make_filter_case(name, 2, (61, 83))
    inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    cpu_kernel_result = compute_output_and_gradients(function, inputs)
    disable_cpu_kernels(monkeypatch)
    torch.testing.assert_close(cpu_kernel_result, compute_output_and_gradients(function, inputs))


@pytest.mark.parametrize("name", ["bpw", "kbl", "correlation"])
def test_parameter_gradients_need_no_image_gradient(name):
    function, (images, parameters) = make_filter_case(name, 1, (12, 12))
    *_, expected = compute_output_and_gradients(function, [images, parameters])
    assert torch.equal(compute_output_and_gradients(partial(function, images.detach()), [parameters])[1], expected)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("nan_input_index", [0, 1], ids=["image", "parameters"])
def test_nan_propagates_to_output(filter_backend, name, nan_input_index):
    """The trainer stops on a NaN loss, which it cannot do if a filter discards it."""
    function, inputs = make_filter_case(name, 1, (4, 4), torch.float32)
    inputs[nan_input_index].data.view(-1)[0] = torch.nan
    assert function(*inputs).isnan().any()


@pytest.mark.parametrize("name", FILTERS)
def test_autocast_leaves_the_filters_in_float32(filter_backend, name):
    function, (images, parameters) = make_filter_case(name, 1, (8, 8), torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        result = function(images, parameters.bfloat16())
    torch.testing.assert_close(result, function(images, parameters.bfloat16().float()), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["bpw", "kbl"])
def test_results_are_bitwise_independent_of_thread_count(name, monkeypatch):
    function, inputs = make_filter_case(name, 2, (400, 400), torch.float32)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    single_thread_result = compute_output_and_gradients(function, inputs)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: compute_output_and_gradients(function, inputs), range(3)):
            assert all(map(torch.equal, result, single_thread_result))
