import json
import os
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch

import weatherbench
from tests.support import BLOCKS, Blocks, make_scene, save_image, write_text
from weatherbench import UserError, load_method, open_suite, predict
from weatherbench.utils.output_directory import STAGING_DIRECTORY


def read_results(directory="out"):
    return json.loads((Path(directory) / "predictions.json").read_text("utf-8"))


def read_pixels(path):
    return np.asarray(PIL.Image.open(path))


def list_file_contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def convert_to_xywh(boxes):
    return sorted([left, top, right - left, bottom - top] for _, (left, top, right, bottom) in boxes)


def invert_image(image):
    return 255 - image


class Invert(torch.nn.Module):
    def forward(self, images):
        return 1 - images


@pytest.fixture
def blocks():
    return load_method(detector=Blocks(), device="cpu")


@pytest.fixture
def photo():
    return save_image(Path("photo.png"), make_scene(0)[0])


@pytest.mark.usefixtures("small_street_splits")
def test_predict_and_method_call_equal_eval():
    suite = open_suite("streets-adverse", conditions=["clear"], limit=2, image_format="png")
    method = load_method("erup@streets-adverse", device="cpu")
    run = weatherbench.evaluate(suite, method, out="run", batch_size=1)
    samples = list(suite)
    for sample in samples:
        save_image(Path(f"images/{sample.frame.id}.png"), sample.image)
    predict("images", method, "out", batch_size=1)

    expected, actual = json.loads(Path("run/predictions/clear.json").read_text()), read_results()
    assert len(expected) > 10
    assert [(row["bbox"], row["score"]) for row in actual] == [(row["bbox"], row["score"]) for row in expected]
    classes = run.truths["clear"].classes
    assert [row["category_name"] for row in actual] == [classes[row["category_id"] - 1] for row in expected]
    rows = [row for row in actual if row["file_name"] == f"{samples[0].frame.id}.png"]
    xyxy, scores, labels = method(samples[0].image)
    np.testing.assert_allclose(scores, [row["score"] for row in rows], atol=1e-5)
    np.testing.assert_allclose(
        np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]), [row["bbox"] for row in rows], atol=0.01
    )
    assert [method.classes[label] for label in labels] == [row["category_name"] for row in rows]


def test_score_reads_the_category_names_of_predict(cli, kitti):
    class ReversedBlocks(Blocks):
        classes = Blocks.classes[::-1]

        def __call__(self, image):
            return super().__call__(image[..., ::-1])

    paths = sorted(kitti.glob("training/image_2/*.png"))[:4]
    predict(paths, load_method(detector=ReversedBlocks()), "out", view="none")
    assert {row["category_id"] for row in read_results() if row["category_name"] == "Car"} == {3}
    record = json.loads(cli("score", "--predictions", "out/predictions.json", "--source", kitti, "--json").stdout)
    assert [condition["map50"] for condition in record["conditions"].values()] == [1]


def test_effect_renders_the_pixels_of_a_suite(cli, kitti):
    write_text("wet.yaml", "conditions:\n  wet: {effect: rain, severity: 0.5}\n")
    expected = open_suite("wet.yaml", kitti, seed=3, image_format="png").sample("wet", "000001").image
    path = kitti / "training/image_2/000001.png"
    cli("predict", path, "--effect", "rain", "--severity", 0.5, "--seed", 3, "--out", "out")
    np.testing.assert_array_equal(read_pixels("out/000001.png"), expected)
    assert not np.array_equal(expected, read_pixels(path))


