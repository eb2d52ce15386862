import csv
import random
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

from tests.support import format_kitti_line, make_scene, write_text
from weatherbench import UserError, apply_effect, generate, open_suite
from weatherbench.datasets.formats.kitti import KITTI_LABEL_MAP
from weatherbench.registry.resources import list_recipe_files
from weatherbench.suites.recipe import load_recipe


def write_condition_recipe(settings):
    return write_text("custom.yaml", f"extends: clear\nconditions:\n  custom: {settings}\n")


def read_condition_pixels(suite):
    return [sample.image.tobytes() for sample in suite if sample.condition == "custom"]


def test_every_built_in_recipe_loads(cli):
    listing = cli("list", "recipes").stdout
    for name in list_recipe_files():
        assert load_recipe(name).description in listing
    assert load_recipe("kitti-adverse").build_label_map().classes == KITTI_LABEL_MAP.classes


def test_a_recipe_extends_another(kitti):
    write_text(
        kitti / "training/label_2/000000.txt",
        format_kitti_line("Truck", (1, 2, 30, 40)) + format_kitti_line("Van", (1, 2, 30, 40)),
    )
    text = "extends: kitti-adverse\nclasses: {Vehicle: {labels: [Car, Van, Truck]}}\nconditions:\n  fog-low: null\n"
    suite = open_suite(write_text("custom.yaml", text + "  mist: {effect: fog, severity: 0.1}"), kitti)
    plan = suite.plan
    assert (plan.recipe, plan.quality_size, plan.labelling.get_class("Truck")) == ("custom", (640, 200), "Vehicle")
    assert "fog-low" not in plan.conditions and len(plan.conditions) == 10
    seed = plan.derive_effect_seed("mist", plan.frames_of("mist")[0])
    assert np.array_equal(suite.sample("mist", "000000").image, apply_effect("fog", make_scene(0)[0], 0.1, seed))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: advers", "Did you mean 'adverse'"),
        ("extends: custom.yaml", "extends itself"),
        ("extends: clear\ncondtions: {}", "unknown field `condtions`"),
        ("extends: clear\nclasses: [boat]", "none of the recipe's classes"),
        ("conditions: {../x: {}}", "needs a name of its own"),
        ("conditions: {x: {}, x: {}}", "'x' is given twice"),
        ("conditions: {original: {}}", "Name it `clear`"),
        ("conditions: {x: {effect: fog}}", "needs a `severity`"),
        ("conditions: {x: {severity: 1}}", "need an `effect`"),
        ("conditions: {x: {effect: fog, severity: {between: [0, 3]}}}", "from 0 to 1"),
        ("conditions: {x: {effect: 'gone.py:f'}}", r"gone\.py"),
        ("conditions: {x: {effect: 'albumentations:HorizontalFlip'}}", "labels would no longer fit"),
        ("conditions: {x: {effect: 'albumentations:RandomFog', options: {alpha: 1}}}", "Did you mean 'alpha_coef'"),
        ("conditions: {x: {effect: 'albumentations:RandomFog', severity: 1}}", "not a severity"),
    ],
)
def test_invalid_recipe_is_rejected(kitti, text, message):
    with pytest.raises(UserError, match=message):
        open_suite(write_text("custom.yaml", text), kitti)


def test_plugin_effect_is_seeded_isolated_and_fingerprinted(kitti):
    code = "import numpy as np\ndef noise(image, severity, seed, max_noise):\n"
    code += "    image += np.random.randint(0, max_noise, image.shape, 'uint8')\n    return image\n"
    write_text("effects.py", code)
    recipe = write_condition_recipe("{effect: 'effects.py:noise', options: {max_noise: 20}}")
    suite = open_suite(recipe, kitti)
    assert read_condition_pixels(suite) == read_condition_pixels(open_suite(generate(recipe, kitti, "out", workers=4)))
    sample = suite.sample("custom", "000000")
    assert np.array_equal(sample.clear, make_scene(0)[0]) and not np.array_equal(sample.image, sample.clear)
    write_text("effects.py", code.replace("+=", "-="))
    edited_suite = open_suite(recipe, kitti)
    assert edited_suite.plan.compute_fingerprint() != suite.plan.compute_fingerprint() and read_condition_pixels(
        edited_suite
    ) != read_condition_pixels(suite)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.random.default_rng().integers(0, 9, image.shape, 'uint8')", "is not deterministic"),
        ("image / 255", "must return uint8"),
        ("image[1:]", "must return uint8 of shape"),
        ("1 / 0", r"effects\.py, line 3\): ZeroDivisionError"),
    ],
)
def test_invalid_plugin_effect_is_rejected(kitti, body, message):
    write_text("effects.py", f"import numpy as np\ndef f(image, severity, seed):\n    return {body}\n")
    with pytest.raises(UserError, match=message):
        open_suite(write_condition_recipe("{effect: 'effects.py:f'}"), kitti)


