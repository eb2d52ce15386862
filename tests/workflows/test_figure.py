import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from tests.support import BLOCKS, Blocks, make_scene, save_image, write_text
from weatherbench import UserError, load_method, open_suite, plot_figure
from weatherbench.ops.visualization import CLASS_COLORS

needs_poppler = pytest.mark.skipif(not shutil.which("pdfimages"), reason="needs pdfimages and pdftotext")
RECIPE = "conditions:\n  clear: {}\n  foggy: {effect: fog, severity: 0.3}\n"


def read_pixels(path):
    return np.asarray(PIL.Image.open(path).convert("RGB"))


def extract_images(pdf_path):
    subprocess.run(["pdfimages", "-all", pdf_path, "extracted"], check=True)
    paths = sorted(Path().glob("extracted-*"))
    assert {path.suffix for path in paths} == {".png"}  # a JPEG stream would keep its suffix
    return list(map(read_pixels, paths))


def extract_text(pdf_path):
    return subprocess.run(["pdftotext", pdf_path, "-"], check=True, capture_output=True, text=True).stdout


def find_panel(figure, image):
    """Return the left and top of the best match of `image` in `figure`, and the pixels there."""
    left, top = cv2.minMaxLoc(cv2.matchTemplate(figure, image, cv2.TM_SQDIFF))[2]
    return left, top, figure[top : top + image.shape[0], left : left + image.shape[1]]


def make_noise(width, height):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture
def inverter():
    return load_method(preprocessor=lambda image: 255 - image, detector="none", name="_50% $x$", device="cpu")


@needs_poppler
def test_pdf_embeds_each_image_unchanged_and_titles_as_text(inverter):
    images = [make_noise(1243, 375), make_noise(97, 131)]
    plot_figure([save_image(Path("a.png"), images[0]), images[1]], [inverter], "a.pdf", row_titles=["wide", "tall"])
    for actual, expected in zip(extract_images("a.pdf"), [images[0], ~images[0], images[1], ~images[1]], strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert {"Input", "_50% $x$", "wide", "tall"} <= set(extract_text("a.pdf").splitlines())


@pytest.mark.parametrize(("width", "height", "inches"), [(333, 101, 7), (250, 187, 3.3), (641, 77, 6.875)])
def test_png_holds_each_image_unchanged(inverter, width, height, inches):
    images = [make_noise(width, height), make_noise(width, 2 * height)[height - 9 :]]
    figure = read_pixels(plot_figure(images, [inverter], "a.png", width=inches))
    positions = []
    for image in (images[0], ~images[0], images[1], ~images[1]):
        left, top, actual = find_panel(figure, image)
        np.testing.assert_array_equal(actual, image)
        positions.append((top, left))
    assert positions == sorted(positions)


def test_boxes_lie_on_the_objects():
    image, boxes = make_scene(0)
    image = image.repeat(8, axis=0).repeat(8, axis=1)
    figure = read_pixels(plot_figure([image], [load_method(detector=Blocks())], "a.png", show_input=False, width=3))
    _, _, panel = find_panel(figure, image)
    for name, box in boxes:
        left, top, right, bottom = (8 * value for value in box)
        rows, columns = np.nonzero((panel == CLASS_COLORS[sorted(Blocks.classes).index(name)]).all(axis=2))
        np.testing.assert_allclose(
            [columns.min(), rows.min(), columns.max(), rows.max()], [left, top, right, bottom], atol=2
        )


@needs_poppler
def test_suite_rows_by_condition_and_id(cli, kitti):
    suite = open_suite(write_text("mine.yaml", RECIPE), kitti)
    methods = ["--preprocessor", "none", "--preprocessor", "clahe", "--detector", BLOCKS]
    titles = ["--title", "Baseline", "--title", "Ours"]
    cli(
        "figure", "foggy/000002", "000001.png", "--suite", "mine.yaml", "--source", kitti, *methods, *titles, "--scores"
    )
    images = extract_images("figure.pdf")
    assert len(images) == 3 * 4
    for row, key in enumerate([("foggy", "000002"), ("clear", "000001"), ("foggy", "000001")]):
        sample = suite.sample(*key)
        preprocessed = load_method(preprocessor="clahe", detector="none").preprocess(sample)
        np.testing.assert_array_equal(images[4 * row :][:4], [sample.image, sample.image, preprocessed, sample.clear])
    text = extract_text("figure.pdf")
    score = max(Blocks()(suite.sample("clear", "000001").image)[1])
    for expected in ("Baseline", "Ours", "Ground truth", "foggy", "Pedestrian", f"{score:.2f}"):
        assert expected in text


def test_only_an_unedited_figure_is_replaced(inverter):
    for _ in range(2):
        path = plot_figure([make_noise(40, 30)], [inverter], "a.pdf")
    path.write_bytes(path.read_bytes() + b"% edited")
    with pytest.raises(UserError, match="was edited"):
        plot_figure([make_noise(40, 30)], [inverter], "a.pdf")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name image files"),
        (["photo.png", "--out", "a.jpg"], "must be a .pdf or .png"),
        (["photo.png", "--title", "a", "--title", "b"], "titles must have 1 items, got 2"),
        (["photo.png", "--conditions", "clear"], "--conditions needs --suite"),
        (["photo.png", "--width", 0.2], "too small for 2 columns"),
        (["fogy/000001", "--suite", "mine.yaml", "--source", "kitti"], "foggy"),
        (["foggy/000009", "--suite", "mine.yaml", "--source", "kitti"], "000009"),
        (["000001", "--suite", "mine.yaml", "--source", "kitti", "--effect", "fog"], "apply to image files"),
        (
            ["000001", "--suite", "mine.yaml", "--source", "kitti", "--out", "kitti/training/image_2/a.png"],
            "among the data set's images",
        ),
    ],
)
def test_invalid_arguments(cli, kitti, arguments, message):
    save_image(Path("photo.png"), make_scene(0)[0])
    write_text("mine.yaml", RECIPE)
    assert message in cli("figure", *arguments, "--detector", BLOCKS, fails=True).stderr
    assert not Path("figure.pdf").exists()
