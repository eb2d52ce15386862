"""torchvision detectors with random weights, compared with the library's own output."""

import pytest
import torch
from torchvision import models

from tests.methods.adapter_support import assert_detections_match, create_image, detect_image, detect_with_limit
from weatherbench import load_method

IMAGE = create_image(128, 128)
FASTER_RCNN = "fasterrcnn_mobilenet_v3_large_320_fpn"


def mock_published_weights(monkeypatch, name, **options):
    """Make torchvision load random weights for `name`, and return its model with those weights and `options`."""
    torch.manual_seed(0)
    state_dict = models.get_model(name, weights_backbone=None).state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: state_dict)
    return models.get_model(name, weights="DEFAULT", **options).eval()


def test_model_keeps_its_own_nms_iou(monkeypatch):
    options = {"box_score_thresh": 0.001, "box_detections_per_img": 300, "min_size": 128, "max_size": 128}
    model = mock_published_weights(monkeypatch, FASTER_RCNN, **options)
    method = load_method(detector=f"torchvision:{FASTER_RCNN}", imgsz=120)
    assert (method.inference.nms_iou, method.inference.imgsz) == (0.5, 128)
    with torch.no_grad():
        (expected,) = model([torch.from_numpy(IMAGE).permute(2, 0, 1) / 255])
    assert_detections_match(detect_image(method, IMAGE), expected["boxes"], expected["scores"], expected["labels"])

    assert len(detect_with_limit(method, IMAGE, 600).scores) == 600
    assert method.batch_detector.model.rpn.post_nms_top_n() == 600


def test_one_stage_model_follows_max_detections(monkeypatch):
    mock_published_weights(monkeypatch, "ssdlite320_mobilenet_v3_large")
    method = load_method(detector="torchvision:ssdlite320_mobilenet_v3_large", conf=0.5)
    assert method.inference.nms_iou == pytest.approx(0.55)
    detect_with_limit(method, IMAGE, 900)
    assert method.batch_detector.model.topk_candidates == 900
