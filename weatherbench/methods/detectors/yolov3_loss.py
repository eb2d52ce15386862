"""YOLOv3's box decoding, and the target assignment and loss of IA-YOLO and GDIP.

No shape depends on the values of the targets, so the host never waits for the device: terms are masked, not selected.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.ops.boxes import build_boxes, compute_areas, compute_centers

POSITIVE_IOU = 0.3  # an anchor with a higher IoU with a ground-truth box is a positive
IGNORED_IOU = 0.5  # a negative with at least this IoU has no objectness loss
LABEL_SMOOTHING = 0.01
GIOU_EPSILON = 1e-7
MAX_LOG_SIZE = 10  # e to this power, times an anchor, is far larger than any image and still finite


class DetectionLevel(NamedTuple):
    """The output at one stride."""

    logits: Tensor  # B × anchors × rows × columns × (x, y, width, height, objectness, classes...), float32
    anchors: Tensor  # anchors × (width, height), in pixels
    stride: int

    def decode_boxes(self) -> Tensor:
        """Return the predicted boxes as B × anchors × rows × columns × xyxy, in pixels."""
        rows, columns = (torch.arange(length, device=self.logits.device) for length in self.logits.shape[2:4])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
        centers = (self.logits[..., :2].sigmoid() + cells) * self.stride
        return build_boxes(centers, self.logits[..., 2:4].clamp(max=MAX_LOG_SIZE).exp() * self.anchors[:, None, None])


def _compute_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return the IoU of two tensors of xyxy boxes that broadcast against each other."""
    (l1, t1, r1, b1), (l2, t2, r2, b2) = boxes.unbind(-1), other_boxes.unbind(-1)
    intersection = (r1.minimum(r2) - l1.maximum(l2)).clamp_(min=0) * (b1.minimum(b2) - t1.maximum(t2)).clamp_(min=0)
    return intersection / ((r1 - l1) * (b1 - t1) + (r2 - l2) * (b2 - t2) - intersection)


