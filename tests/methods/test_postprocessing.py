"""The selection of detections, with torchvision's NMS as the oracle."""

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, nms

from weatherbench.methods.detectors.postprocessing import CANDIDATES_PER_DETECTION, select_candidates, select_detections
from weatherbench.structures.method_info import InferenceSettings


@pytest.fixture(autouse=True, params=[True, False], ids=["cpu", "device"])
def _select_kernels(request, monkeypatch):
    monkeypatch.setattr("weatherbench.torch_utils.devices.uses_cpu_kernels", lambda tensor: request.param)


def detect_image(xyxy, class_scores, inference):
    return select_detections(select_candidates(xyxy[None], class_scores[None], inference)[0].numpy(), inference, True)


def create_boxes(box_count, spread):
    """Return `box_count` boxes of 10 × 10 pixels whose top left corners are uniform in [0, `spread`)."""
    torch.manual_seed(0)
    top_left = spread * torch.rand(box_count, 2)
    return torch.cat([top_left, top_left + 10], dim=1)


@pytest.mark.parametrize("spread", [5, 30, 300])
def test_early_termination_equals_full_nms(spread):
    xyxy, scores = create_boxes(2000, spread), 0.1 + torch.randperm(2000) / 3000
    actual = detect_image(xyxy, scores[:, None], InferenceSettings(nms_iou=0.5, max_detections=50))
    assert actual.xyxy.tolist() == xyxy[nms(xyxy, scores, 0.5)[:50]].tolist()


@pytest.mark.parametrize("spread", [5, 30, 300])
def test_nms_suppresses_only_within_a_class(spread):
    box_count, class_count = 500, 3
    xyxy = create_boxes(box_count, spread)
    scores = 0.1 + torch.randperm(box_count * class_count) / 3000
    actual = detect_image(xyxy, scores.view(box_count, -1), InferenceSettings(nms_iou=0.5, max_detections=200))

    candidates, labels = xyxy.repeat_interleave(class_count, dim=0), torch.arange(class_count).repeat(box_count)
    expected_indices = batched_nms(candidates, scores, labels, 0.5)[:200]
    assert actual.xyxy.tolist() == candidates[expected_indices].tolist()
    assert actual.scores.tolist() == scores[expected_indices].tolist()
    assert actual.labels.tolist() == labels[expected_indices].tolist()


def test_candidates_are_exact_for_ties_and_beyond_their_limit():
    """The images have more candidates than the limit, fewer, and none."""
    inference, xyxy = InferenceSettings(conf=0.25, max_detections=2), create_boxes(300, 100)
    scores = torch.randint(9, (3, 300, 3)) / 8
    scores[1, 20:], scores[2] = 0, 0.25
    tables = select_candidates(xyxy.expand(3, -1, -1), scores, inference).numpy()
    for table, image_scores in zip(tables, scores.tolist(), strict=True):
        rows = [
            [*box, score, label]
            for box, box_scores in zip(xyxy.tolist(), image_scores, strict=True)
            for label, score in enumerate(box_scores)
            if score > 0.25
        ]
        expected_rows = sorted(rows, key=lambda row: -row[4])[: 2 * CANDIDATES_PER_DETECTION]
        assert np.column_stack(select_detections(table, inference, False)).tolist() == expected_rows


@pytest.mark.parametrize("value", [torch.nan, -torch.nan])
def test_a_nan_score_reaches_the_validation(value):
    scores = torch.full((500, 1), 0.5)
    scores[-1] = value
    assert not np.isfinite(detect_image(create_boxes(500, 300), scores, InferenceSettings(max_detections=1)).scores[0])