@pytest.mark.parametrize("effect", ["albumentations:RandomRain", "albumentations:RandomFog", "imgaug:Snowflakes"])
def test_library_transform_is_seeded_per_image_and_versioned(kitti, effect):
    if not find_spec(library := effect.partition(":")[0]):
        pytest.skip(f"needs the {library} extra")
    recipe = write_condition_recipe(f"{{effect: '{effect}'}}")
    suite = open_suite(recipe, kitti)
    random.seed(1)
    assert read_condition_pixels(suite) == read_condition_pixels(open_suite(generate(recipe, kitti, "out", workers=4)))
    assert read_condition_pixels(suite) != read_condition_pixels(open_suite(recipe, kitti, seed=1))
    assert suite.plan.conditions["custom"].effect_version == __import__(library).__version__


def test_a_recipe_can_group_related_images(kitti):
    write_text("clips.csv", "image,clip\n000000,a\n000001,a\n000002,b\n000003,b\n")
    plan = open_suite(write_text("custom.yaml", "extends: clear\ngroups: clips.csv"), kitti).plan
    assert [frame.group for frame in plan.frames_of("clear")] == ["a", "a", "b", "b"]


def test_voc_foggy_rebuilds_the_published_set(real_data_directory):
    published = dict(csv.reader((real_data_directory / "data/lists/voc-foggy-betas.csv").read_text().splitlines()))
    suite = open_suite("voc-foggy", real_data_directory / "data/voc", seed=5)
    severities = suite.plan.conditions["foggy"].severity
    assert severities and severities == {name: float(published[name]) for name in severities}
    name = next(iter(severities))
    clear = cv2.imread(str(real_data_directory / f"data/voc/VOCdevkit/VOC2007/JPEGImages/{name}.jpg"))
    expected = cv2.imdecode(
        cv2.imencode(".jpg", apply_effect("haze", clear, severities[name]))[1], cv2.IMREAD_COLOR_RGB
    )
    assert np.array_equal(suite.sample("foggy", name).image, expected)
    assert np.array_equal(suite.sample("clear", name).image, clear[..., ::-1])


def test_missing_source_gives_a_partial_suite(real_data_directory):
    with pytest.raises(UserError, match="--source exdark=DIR"):
        open_suite("erup-table3", real_data_directory / "data/voc")
    suite = open_suite("erup-table3", {name: real_data_directory / "data" / name for name in ("voc", "rtts", "dawn")})
    assert list(suite.plan.conditions) == ["clear", "rtts", "dawn-fog"]
    assert suite.plan.partial == ("no images for exdark, dawn-sand, dawn-rain, dawn-snow",)
    assert suite.sample("dawn-fog", "foggy-046").clear is None


def test_image_subset_notes_exclude_the_condition_count(kitti):
    plan = open_suite("adverse", kitti, conditions=["clear"], limit=1).plan
    assert plan.partial == ("1 of 10 conditions", "1 of 4 images")
    assert plan.image_subset_notes == ("1 of 4 images",)


def test_only_a_synthetic_suite_with_an_external_effect_runs_external_code(kitti):
    write_text("effects.py", "def invert(image, severity, seed):\n    return 255 - image\n")
    recipe = write_condition_recipe("{effect: 'effects.py:invert'}")
    assert open_suite(recipe, kitti).runs_external_code
    assert not open_suite(generate(recipe, kitti, "out")).runs_external_code
    assert not open_suite("adverse", kitti).runs_external_code
