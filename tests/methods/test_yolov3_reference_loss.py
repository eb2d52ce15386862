"""The masked YOLOv3 loss equals a loop over the targets."""

import pytest
import torch
from torch.nn import functional
from torchvision.ops import box_iou, generalized_box_iou_loss

from weatherbench.methods.detectors.yolov3 import ANCHORS
from weatherbench.methods.detectors.yolov3_loss import DetectionLevel, compute_yolov3_loss
from weatherbench.training.data.batches import PADDING_TARGET

IMAGE_COUNT, HEIGHT, WIDTH, CLASS_COUNT = 3, 96, 160, 4


def list_positives(levels, xyxy):
    """Return the (level, anchor, row, column) of each prediction that is trained on the box `xyxy`."""
    ious = {}
    for level_index, level in enumerate(levels):
        cell = (xyxy[:2] + xyxy[2:]) / 2 // level.stride
        for anchor_index, size in enumerate(level.anchors):
            center = (cell + 0.5) * level.stride
            anchor_box = torch.cat([center - size / 2, center + size / 2])
            ious[level_index, anchor_index, int(cell[1]), int(cell[0])] = box_iou(anchor_box[None], xyxy[None]).item()
    return [key for key, iou in ious.items() if iou > 0.3] or [max(ious, key=ious.get)]


def compute_reference_loss(levels, targets):
    terms = {"box": 0, "objectness": 0, "class": 0}
    for level_index, level in enumerate(levels):
        boxes, positives = level.decode_boxes(), {}
        objectness_labels, objectness_weights = torch.zeros(boxes.shape[:4]), torch.ones(boxes.shape[:4])
        for target in targets:
            image, xyxy = int(target[0]), target[2:]
            for target_level, *prediction in list_positives(levels, xyxy):
                if target_level == level_index:
                    positives[image, *prediction] = target
                    ious = box_iou(boxes[image].view(-1, 4), xyxy[None]).view(boxes.shape[1:4])
                    objectness_weights[image][ious >= 0.5] = 0
        for index, (_, label, *xyxy) in positives.items():
            objectness_labels[index] = objectness_weights[index] = 1
            size_weight = 2 - (xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1]) / WIDTH**2
            terms["box"] += size_weight * generalized_box_iou_loss(boxes[index], torch.stack(xyxy))
            labels = 0.99 * functional.one_hot(label.long(), CLASS_COUNT) + 0.01 / CLASS_COUNT
            terms["class"] += functional.binary_cross_entropy(level.logits[index][5:].sigmoid(), labels) * CLASS_COUNT
        probabilities = level.logits[..., 4].sigmoid()
        cross_entropy = functional.binary_cross_entropy(probabilities, objectness_labels, reduction="none")
        terms["objectness"] += (objectness_weights * (objectness_labels - probabilities) ** 2 * cross_entropy).sum()
    return {name: total / IMAGE_COUNT for name, total in terms.items()}


@pytest.mark.parametrize("padding_row_count", [0, 24])
def test_loss_and_gradients_match_reference(padding_row_count):
    torch.manual_seed(padding_row_count)
    levels = [
        DetectionLevel(
            torch.randn(IMAGE_COUNT, 3, HEIGHT // stride, WIDTH // stride, 5 + CLASS_COUNT, requires_grad=True),
            anchors,
            stride,
        )
        for anchors, stride in zip(torch.tensor(ANCHORS).float().view(3, 3, 2), (8, 16, 32), strict=True)
    ]
    corners = (torch.rand(40, 2, 2) * torch.tensor([WIDTH, HEIGHT])).sort(1).values.flatten(1)
    images = torch.tensor([0, 2]).repeat_interleave(20)  # image 1 has no target
    targets = torch.column_stack([images, torch.randint(CLASS_COUNT, (40,)), corners])
    padded_targets = torch.cat([targets, torch.tensor(PADDING_TARGET).expand(padding_row_count, 6)])
    results = compute_yolov3_loss(levels, padded_targets, WIDTH), compute_reference_loss(levels, targets)
    torch.testing.assert_close(*results, rtol=1e-5, atol=0)
    logits = [level.logits for level in levels]
    torch.testing.assert_close(*(torch.autograd.grad(sum(terms.values()), logits) for terms in results))
