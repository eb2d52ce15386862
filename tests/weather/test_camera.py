import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import make_scene
from weatherbench import apply_effect, open_suite
from weatherbench.weather.camera_response import LEVEL_BY_LIGHT, LIGHT_BY_LEVEL
from weatherbench.weather.convolution import convolve_with_shape
from weatherbench.weather.effects import find_effect

CAMERA_EFFECTS = ["lens-drops", "glare", "motion-blur", "defocus"]
SCENE = cv2.resize(make_scene(0)[0], (640, 360), interpolation=cv2.INTER_CUBIC)


def compute_rmse(first_image, second_image):
    return np.sqrt(np.mean((first_image.astype(float) - second_image) ** 2))


def measure_point_spread(effect, severity, seed):
    """Return the total light, centroid and principal standard deviations of a blurred point in a 2,000-pixel image."""
    image = np.zeros((101, 2000, 3), np.uint8)
    image[50, 1000] = 255
    light = LIGHT_BY_LEVEL[apply_effect(effect, image, severity, seed)[..., 0]].astype(float)
    coordinates = np.indices(light.shape).reshape(2, -1)
    deviations = np.sqrt(np.linalg.eigvalsh(np.cov(coordinates, aweights=light.ravel(), bias=True)))
    return light.sum() / LIGHT_BY_LEVEL[255], np.average(coordinates, 1, light.ravel()), deviations


@given(st.integers(0, 2**31), st.integers(0, 6))
def test_convolution_matches_opencv_in_linear_light(seed, row_radius):
    rng = np.random.default_rng(seed)
    image = rng.choice(np.array([0, 30, 128, 250, 255], np.uint8), (20, 30, 3))
    left_edges = rng.integers(-60, 30, 2 * row_radius + 1)  # in tenths of a pixel
    right_edges = left_edges + rng.integers(11, 35, len(left_edges))
    subpixels = np.arange(-65, 65)
    is_inside = (left_edges[:, None] <= subpixels) & (subpixels < right_edges[:, None])
    kernel = is_inside.reshape(-1, 13, 10).sum(2) / is_inside.sum()
    light = cv2.filter2D(LIGHT_BY_LEVEL[image].astype(float), -1, kernel, borderType=cv2.BORDER_REFLECT)
    expected = LEVEL_BY_LIGHT[np.rint(light).astype(int)]
    assert np.abs(convolve_with_shape(image, left_edges / 10, right_edges / 10) - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("severity", [0.5, 1])
def test_defocus_spreads_a_point_over_a_centered_disc(severity):
    total_light, centroid, deviations = measure_point_spread("defocus", severity, 0)
    assert total_light == pytest.approx(1, abs=0.05) and centroid == pytest.approx([50, 1000], abs=0.01)
    assert deviations == pytest.approx([12 * severity / 2] * 2, rel=0.02)  # half the radius


@pytest.mark.parametrize("seed", range(4))
def test_motion_blur_spreads_a_point_along_a_centered_line(seed):
    total_light, centroid, (width, length) = measure_point_spread("motion-blur", 1, seed)
    assert total_light == pytest.approx(1, abs=0.05) and centroid == pytest.approx([50, 1000], abs=0.01)
    assert width < 0.5 and length == pytest.approx(60 / np.sqrt(12), rel=0.02)


@pytest.mark.parametrize("effect", ["motion-blur", "defocus"])
@pytest.mark.parametrize("level", [0, 1, 254, 255])
def test_blur_preserves_a_uniform_image(effect, level):
    assert np.unique(apply_effect(effect, np.full((4, 20_000, 3), level, np.uint8), 1)).tolist() == [level]


@pytest.mark.parametrize("seed", range(3))
def test_glare_only_adds_light_and_comes_from_the_lamp(seed):
    image = np.full((360, 640, 3), 20, np.uint8)
    image[92:108, 392:408] = 255
    output = apply_effect("glare", image, 0.5, seed)
    assert (output > image)[image < 255].all()
    assert np.argwhere(output.min(2) > 240).mean(0) == pytest.approx([100, 400], abs=8)


def test_lens_drops_show_the_scene_upside_down():
    image = np.repeat(np.arange(256, dtype=np.uint8), 256 * 3).reshape(256, 256, 3)  # brighter toward the bottom
    image_gradient = np.diff(apply_effect("lens-drops", image, 1, 0)[..., 0].astype(int), axis=0)
    is_decreasing = image_gradient < 0
    assert 0.1 < is_decreasing.mean() < 0.5 and (image_gradient == 1).mean() > 0.4


@pytest.mark.parametrize("effect", CAMERA_EFFECTS)
def test_severity_is_continuous_and_monotonic(effect):
    severities = np.array([0, 0.001, 0.25, 0.251, 0.5, 0.501, 0.999, 1])
    outputs = [apply_effect(effect, SCENE, severity, 5) for severity in severities]
    assert max(map(compute_rmse, outputs[::2], outputs[1::2])) < 0.5
    assert (np.diff([compute_rmse(output, SCENE) for output in outputs[::2]]) > 0.5).all()


@pytest.mark.parametrize("effect", CAMERA_EFFECTS)
def test_appearance_does_not_depend_on_the_resolution(effect):
    large_output = apply_effect(effect, cv2.resize(SCENE, (1280, 720), interpolation=cv2.INTER_CUBIC), 1, 5)
    output = apply_effect(effect, SCENE, 1, 5)
    difference = compute_rmse(cv2.resize(large_output, (640, 360), interpolation=cv2.INTER_AREA), output)
    assert difference < 0.15 * compute_rmse(output, SCENE)


@pytest.mark.parametrize("effect", ["lens-drops", "glare", "motion-blur"])
def test_seeds_differ(effect):
    assert compute_rmse(apply_effect(effect, SCENE, 1, 1), apply_effect(effect, SCENE, 1, 2)) > 1


def test_recipe_has_each_effect_at_three_levels(kitti):
    samples = list(open_suite("camera", kitti, limit=1))
    expected_names = [f"{effect}-{level}" for effect in CAMERA_EFFECTS for level in ("low", "medium", "high")]
    assert [sample.condition for sample in samples] == ["clear", *expected_names]


@pytest.mark.parametrize("effect", [*CAMERA_EFFECTS, "snow", "rain", "fog", "night"])
def test_output_is_independent_of_the_memory_layout(effect):
    for image in (SCENE.transpose(1, 0, 2), SCENE[::2, ::-1, ::-1], np.asfortranarray(SCENE)):
        assert np.array_equal(find_effect(effect)(image, 1, 0), apply_effect(effect, image.copy(), 1))
