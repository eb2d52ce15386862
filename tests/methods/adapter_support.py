"""Utilities for the tests of the detector adapters."""

import numpy as np
import onnx
import torch
from msgspec import structs

from weatherbench.ops.resize import get_image_size


def detect_image(method, image):
    size = get_image_size(image)
    return method.detect(method.upload_batch([method.resize_input(image, size)]), size)[0]


@torch.inference_mode()
def detect_with_limit(method, image, max_detections):
    """Return the adapter's own output for `image`, before `Method.detect` truncates it."""
    batch = method.upload_batch([method.resize_input(image, get_image_size(image))])
    return method.batch_detector.detect(batch, structs.replace(method.inference, max_detections=max_detections))[0]


def create_image(width, height):
    """Return random 8 × 8 blocks whose three channels have different ranges."""
    blocks = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), dtype=np.uint8)
    return (blocks // np.uint8([1, 2, 3])).repeat(8, 0).repeat(8, 1)


def assert_detections_match(actual, xyxy, scores, labels, *, box_tolerance=0.05):
    """Assert that `actual` has the expected detections, in any order: near-equal scores can swap."""
    assert len(actual.scores) == len(scores) > 0, f"expected scores {scores}, got {actual.scores}"
    is_match = (
        (np.abs(actual.xyxy[:, None] - np.asarray(xyxy)).max(2) <= box_tolerance)
        & (np.abs(actual.scores[:, None] - np.asarray(scores)) <= 1e-4)
        & (actual.labels[:, None] == np.asarray(labels))
    )
    assert is_match.any(0).all() and is_match.any(1).all()


def save_onnx_model(graph, **metadata):
    """Save `graph`, in ONNX's text syntax, as model.onnx and return its spec."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {graph}')
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "model.onnx")
    return "onnx:model.onnx"
