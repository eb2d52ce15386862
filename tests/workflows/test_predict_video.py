import json
import re
import shlex
import tracemalloc
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.support import BLOCKS, Blocks, make_scene, save_image
from tests.videos import read_video, write_video
from weatherbench import UserError, load_method, predict

SCENES = [make_scene(2 * index) for index in range(30)]  # even scenes have one size
IMAGES = [image for image, _ in SCENES]


def read_results():
    return json.loads(Path("out/predictions.json").read_text("utf-8"))


def get_frame_boxes(results, frame_index):
    boxes = sorted(row["bbox"] for row in results if row["frame_index"] == frame_index)
    return [(x, y, x + width, y + height) for x, y, width, height in boxes]


@pytest.fixture
def blocks():
    return load_method(detector=Blocks(), device="cpu")


def test_each_frame_keeps_its_boxes_and_time(cli):
    milliseconds = np.cumsum([0, *np.random.default_rng(0).integers(20, 200, len(IMAGES) - 1)]).tolist()
    path = write_video(Path("at 12:30.mkv"), IMAGES, milliseconds=milliseconds)
    cli("predict", path, "--detector", BLOCKS, "--out", "out")
    results = read_results()
    for index, (_, boxes) in enumerate(SCENES):
        assert get_frame_boxes(results, index) == [box for _, box in boxes]
    assert [row["seconds"] for row in results[::3]] == [time / 1000 for time in milliseconds]
    assert {row["file_name"] for row in results} == {path.name}
    assert read_video(Path("out/at 12:30.mp4").absolute())[1] == milliseconds
    with av.open("out/at 12:30.mp4") as container:  # what browsers play
        context = container.streams.video[0].cctx
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p")


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.ts"])
def test_b_frames_keep_their_times(blocks, name):
    blurred = cv2.GaussianBlur(IMAGES[0], (0, 0), 2)
    path = write_video(Path(name), [blurred[:, left : left + 96].copy() for left in range(14)], codec="libx264")
    with av.open(name) as container:
        assert av.video.frame.PictureType.B in [frame.pict_type for frame in container.decode(video=0)]
    predict(path, blocks, "out")
    assert read_video("out/a.mp4")[1] == list(range(0, 1400, 100))


def test_odd_size_is_padded_and_colors_are_kept():
    image = np.zeros((33, 49, 3), np.uint8)
    image[:, :24], image[:, 24:] = (200, 40, 40), (30, 180, 60)
    method = load_method(preprocessor=lambda image: 255 - image, detector="none", device="cpu")
    predict(write_video(Path("odd.mp4"), [image] * 3), method, "out")
    frames, _ = read_video("out/odd.mp4")
    assert np.shape(frames) == (3, 34, 98, 3)
    columns = [10, 36, 59, 85]
    np.testing.assert_allclose(frames[2][16, columns].astype(int), np.hstack([image, 255 - image])[16, columns], atol=5)


class FixedBox:
    classes = ("Car",)

    def __call__(self, image):
        height, width = image.shape[:2]
        return np.array([[width / 4, height / 2, width / 2, height]]), np.array([0.9]), np.array([0])