def test_directory_results_have_names_and_source_pixels(cli):
    for index in range(11):  # two sizes alternate, so batches reorder them
        save_image(Path(f"photos/{'day' if index < 5 else 'night'}/{index:02d}.png"), make_scene(index)[0])
    write_text("photos/notes.txt", "not an image")
    write_text("photos/._00.png", "a macOS resource fork")
    Path("photos/day/cycle").symlink_to("..")
    output = cli("predict", "photos", "--detector", BLOCKS, "--class-map", "Cyclist=Pedestrian", "--out", "out").stdout
    assert "images: 11, detections: 33" in output
    for index in range(11):
        rows = [row for row in read_results() if row["image_id"] == index + 1]
        (file_name,) = {row["file_name"] for row in rows}
        assert file_name == f"{'day' if index < 5 else 'night'}/{index:02d}.png"
        assert sorted(row["bbox"] for row in rows) == convert_to_xywh(make_scene(index)[1])
        categories = [(row["category_id"], row["category_name"]) for row in sorted(rows, key=lambda row: row["bbox"])]
        assert categories == [(1, "Car"), (2, "Pedestrian"), (2, "Pedestrian")]
        assert read_pixels(f"out/{file_name}").shape == make_scene(index)[0].shape


@pytest.mark.parametrize("preprocessor", [invert_image, lambda image: 1 - image / 255, Invert()])
def test_preprocessor_without_detector(photo, preprocessor):
    method, image = load_method(preprocessor=preprocessor, detector="none", device="cpu"), read_pixels(photo)
    output = predict(photo, method, "out")
    np.testing.assert_array_equal(read_pixels(output.annotated_paths["photo.png"]), np.hstack([image, 255 - image]))
    assert read_results() == []
    predict(photo, method, "out", view="output")
    np.testing.assert_array_equal(read_pixels("out/photo.png"), 255 - image)
    with pytest.raises(UserError, match="has no detector"):
        method(photo)


def test_boxes_are_drawn_on_the_preprocessed_panel_above_the_threshold(photo):
    image, boxes = make_scene(0)
    method = load_method(preprocessor=np.copy, detector=Blocks(), device="cpu")
    predict(photo, method, "out")
    input_panel, output_panel = np.hsplit(read_pixels("out/photo.png"), 2)
    np.testing.assert_array_equal(input_panel, image)
    for _, (left, _, right, bottom) in boxes:
        is_changed = (output_panel != image).any(axis=2)
        assert is_changed[bottom - 1, left:right].all()
        assert not is_changed[bottom, left:right].any()
    predict(photo, method, "out", plot_conf=0.99)
    np.testing.assert_array_equal(read_pixels("out/photo.png"), np.hstack([image, image]))
    assert len(read_results()) == 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_orientation_is_applied(blocks, suffix):
    image, boxes = make_scene(0)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    path = save_image(Path(f"phone.{suffix}"), np.rot90(image), exif=exif, quality=100, subsampling=0, lossless=True)
    output = predict(path, blocks, "out")
    assert sorted(row["bbox"] for row in read_results()) == convert_to_xywh(boxes)
    assert read_pixels(output.annotated_paths[path.name]).shape == image.shape
    for argument in (path, str(path), PIL.Image.open(path), image, PIL.Image.fromarray(image).convert("RGBA")):
        assert sorted(blocks(argument).xyxy.tolist()) == [list(box) for _, box in boxes]
    assert image.flags.writeable


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((3, 8, 8), np.uint8), "H × W × 3"),
        (PIL.Image.new("I;16", (8, 8)), "more than 8 bits"),
        ("missing.png", "Cannot read missing.png"),
    ],
)
def test_method_call_rejects_invalid_images(blocks, argument, message):
    with pytest.raises(UserError, match=message):
        blocks(argument)


def test_colliding_names_get_distinct_outputs(blocks):
    names = ["a/x.bmp", "a/x.png", "a/x.tif", "a/X.PNG", "a/x-2.png", "b/x.png", os.fsdecode(b"b/caf\xe9.png")]
    for index, name in enumerate(names):
        save_image(Path(name), make_scene(index)[0])
    output = predict(["a", "b", "a/x.png"], blocks, "out", plot_conf=1)
    assert len({str(path).lower() for path in output.annotated_paths.values()}) == output.image_count == len(names)
    for index, name in enumerate([*names[:-1], "b/caf%E9.png"]):
        np.testing.assert_array_equal(read_pixels(output.annotated_paths[name]), make_scene(index)[0])
        assert name in {row["file_name"] for row in read_results()}