def _compute_giou_loss(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return 1 − generalized IoU of xyxy boxes that broadcast. torchvision's version indexes with a mask."""
    (start1, end1), (start2, end2) = boxes.chunk(2, -1), other_boxes.chunk(2, -1)
    intersection = _multiply_lengths((end1.minimum(end2) - start1.maximum(start2)).relu())
    union = _multiply_lengths(end1 - start1) + _multiply_lengths(end2 - start2) - intersection
    enclosure = _multiply_lengths(end1.maximum(end2) - start1.minimum(start2))
    return 1 - intersection / (union + GIOU_EPSILON) + (enclosure - union) / (enclosure + GIOU_EPSILON)


def _multiply_lengths(sizes: Tensor) -> Tensor:
    """Return the areas of `sizes`, … × (width, height). The gradient of `Tensor.prod` reads its input on the host."""
    widths, heights = sizes.unbind(-1)
    return widths * heights


def _find_center_cells(level: DetectionLevel, xyxy: Tensor) -> Tensor:
    """Return N × (column, row): the cell that contains the center of each box."""
    row_count, column_count = level.logits.shape[2:4]
    columns, rows = (compute_centers(xyxy) / level.stride).long().unbind(1)
    return torch.stack([columns.clamp(0, column_count - 1), rows.clamp(0, row_count - 1)], dim=1)


def assign_anchors(levels: list[DetectionLevel], xyxy: Tensor) -> Tensor:
    """Return a mask, N × levels × anchors, of the anchors in `levels` that are positives for the N boxes `xyxy`.

    Each anchor is centered on the box's cell. Every box gets at least the anchor with the highest IoU.
    """
    centers = torch.stack([(_find_center_cells(level, xyxy) + 0.5) * level.stride for level in levels], dim=1)[
        :, :, None
    ]
    sizes = torch.stack([level.anchors for level in levels])
    ious = _compute_iou(build_boxes(centers, sizes), xyxy[:, None, None]).flatten(1)
    return (ious > POSITIVE_IOU).scatter(1, ious.argmax(1, keepdim=True), True).unflatten(1, sizes.shape[:2])


def compute_yolov3_loss(levels: list[DetectionLevel], targets: Tensor, long_edge: int) -> dict[str, Tensor]:
    """Return the loss terms of the outputs `levels` by name, each a mean over images.

    `targets` is as for `TrainableDetector.compute_loss`, and `long_edge` is that of the input in pixels.
    """
    image_indices, labels, xyxy = targets[:, 0].long(), targets[:, 1], targets[:, 2:]
    assigned = assign_anchors(levels, xyxy) & (image_indices >= 0)[:, None, None]
    image_indices = image_indices.clamp(min=0)
    logits = torch.cat([level.logits.flatten(1, 3) for level in levels], dim=1)  # B × P × outputs
    boxes = torch.cat([level.decode_boxes().flatten(1, 3) for level in levels], dim=1)
    image_count, prediction_count = logits.shape[:2]

    # Each target has one candidate prediction for each anchor. The last target gets a candidate that several claim.
    candidates = image_indices[:, None] * prediction_count + _find_candidates(levels, xyxy)
    target_indices = torch.arange(xyxy.shape[0], device=xyxy.device)[:, None]
    matched_targets = target_indices.new_full((image_count * prediction_count,), -1).scatter_reduce_(
        0, candidates.flatten(), target_indices.where(assigned.flatten(1), -1).flatten(), "amax"
    )
    is_positive = matched_targets[candidates] == target_indices
    is_ignored = _find_ignored_predictions(levels, boxes.detach(), image_indices, xyxy, assigned)

    def select_candidates(values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, candidates.flatten()).unflatten(0, candidates.shape)

    size_weights = 2 - compute_areas(xyxy) / long_edge**2
    box_losses = size_weights[:, None] * _compute_giou_loss(select_candidates(boxes), xyxy[:, None])
    totals = {
        "box": box_losses.where(is_positive, 0).sum(),
        "objectness": _compute_objectness_loss(logits[..., 4].flatten(), matched_targets >= 0, is_ignored.flatten()),
        "class": _compute_class_losses(select_candidates(logits)[..., 5:], labels).where(is_positive, 0).sum(),
    }
    return {name: total / image_count for name, total in totals.items()}


def _find_candidates(levels: list[DetectionLevel], xyxy: Tensor) -> Tensor:
    """Return N × anchors of all levels: the index, among an image's predictions, of those at each box's center."""
    candidates, level_start = [], 0
    for level in levels:
        anchor_count, row_count, column_count = level.logits.shape[1:4]
        columns, rows = _find_center_cells(level, xyxy).split(1, dim=1)
        anchor_indices = torch.arange(anchor_count, device=xyxy.device)
        candidates.append(level_start + (anchor_indices * row_count + rows) * column_count + columns)
        level_start += anchor_count * row_count * column_count
    return torch.cat(candidates, dim=1)


def _compute_class_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return N × anchors: the cross-entropy of `logits` (N × anchors × classes) with the N smoothed `labels`."""
    class_count = logits.shape[2]
    one_hot_labels = (labels[:, None, None] == torch.arange(class_count, device=labels.device)).to(logits.dtype)
    smoothed_labels = ((1 - LABEL_SMOOTHING) * one_hot_labels + LABEL_SMOOTHING / class_count).expand_as(logits)
    return functional.binary_cross_entropy_with_logits(logits, smoothed_labels, reduction="none").sum(2)


def _compute_objectness_loss(logits: Tensor, is_positive: Tensor, is_ignored: Tensor) -> Tensor:
    """Return the summed focal loss of `logits`, without the negatives in `is_ignored`."""
    labels = is_positive.to(logits.dtype)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return (cross_entropy * (labels - logits.sigmoid()).square()).masked_fill(is_ignored & ~is_positive, 0).sum()


def _find_ignored_predictions(
    levels: list[DetectionLevel], boxes: Tensor, image_indices: Tensor, xyxy: Tensor, assigned: Tensor
) -> Tensor:
    """Return B × P: whether each of `boxes` (B × P × 4) overlaps a target of its image that its level is assigned."""
    level_masks = zip(levels, assigned.any(2).split(1, dim=1), strict=True)
    is_assigned = torch.cat([mask.expand(-1, math.prod(level.logits.shape[1:4])) for level, mask in level_masks], dim=1)
    # With one row for each coordinate, the IoU reads contiguous memory.
    boxes_by_target = boxes.mT.contiguous().index_select(0, image_indices).mT
    is_overlapping = (_compute_iou(boxes_by_target, xyxy[:, None]) >= IGNORED_IOU) & is_assigned
    return boxes.new_zeros(boxes.shape[:2]).index_add_(0, image_indices, is_overlapping.to(boxes.dtype)) > 0
