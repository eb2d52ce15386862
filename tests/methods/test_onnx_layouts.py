"""ONNX detectors that a config file describes, and YOLOv5's and YOLOX's output layouts."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import yaml

from tests.device_work import count_device_work
from tests.methods.adapter_support import create_image, detect_image, save_onnx_model
from weatherbench import UserError, load_method
from weatherbench.methods.detectors.onnx_classes import COCO_CLASSES
from weatherbench.methods.onnx_model import OnnxModel

CONFIG = {
    "layout": "yolox",
    "channel_order": "bgr",
    "value_range": [0, 255],
    "padding": {"value": 114, "image_position": "top-left"},
    "classes": ["car", "person"],
}
CELL_COUNT = 12 * 8 + 6 * 4 + 3 * 2  # of a 96 × 64 input at strides 8, 16 and 32


def write_config(**changes):
    config = {key: value for key, value in (CONFIG | changes).items() if value is not None}
    Path("model.onnx.yaml").write_text(yaml.safe_dump(config))


def save_detector(rows, **config_changes):
    """Save a model with a 96 × 64 input and the constant output `rows`, with its config file, and return its spec."""
    shape, values = f"1,{rows.shape[0]},{rows.shape[1]}", ",".join(f"{value:f}" for value in rows.ravel())
    write_config(**config_changes)
    return save_onnx_model(f"""(float[1,3,64,96] image) => (float[{shape}] output) {{
        output = Constant<value = float[{shape}] {{{values}}}>()
    }}""")


def create_yolox_rows():
    """Return a person at column 3 and row 1 of stride 16: centered at (56, 20), and 32 × 8 pixels."""
    rows = np.zeros((CELL_COUNT, 7))
    rows[96 + 1 * 6 + 3] = [0.5, 0.25, np.log(2), np.log(0.5), 0.5, 0, 0.8]
    return rows


def create_yolov5_rows(row_count=3 * CELL_COUNT):
    rows = np.tile([48.0, 32, 10, 10, 0, 0, 0], (row_count, 1))
    rows[:2] = [[56, 20, 32, 8, 0.5, 0, 0.8], [57, 20, 32, 8, 0.4, 0, 0.8]]  # NMS removes the second
    return rows


@pytest.mark.parametrize(("layout", "rows"), [("yolox", create_yolox_rows()), ("yolov5", create_yolov5_rows())])
@pytest.mark.parametrize(
    ("image_position", "expected_box"), [("top-left", [80, 32, 144, 48]), ("center", [80, 16, 144, 32])]
)
def test_boxes_are_decoded_to_source_pixels(layout, rows, image_position, expected_box):
    spec = save_detector(rows, layout=layout, padding={"value": 114, "image_position": image_position})
    detections = detect_image(load_method(detector=spec), create_image(192, 96))
    np.testing.assert_allclose(detections.xyxy, [expected_box], atol=1e-3)
    assert detections.scores == pytest.approx([0.4]) and detections.labels.tolist() == [1]
    assert len(detect_image(load_method(detector=spec, conf=0.6), create_image(192, 96)).scores) == 0


@pytest.mark.parametrize(
    ("changes", "expected_pixel", "expected_padding"),
    [
        ({}, [255, 51, 0], [114] * 3),
        ({"channel_order": "rgb", "value_range": [-1, 1]}, [-1, -0.6, 1], [114 / 127.5 - 1] * 3),
        ({"mean": [55, 1, 4], "std": [2, 5, 1]}, [100, 10, -4], [29.5, 22.6, 110]),
    ],
)
def test_model_input_follows_the_config(monkeypatch, changes, expected_pixel, expected_padding):
    method, inputs, run = load_method(detector=save_detector(create_yolox_rows(), **changes)), [], OnnxModel.run
    monkeypatch.setattr(OnnxModel, "run", lambda model, image: inputs.append(image) or run(model, image))
    detect_image(method, np.full((48, 96, 3), [0, 51, 255], np.uint8))
    np.testing.assert_allclose(inputs[0][:, 47, 95], expected_pixel, atol=1e-4)
    np.testing.assert_allclose(inputs[0][:, 48, 0], expected_padding, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "changes", "expected_message"),
    [
        (create_yolov5_rows(), {}, "has 378 rows, but `layout: yolox`"),
        (create_yolov5_rows(CELL_COUNT), {}, "Use `layout: yolov5`"),
        (create_yolox_rows(), {"layout": "yolov5"}, "use `layout: yolox`"),
        (create_yolov5_rows() / [96, 64, 96, 64, 1, 1, 1], {"layout": "yolov5"}, "not fractions"),
        (create_yolox_rows() - [0, 0, 0, 0, 5, 0, 0], {}, "sigmoid"),
        (create_yolox_rows(), {"classes": "coco"}, r"does not fit 80 classes \(expected N × 85\)"),
        (create_yolox_rows(), {"layout": "boxes-scores-labels"}, "must have the outputs"),
        (create_yolox_rows(), {"channel_order": None}, "missing required field `channel_order`"),
        (create_yolox_rows(), {"padding": {"value": 114}}, "missing required field `image_position`"),
        (create_yolox_rows(), {"value_range": [1, 1]}, "MIN < MAX"),
        (create_yolox_rows(), {"stride": [8]}, "unknown field `stride`"),
        (create_yolox_rows(), {"channel_order": "BGR"}, "channel_order.*docs/onnx.md lists"),
        (create_yolox_rows(), {"imgsz": 640}, "Remove imgsz"),
    ],
)
def test_config_that_is_incomplete_or_contradicts_the_output_is_rejected(rows, changes, expected_message):
    with pytest.raises(UserError, match=expected_message):
        detect_image(load_method(detector=save_detector(rows, **changes)), create_image(96, 64))


def test_layout_is_not_inferred_without_a_config_file():
    spec = save_detector(create_yolov5_rows())
    Path("model.onnx.yaml").unlink()
    onnx.helper.set_model_props(model := onnx.load("model.onnx"), {"names": "['car', 'person']", "stride": "32"})
    onnx.save(model, "model.onnx")
    with pytest.raises(UserError, match=r"state `layout`.* in .*model\.onnx\.yaml"):
        detect_image(load_method(detector=spec), create_image(96, 64))


def test_hash_covers_the_conventions_but_not_their_formatting():
    spec = save_detector(create_yolox_rows(), nms_iou=0.65, license="MIT", trained_on="COCO")
    info = load_method(detector=spec).info
    assert (info.inference.nms_iou, info.detector.licence, info.detector.trained_on) == (0.65, "MIT", "COCO")
    assert info.detector.config["channel_order"] == "bgr"
    path = Path("model.onnx.yaml")
    path.write_bytes(f"\ufeff# a comment\n{path.read_text()}".replace("\n", "\r\n").encode())
    assert load_method(detector=spec).info == info
    for changes in ({"channel_order": "rgb"}, {"classes": ["person", "car"]}):
        write_config(nms_iou=0.65, **changes)
        assert load_method(detector=spec).info.detector.sha256 != info.detector.sha256


def test_coco_classes_equal_those_of_torchvision():
    from torchvision.models.detection import FCOS_ResNet50_FPN_Weights

    categories = FCOS_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]
    assert list(COCO_CLASSES) == [name for name in categories if name != "N/A"]


def test_detector_copies_a_batch_from_the_device_once():
    method, batch = load_method(detector=save_detector(create_yolox_rows())), torch.rand(4, 3, 64, 96)
    with count_device_work() as work:
        assert len(method.batch_detector.detect(batch, method.inference)) == 4
    assert work.synchronizations == {"cpu": 1}
