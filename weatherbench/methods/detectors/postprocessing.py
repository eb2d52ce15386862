"""Padding before a one-stage detector's network, and the selection of detections after it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from weatherbench.metrics.predictions import BOX_DECIMALS, SCORE_DECIMALS
from weatherbench.ops.boxes import clip_boxes
from weatherbench.ops.nms import apply_nms
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import InferenceSettings
from weatherbench.torch_utils import devices

CANDIDATES_PER_DETECTION = 100  # NMS considers this many boxes for each one that it may keep


def pad_to_canvas(images: Tensor, canvas: Size, value: float) -> tuple[Tensor, Tensor]:
    """Center `images` (B × 3 × H × W) on a `canvas` filled with `value`.

    Returns:
        The padded images, and the xyxy offset in pixels that the padding adds to a box.
    """
    padding_x, padding_y = canvas.width - images.shape[3], canvas.height - images.shape[2]
    left, top = padding_x // 2, padding_y // 2
    padded_images = functional.pad(images, (left, padding_x - left, top, padding_y - top), value=value)
    return padded_images, build_xyxy_vector(left, top, images.device)


def build_xyxy_vector(x: float, y: float, device: torch.device) -> Tensor:
    """Return (`x`, `y`, `x`, `y`) as float32. It is filled on `device`, since an upload would wait for its work."""
    return torch.stack([torch.full((2,), value, dtype=torch.float32, device=device) for value in (x, y)], 1).flatten()


def get_padded_size(images: Tensor, stride: int) -> Size:
    """Return the size of `images` (B × 3 × H × W), rounded up to multiples of `stride`."""
    return Size(images.shape[3], images.shape[2]).round_up_to_stride(stride)


def build_detections(xyxy: Tensor, scores: Tensor, labels: Tensor) -> Detections:
    """Copy `xyxy` (N × 4), `scores` (N) and `labels` (N) from any device to NumPy arrays of float32 and int64."""
    return Detections(xyxy.float().cpu().numpy(), scores.float().cpu().numpy(), labels.long().cpu().numpy())


def select_candidates(
    xyxy: Tensor, class_scores: Tensor, inference: InferenceSettings, labels: Tensor | None = None
) -> Tensor:
    """Return every candidate that NMS considers, as B × K × (xyxy, score, class) in descending order of score.

    A box may occur under several classes. Equal scores keep the order of boxes, then of classes. Rows at or below
    `inference.conf` are padding. On a GPU, K depends on no value, so the host does not wait.

    Args:
        xyxy: B × N × 4 boxes.
        class_scores: B × N × class_count scores, or B × N × 1 with `labels`.
        inference: The score threshold and the maximum detection count.
        labels: B × N class indices, for a model that predicts one class for each box.
    """
    flat_scores, column_count = class_scores.float().flatten(1), class_scores.shape[2]
    max_count = CANDIDATES_PER_DETECTION * inference.max_detections
    if devices.uses_cpu_kernels(flat_scores):
        scores, indices = _sort_scores_above(flat_scores, inference.conf, max_count)
    else:
        # NaN must come first, whatever its sign bit, so that the validation of the output reports it.
        flat_scores = flat_scores.nan_to_num(nan=torch.inf, posinf=torch.inf)
        scores, indices = (values[:, :max_count] for values in flat_scores.sort(dim=1, descending=True, stable=True))
    box_indices = indices // column_count
    classes = indices % column_count if labels is None else labels.gather(1, box_indices)
    boxes = xyxy.float().gather(1, box_indices.unsqueeze(2).expand(-1, -1, 4))
    return torch.cat([boxes, scores.unsqueeze(2), classes.float().unsqueeze(2)], 2)


def _sort_scores_above(scores: Tensor, threshold: float, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the first `max_count` values above `threshold` of each sorted row, and their indices, padded with 0.

    Few scores pass the threshold, and a CPU is slow to sort the rest.
    """
    row_values, row_indices = [], []
    for row in scores:
        indices = torch.nonzero(~(row <= threshold))[:, 0]  # the negated comparison keeps NaN
        values, order = row[indices].sort(descending=True, stable=True)
        row_values.append(values[:max_count])
        row_indices.append(indices[order[:max_count]])
    return pad_sequence(row_values, batch_first=True), pad_sequence(row_indices, batch_first=True)


def select_detections(candidates: NDArray[np.float32], inference: InferenceSettings, needs_nms: bool) -> Detections:
    """Return the detections among one image's `candidates`, K × (xyxy, score, class). No memory is shared with them.

    Args:
        candidates: In descending order of score if `needs_nms`.
        inference: The score threshold, the IoU threshold of the class-wise NMS, and the maximum detection count.
        needs_nms: False if the model has selected its detections, so that only the score threshold applies.
    """
    # The negated comparison keeps NaN, which the validation of the output then reports.
    rows = candidates[~(candidates[:, 4] <= np.float32(inference.conf))]
    with np.errstate(invalid="ignore"):
        detections = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))
    if not needs_nms:
        return detections
    if inference.nms_iou is None:
        return detections.select(slice(inference.max_detections))
    return detections.select(apply_nms(detections.xyxy, detections.labels, inference.nms_iou, inference.max_detections))


def clip_detections(detections: Detections, size: Size) -> Detections:
    """Return `detections` with each box clipped to an image of `size`. An inverted box becomes empty."""
    xyxy = clip_boxes(detections.xyxy, size)
    xyxy[:, 2:] = np.maximum(xyxy[:, :2], xyxy[:, 2:])
    return detections._replace(xyxy=xyxy)


def map_detection_classes(
    detections: Detections, class_indices: NDArray[np.int64], nms_iou: float | None
) -> Detections:
    """Return the detections of the suite's classes, with the suite's class indices as labels.

    Values are rounded as in the predictions file, so that a run scores the same from that file.

    Args:
        detections: One image's detections in descending order of score.
        class_indices: The suite's index for each of the detector's classes, or −1.
        nms_iou: The threshold of the NMS over classes that are merged into one. None disables it.
    """
    detections = detections.select(class_indices[detections.labels] >= 0)
    mapped = Detections(
        detections.xyxy.round(BOX_DECIMALS), detections.scores.round(SCORE_DECIMALS), class_indices[detections.labels]
    )
    if nms_iou is not None and len(set(detections.labels)) > len(set(mapped.labels)):
        # Several of the detector's classes count as one, so one object may now have several boxes.
        return mapped.select(apply_nms(mapped.xyxy, mapped.labels, nms_iou, len(mapped.labels)))
    return mapped
