"""The loss of YOLOv8 and its successors: task-aligned assignment, complete IoU and distribution focal loss.

It equals Ultralytics' loss, but no shape depends on the values of the targets, so the host never waits for the device.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.ops.boxes import build_boxes, compute_centers

TERM_WEIGHTS = {"box": 7.5, "class": 0.5, "distribution": 1.5}
SCORE_EXPONENT, IOU_EXPONENT = 0.5, 6.0  # of the alignment between a prediction and a target
ALIGNMENT_EPSILON, IOU_EPSILON = 1e-9, 1e-7


class HeadBranch(NamedTuple):
    """How one branch of a head is trained."""

    loss_weight: float
    candidate_count: int  # the cells that each target claims
    is_one_to_one: bool = False  # whether a target keeps only its best cell


SINGLE_BRANCH = HeadBranch(1, 10)
ONE_TO_MANY_BRANCH, ONE_TO_ONE_BRANCH = HeadBranch(0.8, 10), HeadBranch(0.2, 7, True)  # of an end-to-end head


class CellGrid(NamedTuple):
    """The P cells of all levels of a head."""

    centers: Tensor  # P × (x, y), in cells of the level
    strides: Tensor  # P × 1
    min_target_size: float  # a smaller target is enlarged to this many pixels, so that it contains a center
    canvas_size: Tensor  # (width, height, width, height) of the input in pixels


def compute_yolov8_loss(
    distance_logits: Tensor, class_logits: Tensor, grid: CellGrid, targets: Tensor, branch: HeadBranch
) -> dict[str, Tensor]:
    """Return the weighted loss terms of one `branch` by name.

    Args:
        distance_logits: B × (4 · bins) × P, for the distances from a cell's center to the left, top, right and bottom
            edges. With one bin, they are the distances themselves.
        class_logits: B × classes × P.
        grid: The P cells.
        targets: As for `TrainableDetector.compute_loss`, with at least one row.
        branch: The assignment's settings, and the weight of all terms.
    """
    distance_logits = distance_logits.unflatten(1, (4, -1))
    bin_count = distance_logits.shape[2]
    if bin_count > 1:
        log_probabilities = distance_logits.log_softmax(2)
        bins = torch.arange(bin_count, device=targets.device)[:, None]
        distances = (log_probabilities.exp() * bins).sum(2).mT
    else:
        distances = distance_logits[:, :, 0].mT
    boxes = torch.cat([grid.centers - distances[..., :2], grid.centers + distances[..., 2:]], 2)

    matched_targets, weights = _assign_targets(boxes * grid.strides, class_logits, grid, targets, branch)
    target_boxes = matched_targets[..., 2:] / grid.strides
    target_distances = torch.cat([grid.centers - target_boxes[..., :2], target_boxes[..., 2:] - grid.centers], 2)
    labels = matched_targets[:, None, :, 1].long()
    class_targets = torch.zeros_like(class_logits).scatter_(1, labels, weights[:, None])

    # An unassigned box can have no height, and then a NaN gradient, which a weight of 0 would not remove.
    box_losses = 1 - _compute_complete_iou(boxes.where(weights[..., None] > 0, target_boxes), target_boxes)
    if bin_count > 1:
        distance_losses = _compute_distribution_losses(log_probabilities, target_distances.mT)
    else:
        distance_losses = ((distances - target_distances).abs() * grid.strides / grid.canvas_size).mean(2)
    totals = {
        "box": (box_losses * weights).sum(),
        "class": functional.binary_cross_entropy_with_logits(class_logits, class_targets, reduction="sum"),
        "distribution": (distance_losses * weights).sum(),
    }
    scale = branch.loss_weight / weights.sum().clamp(min=1)
    return {name: total * scale * TERM_WEIGHTS[name] for name, total in totals.items()}


@torch.no_grad()
def _assign_targets(
    boxes: Tensor, class_logits: Tensor, grid: CellGrid, targets: Tensor, branch: HeadBranch
) -> tuple[Tensor, Tensor]:
    """Return the row of `targets` (B × P × 6) and the weight (B × P) of each of `boxes`. A negative weighs 0."""
    image_indices, labels, xyxy = targets[:, 0].long().clamp(min=0), targets[:, 1].long(), targets[:, 2:]
    is_inside = _find_inner_cells(grid, xyxy) & (targets[:, :1] >= 0)
    # With one row for each coordinate, the IoU reads contiguous memory.
    boxes_by_target = boxes.mT.contiguous().index_select(0, image_indices).mT
    ious = _compute_complete_iou(xyxy[:, None], boxes_by_target).clamp(min=0).where(is_inside, 0)
    alignments = class_logits[image_indices, labels].sigmoid() ** SCORE_EXPONENT * ious**IOU_EXPONENT

    def reduce_by_image(values: Tensor, reduction: str) -> Tensor:
        """Reduce N × P `values` to B × P. An image without targets gets zeros."""
        indices = image_indices[:, None].expand_as(values)
        return values.new_zeros(boxes.shape[:2]).scatter_reduce_(0, indices, values, reduction, include_self=False)

    # A cell that several targets claim goes to the first target of its image with the highest IoU.
    target_indices = torch.arange(len(targets), device=targets.device)[:, None]
    is_claimed = _mask_largest(alignments, branch.candidate_count) & is_inside
    is_contested = reduce_by_image(is_claimed.int(), "sum")[image_indices] > 1
    has_max_iou = ious == reduce_by_image(ious, "amax")[image_indices]
    best_indices = reduce_by_image(target_indices.where(has_max_iou, len(targets)), "amin")
    is_positive = torch.where(is_contested, best_indices[image_indices] == target_indices, is_claimed)
    if branch.is_one_to_one:
        is_positive &= _mask_largest(alignments.where(is_positive, 0), 1)

    # The weights of a target are its alignments, scaled so that the largest equals its highest IoU.
    alignments, ious = alignments.where(is_positive, 0), ious.where(is_positive, 0)
    weights = alignments * ious.amax(1, keepdim=True) / (alignments.amax(1, keepdim=True) + ALIGNMENT_EPSILON)
    return targets[reduce_by_image(target_indices.where(is_positive, 0), "amax")], reduce_by_image(weights, "amax")


def _find_inner_cells(grid: CellGrid, xyxy: Tensor) -> Tensor:
    """Return N × P: whether each of the boxes `xyxy` contains the center of each cell of `grid`."""
    sizes = (xyxy[:, 2:] - xyxy[:, :2]).clamp(min=grid.min_target_size)
    left, top, right, bottom = build_boxes(compute_centers(xyxy), sizes).split(1, dim=1)
    x, y = (grid.centers * grid.strides).unbind(1)
    return (left < x) & (x < right) & (top < y) & (y < bottom)


def _mask_largest(values: Tensor, count: int) -> Tensor:
    """Return a mask of the `count` largest `values` in each row."""
    return torch.zeros_like(values, dtype=torch.bool).scatter_(1, values.topk(count, dim=1).indices, True)


def _compute_complete_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return the complete IoU of xyxy boxes that broadcast. torchvision's version indexes with a mask."""
    (l1, t1, r1, b1), (l2, t2, r2, b2) = boxes.unbind(-1), other_boxes.unbind(-1)
    w1, h1, w2, h2 = r1 - l1, b1 - t1 + IOU_EPSILON, r2 - l2, b2 - t2 + IOU_EPSILON
    intersection = (r1.minimum(r2) - l1.maximum(l2)).relu() * (b1.minimum(b2) - t1.maximum(t2)).relu()
    iou = intersection / (w1 * h1 + w2 * h2 - intersection + IOU_EPSILON)
    squared_diagonal = (r1.maximum(r2) - l1.minimum(l2)).square() + (b1.maximum(b2) - t1.minimum(t2)).square()
    squared_center_distance = ((l2 + r2 - l1 - r1).square() + (t2 + b2 - t1 - b1).square()) / 4
    aspect_error = (2 / math.pi * ((w2 / h2).atan() - (w1 / h1).atan())).square()
    aspect_weight = (aspect_error / (1 - iou + aspect_error + IOU_EPSILON)).detach()
    return iou - squared_center_distance / (squared_diagonal + IOU_EPSILON) - aspect_weight * aspect_error


def _compute_distribution_losses(log_probabilities: Tensor, distances: Tensor) -> Tensor:
    """Return B × P: the cross-entropy of B × 4 × bins × P with the two bins around each of `distances`, B × 4 × P."""
    distances = distances.clamp(0, log_probabilities.shape[2] - 1.01)[:, :, None]
    lower_bins = distances.long()
    lower, upper = log_probabilities.gather(2, torch.cat([lower_bins, lower_bins + 1], 2)).split(1, dim=2)
    return -lower.lerp(upper, distances - lower_bins).mean((1, 2))
