"""Our loss for Ultralytics' stock detectors, against Ultralytics' own."""

import pytest
import torch

from weatherbench.methods.detectors.networks import build_detector
from weatherbench.ops.boxes import convert_xyxy_to_cxcywh
from weatherbench.training.data.batches import PADDING_TARGET

IMAGE_COUNT, WIDTH, HEIGHT = 3, 96, 64


def sample_targets(count):
    """Return crowded boxes of all sizes, one of them twice, in the first and the last image."""
    corners = torch.rand(count, 2, 2) * torch.tensor([WIDTH, HEIGHT])
    starts, ends = corners.aminmax(dim=1)
    image_indices = (torch.randint(2, (count, 1)) * (IMAGE_COUNT - 1)).sort(dim=0).values
    targets = torch.cat([image_indices, torch.randint(3, (count, 1)), starts, ends + 1], 1)
    return torch.cat([targets[:1], targets])


def compute_reference_loss(model, images, targets):
    from ultralytics.cfg import get_cfg

    model.args = get_cfg()
    boxes = convert_xyxy_to_cxcywh(targets[:, 2:]) / torch.tensor([WIDTH, HEIGHT] * 2)
    labels = {"batch_idx": targets[:, 0], "cls": targets[:, 1], "bboxes": boxes}
    return model.init_criterion()(model(images.contiguous(memory_format=torch.channels_last)), labels)[0] / len(images)


@pytest.mark.parametrize("architecture", ["yolov8n", "yolov10n", "yolo26n"])
def test_loss_and_gradient_equal_those_of_ultralytics(architecture):
    pytest.importorskip("ultralytics")
    torch.manual_seed(0)
    detector = build_detector("ultralytics", {"architecture": architecture}, ["a", "b", "c"])
    for target_count, is_training in ((0, True), (3, True), (25, True), (25, False)):
        detector.train(is_training)
        images, targets = torch.rand(IMAGE_COUNT, 3, HEIGHT, WIDTH, requires_grad=True), sample_targets(target_count)
        terms = detector.compute_loss(images, torch.cat([targets, torch.tensor([PADDING_TARGET] * 2)]))
        actual, expected = torch.stack(list(terms.values())), compute_reference_loss(detector.model, images, targets)
        assert expected.all() == bool(target_count)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-7)
        actual_gradient, expected_gradient = (torch.autograd.grad(loss.sum(), images)[0] for loss in (actual, expected))
        assert (actual_gradient - expected_gradient).norm() <= 1e-3 * expected_gradient.norm()