@pytest.mark.parametrize("name", ["photo.png", "predictions.json"])
def test_only_unedited_outputs_are_replaced(blocks, photo, name):
    notes, path = write_text("out/notes.txt", "mine"), write_text(f"out/{name}", "mine")
    with pytest.raises(UserError, match=f"{name} is there already and is not an output"):
        predict(photo, blocks, "out")
    assert list_file_contents("out") == {notes: b"mine", path: b"mine"}
    path.unlink()
    write_text(f"out/{STAGING_DIRECTORY}/photo.png", "left by a killed process")
    predict(photo, blocks, "out")
    predict(photo, blocks, "out", effect="fog", severity=0.5)
    path.write_bytes(path.read_bytes() + b" ")
    contents = list_file_contents("out")
    with pytest.raises(UserError, match="was edited"):
        predict(photo, blocks, "out")
    assert list_file_contents("out") == contents
    assert notes.read_text() == "mine"
    assert not Path("out", STAGING_DIRECTORY).exists()


def test_outputs_neither_replace_nor_become_inputs(blocks, photo):
    for _ in range(2):
        assert predict(".", blocks, "out").image_count == 1
    for source, directory in ((photo, "."), ("out/photo.png", "out")):
        with pytest.raises(UserError, match="would replace an input"):
            predict(source, blocks, directory)


def test_file_name_as_out_is_rejected(blocks, photo):
    with pytest.raises(UserError, match="must be a directory"):
        predict(photo, blocks, "result.JPG")
    assert not Path("result.JPG").exists()


def test_call_without_any_output_keeps_earlier_predictions(blocks, photo):
    path = predict(photo, blocks, "out").predictions_path
    expected_content = path.read_bytes()
    with pytest.raises(UserError, match="no output"):
        predict(photo, load_method(preprocessor="stretch", detector="none"), "out", view="none")
    assert path.read_bytes() == expected_content


def test_damaged_image_leaves_earlier_outputs_unchanged(blocks):
    save_image(Path("photos/a.png"), make_scene(0)[0])
    predict("photos", blocks, "out")
    contents = list_file_contents("out")
    path = save_image(Path("photos/b.jpg"), make_scene(1)[0])
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(UserError, match=r"b\.jpg is truncated"):
        predict("photos", blocks, "out", effect="fog", severity=1)
    assert list_file_contents("out") == contents


def test_12_bit_image_needs_a_pixel_range(blocks):
    image, boxes = make_scene(0)
    cv2.imwrite("raw.png", image[..., ::-1].astype(np.uint16) << 4)
    for run_method in (blocks, lambda path: predict(path, blocks, "out")):
        with pytest.raises(UserError, match="12-bit"):
            run_method("raw.png")
    predict("raw.png", blocks, "out", pixel_range=4095, view="none")
    assert sorted(row["bbox"] for row in read_results()) == convert_to_xywh(boxes)
    assert not Path("out/raw.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "missing.png does not exist"),
        (["empty"], "empty contains no image or video"),
        (["photo.png", "--effect", "fog"], "needs a --severity, from 0 to 1"),
        (["photo.png", "--effect", "fog", "--severity", 2], "must be from 0 to 1"),
        (["photo.png", "--severity", 1], "there is no effect"),
        (["photo.png", "--effect", "visibility", "--severity", 50], "needs depth"),
        (["photo.png", "--plot-conf", 25], "plot_conf must be in"),
        (["photo.png", "--class-map", "Cat=Car"], "Cat"),
        (["photo.png", "--conf", "0.5", "--plot-conf", "0.1"], "plot_conf is 0.1, but conf is 0.5"),
        (["photo.png", "--detector", "none"], "one method, got 2"),
    ],
)
def test_invalid_arguments_write_nothing(cli, photo, arguments, message):
    Path("empty").mkdir()
    assert message in cli("predict", *arguments, "--detector", BLOCKS, "--out", "out", fails=True).stderr
    assert not Path("out").exists()
