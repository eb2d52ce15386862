"""Checkpoints and ONNX exports that Ultralytics writes, compared with its own predictions."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest
import torch
import yaml
from PIL import Image

from tests.device_work import count_device_work
from tests.methods.adapter_support import assert_detections_match, create_image, detect_image, detect_with_limit
from weatherbench import UserError, load_method, open_suite
from weatherbench.methods.detectors.ultralytics import import_ultralytics
from weatherbench.methods.weights import open_weights

pytestmark = pytest.mark.filterwarnings("ignore")

IMGSZ = 128
IMAGE = create_image(IMGSZ, IMGSZ)


@pytest.fixture(autouse=True)
def block_network(monkeypatch):
    """Replace name resolution and connections with a mock, and fail the test if anything calls it."""
    network_call = Mock(side_effect=AssertionError("network access"))
    monkeypatch.setattr("socket.getaddrinfo", network_call)
    monkeypatch.setattr("socket.socket.connect", network_call)
    import_ultralytics()
    monkeypatch.setattr("ultralytics.utils.downloads.get_github_assets", network_call)
    yield
    network_call.assert_not_called()


def save_checkpoint(head="Detect", class_count=1, **config):
    """Save a five-layer model with random weights as tiny.pt, and return it as Ultralytics loads it."""
    from ultralytics import RTDETR, YOLO

    backbone = [[-1, 1, "Conv", [16, 3, 2]] for _ in range(5)]
    config |= {"nc": class_count, "backbone": backbone, "head": [[[2, 3, 4], 1, head, ["nc"]]]}
    Path("tiny.yaml").write_text(yaml.safe_dump(config))
    torch.manual_seed(0)
    model_class = RTDETR if head == "RTDETRDecoder" else YOLO
    wrapper = model_class("tiny.yaml")
    network = wrapper.model
    for name, parameter in network.model[-1].named_parameters():
        if name.endswith("bias") or not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    for layer in network.train().modules():
        layer.momentum = 1  # one forward pass then calibrates every batch norm
    with torch.no_grad():
        network(torch.from_numpy(IMAGE).permute(2, 0, 1).expand(2, -1, -1, -1) / 255)
    wrapper.ckpt = {"train_args": {"imgsz": IMGSZ}}
    wrapper.save("tiny.pt")
    return model_class("tiny.pt")


def export_model(model, **options):
    return f"onnx:{model.export(format='onnx', imgsz=options.pop('imgsz', IMGSZ), **options)}"


def assert_equals_predict(method, model, image, box_tolerance=0.05, **options):
    expected = model(Image.fromarray(image), conf=method.inference.conf, imgsz=method.inference.imgsz, **options)
    boxes = expected[0].boxes
    xyxy = boxes.xyxy.numpy().clip(0, image.shape[1::-1] * 2)
    assert_detections_match(detect_image(method, image), xyxy, boxes.conf, boxes.cls, box_tolerance=box_tolerance)


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"nms": False}])
def test_export_without_nms_equals_predict(options):
    model = save_checkpoint()
    method = load_method(detector=export_model(model, **options))
    assert (method.inference.imgsz, method.inference.nms_iou) == (IMGSZ, 0.7)
    assert_equals_predict(method, model, IMAGE)


@pytest.mark.parametrize("options", [{}, {"dynamic": True, "batch": 2}])
def test_embedded_nms_applies_the_recorded_thresholds(options):
    model = save_checkpoint()
    spec = export_model(model, nms=True, conf=0.9, iou=0.45, **options)
    method = load_method(detector=spec)
    assert (method.inference.conf, method.inference.nms_iou) == (0.001, 0.45)
    assert_equals_predict(method, model, IMAGE, iou=0.45)
    assert_equals_predict(load_method(detector=spec, nms_iou=0.8), model, IMAGE, iou=0.8)


@pytest.mark.parametrize("options", [{"nms": True}, {"nms": False}, {"nms": False, "dynamic": True}])
def test_exported_max_det_is_recorded_and_never_exceeded_silently(options):
    model = save_checkpoint(end2end=True)
    method = load_method(detector=export_model(model, max_det=5, **options))
    assert method.inference.max_detections == 5
    assert_equals_predict(method, model, IMAGE, max_det=5, nms=None if options["nms"] else False)
    with pytest.raises(UserError, match=r"max_det=5.*max_det=400"):
        detect_with_limit(method, IMAGE, 400)


def test_embedded_nms_with_unknown_thresholds_is_rejected():
    spec = export_model(save_checkpoint())
    exported = onnx.load("tiny.onnx")
    onnx.helper.set_model_props(exported, {"names": "['car']", "args": "{'nms': True}"})
    onnx.save(exported, "tiny.onnx")
    with pytest.raises(UserError, match="without nms=True"):
        load_method(detector=spec)


def test_checkpoint_with_two_heads_uses_the_default_head_of_predict():
    model = save_checkpoint(end2end=True)
    model.model.end2end = True
    model.save("tiny.pt")
    assert_equals_predict(load_method(detector="ultralytics:tiny.pt"), model, IMAGE)


def test_end_to_end_head_follows_max_detections():
    model = save_checkpoint(class_count=2, end2end=True)
    model.model.end2end = True
    model.model.fuse()
    model.save("tiny.pt")
    assert len(detect_with_limit(load_method(detector="ultralytics:tiny.pt"), IMAGE, 320).scores) == 320


def test_rtdetr_checkpoint_and_export_equal_predict():
    model = save_checkpoint("RTDETRDecoder", class_count=2)
    for spec in ("ultralytics:tiny.pt", export_model(model)):
        method = load_method(detector=spec)
        assert (method.inference.imgsz, method.inference.nms_iou) == (IMGSZ, None)
        assert_equals_predict(method, model, IMAGE)
        assert_equals_predict(method, model, create_image(2 * IMGSZ, IMGSZ))


@pytest.mark.parametrize("path", ["o'brien/it's.pt", "yolov5n.pt"])
def test_checkpoint_path_is_not_rewritten(path):
    save_checkpoint()
    Path(path).parent.mkdir(exist_ok=True)
    shutil.copy("tiny.pt", path)
    expected_hash = load_method(detector="ultralytics:tiny.pt").info.detector.sha256
    assert load_method(detector=f"ultralytics:{path}").info.detector.sha256 == expected_hash


def test_imgsz_is_rounded_up_to_the_stride():
    model = save_checkpoint()
    for spec in ("ultralytics:tiny.pt", export_model(model, dynamic=True)):
        method = load_method(detector=spec, imgsz=140)
        assert method.inference.imgsz == 160
        assert_equals_predict(method, model, create_image(160, 96))


def test_checkpoint_has_one_hash_in_evaluation_and_training():
    from ultralytics import YOLO

    YOLO("yolov8n.yaml").save("stock.pt")
    training_component = open_weights("ultralytics:stock.pt", None).detector.load_for_inference()
    assert load_method(detector="ultralytics:stock.pt").info.detector.sha256 == training_component.info.sha256


@pytest.mark.parametrize("options", [{}, {"nms": True}])
def test_reference_detector_export_equals_predict(real_data_directory, options):
    from ultralytics import YOLO

    model = YOLO(shutil.copy(real_data_directory / "reference/yolov8n-kitti-sample.pt", "reference.pt"))
    spec = export_model(model, imgsz=(224, 640), **options)
    method = load_method(detector=spec, conf=0.2)
    image = next(iter(open_suite("clear", real_data_directory / "data/kitti", limit=1))).image
    assert_equals_predict(method, model, image, box_tolerance=1.5)


def test_rtdetr_does_not_wait_for_the_device():
    save_checkpoint("RTDETRDecoder")
    method = load_method(detector="ultralytics:tiny.pt", device="cpu")
    images = torch.rand(2, 3, IMGSZ, IMGSZ)
    with torch.no_grad(), count_device_work() as work:
        method.batch_detector.compute_candidates(images, method.inference)
    assert work.synchronizations == {}