@pytest.mark.parametrize(
    ("preprocessed_size", "view", "expected_size"),
    [
        ((640, 64), "side-by-side", (2560, 128)),
        ((1920, 192), "side-by-side", (3840, 192)),
        ((640, 64), "output", (1920, 192)),
    ],
)
def test_large_panels_are_reduced_only_if_the_preprocessed_image_is_smaller(preprocessed_size, view, expected_size):
    method = load_method(preprocessor=lambda image: cv2.resize(image, preprocessed_size), detector=FixedBox())
    predict(write_video(Path("a.mp4"), [np.zeros((192, 1920, 3), np.uint8)]), method, "out", view=view)
    assert get_frame_boxes(read_results(), 0) == [(480, 96, 960, 192)]
    (frame,), _ = read_video("out/a.mp4")
    assert frame.shape[1::-1] == expected_size
    height = len(frame)
    columns = np.flatnonzero(frame[3 * height // 4, -10 * height :, 1] > 100)  # the box's edges in the right panel
    np.testing.assert_allclose(columns[[0, -1]], [2.5 * height, 5 * height - 1], atol=1)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_rotation_is_applied(blocks, degrees, is_mirrored):
    image, boxes = SCENES[0]
    # A player rotates counterclockwise by `degrees`, and then mirrors.
    stored_image = np.ascontiguousarray(np.rot90(image[:, ::-1] if is_mirrored else image, -degrees // 90))
    path = write_video(Path("phone.mp4"), [stored_image] * 2, orientation=(degrees, is_mirrored))
    if not is_mirrored:
        np.testing.assert_array_equal(read_video(path)[0][0], image)
    predict(path, blocks, "out")
    assert get_frame_boxes(read_results(), 1) == [box for _, box in boxes]
    assert read_video("out/phone.mp4")[0][0].shape == image.shape


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_truncated_video_fails_after_writing_the_decoded_frames(blocks, name, codec):
    path = write_video(Path(name), IMAGES, codec=codec)
    assert predict(path, blocks, "out").image_count == len(IMAGES)
    complete_results = read_results()
    with av.open(name) as container:
        packet = list(container.demux())[20]
    path.write_bytes(path.read_bytes()[: packet.pos + packet.size // 2])
    with pytest.raises(UserError, match=f"{name} is truncated or damaged"):
        predict(path, blocks, "out")
    results = read_results()
    assert 5 < len(read_video("out/a.mp4")[0]) == results[-1]["frame_index"] + 1 < len(IMAGES)
    assert results[:15] == complete_results[:15]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_longer_audio_is_not_truncation(blocks, name):
    path = write_video(Path(name), IMAGES[:5], codec="libx264", audio_seconds=4)
    assert predict(path, blocks, "out").image_count == 5


def test_joined_files_with_different_sizes_form_one_video(blocks):
    parts = [write_video(Path(f"{index}.ts"), [make_scene(index)[0]] * 16, codec="libx264") for index in range(2)]
    Path("joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    predict("joined.ts", blocks, "out")
    assert read_video("out/joined.mp4")[1] == list(range(0, 3200, 100))


@pytest.mark.parametrize("byte_count", [0, 100])
def test_video_without_frames_writes_nothing(blocks, byte_count):
    path = write_video(Path("a.mp4"), IMAGES[:2])
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match=r"a\.mp4 (is truncated|has no video stream)"):
        predict(path, blocks, "out")
    assert [path.name for path in Path("out").glob("[!.]*")] == []


@pytest.mark.parametrize(("effect", "expected_count"), [("fog", 1), ("snow", 3)])
def test_fog_is_steady_and_snow_varies_by_frame(effect, expected_count):
    frames = set()
    method = load_method(preprocessor=lambda image: frames.add(image.tobytes()) or image, detector="none", device="cpu")
    predict(write_video(Path("a.mp4"), IMAGES[:1] * 3), method, "out", effect=effect, severity=0.5)
    assert len(frames - {IMAGES[0].tobytes()}) == expected_count


class ManyBoxes:
    classes = ("Car",)

    def __call__(self, image):
        return np.tile([1.0, 2.0, 30.0, 40.0], (200, 1)), np.linspace(0.01, 0.2, 200), np.zeros(200, np.int64)


def test_memory_does_not_grow_with_the_frame_count():
    method = load_method(preprocessor=np.copy, detector=ManyBoxes(), device="cpu")
    peak_bytes = {}
    for frame_count in (2, 60, 400):  # the first call imports modules
        path = write_video(Path("a.mp4"), IMAGES[:1] * frame_count)
        tracemalloc.start()
        output = predict(path, method, "out", workers=2, batch_size=2)
        peak_bytes[frame_count] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert output.detection_count == 400 * 200
    # The further frames' pixels would take 10 MB, their JSON 10 MB, and their detections as arrays 3 MB.
    assert peak_bytes[400] - peak_bytes[60] < 1_000_000


@pytest.mark.usefixtures("small_street_splits")
def test_examples_of_the_manual_run(cli):
    save_image(Path("photo.jpg"), IMAGES[0])
    save_image(Path("photos/a.png"), IMAGES[1])
    write_video(Path("drive.mp4"), IMAGES[:2])
    page = (Path(__file__).parents[2] / "docs/predict.md").read_text("utf-8")
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    for language, text in blocks:
        if language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                cli(*shlex.split(line)[1:])
    assert all(Path(name).exists() for name in ("dehazed/a.png", "rainy/drive.mp4", "photo.pdf", "figure.pdf"))
