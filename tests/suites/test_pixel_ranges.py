"""Source images with more than 8 bits per channel."""

from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from tests.support import write_text
from weatherbench import open_suite
from weatherbench.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)
WIDE_PIXELS = PIXELS.astype(np.uint16)


def write_source(*arrays, suffix="png"):
    write_text("data/classes.txt", "car")
    Path("data/images").mkdir()
    for index, array in enumerate(arrays):
        bgr = array if array.ndim == 2 else array[..., [2, 1, 0, 3][: array.shape[2]]]
        assert cv2.imwrite(f"data/images/{index}.{suffix}", bgr)
        write_text(f"data/labels/{index}.txt", "0 0.5 0.5 0.2 0.2")
    return "data"


def get_first_image(*arguments, **options):
    return next(iter(open_suite(*arguments, **options))).image


@pytest.mark.parametrize(("bit_count", "suffix"), [(8, "png"), (10, "tif"), (12, "png"), (12, "ppm"), (14, "png")])
def test_underfilled_16_bit_data_needs_its_range(bit_count, suffix):
    source = write_source(WIDE_PIXELS << (bit_count - 8), suffix=suffix)
    with pytest.raises(UserError, match=f"{bit_count}-bit data.*--pixel-range"):
        open_suite("clear", source)
    assert np.array_equal(get_first_image("clear", source, pixel_range=2**bit_count - 1), PIXELS)


@pytest.mark.parametrize("limit", [None, 1])
def test_true_16_bit_data_may_hold_a_dark_frame(limit):
    source = write_source(WIDE_PIXELS * 16, WIDE_PIXELS * 257)
    assert np.array_equal(get_first_image("clear", source, limit=limit), PIXELS // 16)


@pytest.mark.parametrize("channel_count", [1, 3, 4])
def test_float_tiff_from_0_to_1_needs_no_option(channel_count):
    values = {1: PIXELS[..., 0], 3: PIXELS, 4: np.dstack([PIXELS, np.full((24, 40), 255)])}[channel_count]
    source = write_source(values.astype(np.float32) / 255, suffix="tif")
    assert np.array_equal(get_first_image("clear", source), PIXELS[..., [0, 0, 0]] if channel_count == 1 else PIXELS)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_other_values_need_their_range(dtype):
    source = write_source(PIXELS.astype(dtype) - 100, suffix="tif")
    with pytest.raises(UserError, match="--pixel-range"):
        open_suite("clear", source)
    assert np.array_equal(get_first_image("clear", source, pixel_range=(-100, 155)), PIXELS)


@pytest.mark.parametrize("values", [PIXELS[..., 0], PIXELS[..., 0] / np.float32(255)], ids=["uint8", "float32"])
def test_tiff_orientation_is_applied(values):
    source = write_source(values, suffix="tif")
    PIL.Image.fromarray(values).save("data/images/0.tif", tiffinfo={0x0112: 6})
    assert np.array_equal(get_first_image("clear", source)[..., 0], np.rot90(PIXELS[..., 0], -1))


@pytest.mark.parametrize("pixel_range", [12, 1023, 0, (5, 5), (0, 1, 2), float("nan"), "4095"])
def test_impossible_range_is_refused(pixel_range):
    source = write_source(WIDE_PIXELS * 16)
    with pytest.raises(UserError, match=r"pixel.range"):
        get_first_image("clear", source, pixel_range=pixel_range)


def test_range_is_part_of_the_fingerprint_however_it_is_given(cli):
    source, recipe = write_source(WIDE_PIXELS * 16), write_text("recipe.yaml", "extends: clear\npixel_range: 4095")
    cli("generate", "clear", "--source", source, "--pixel-range", "0,4095", "--out", "out")
    assert np.array_equal(get_first_image("out"), PIXELS)
    fingerprints = open_suite("out").plan.compute_condition_fingerprints()
    assert fingerprints == open_suite(recipe, source).plan.compute_condition_fingerprints()
    assert fingerprints != open_suite(recipe, source, pixel_range=16383).plan.compute_condition_fingerprints()


def test_restored_images_use_the_source_range_only_if_they_need_one():
    from weatherbench.methods.preprocessors.directory import load_restored_directory

    sample = next(iter(open_suite("clear", write_source(WIDE_PIXELS * 16), pixel_range=4095)))
    Path("restored/clear").mkdir(parents=True)
    for factor in (16, 257):
        cv2.imwrite("restored/clear/0.png", WIDE_PIXELS[..., ::-1] * factor)
        assert np.array_equal(load_restored_directory("restored").model(sample), PIXELS)
