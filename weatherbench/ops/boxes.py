"""Conversions of boxes. Each function takes a NumPy array or a tensor whose last axis has four coordinates.

`xyxy` is left, top, right and bottom, `xywh` is COCO's left, top, width and height, and `cxcywh` is YOLO's center,
width and height.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from weatherbench.structures.images import Size

if TYPE_CHECKING:
    from torch import Tensor


def convert_xyxy_to_xywh[Boxes: (np.ndarray, Tensor)](xyxy: Boxes) -> Boxes:
    """Return the boxes `xyxy` in the format xywh."""
    return _concatenate(xyxy[..., :2], xyxy[..., 2:] - xyxy[..., :2])


def convert_xywh_to_xyxy[Boxes: (np.ndarray, Tensor)](xywh: Boxes) -> Boxes:
    """Return the boxes `xywh` in the format xyxy."""
    return _concatenate(xywh[..., :2], xywh[..., :2] + xywh[..., 2:])


def convert_xyxy_to_cxcywh[Boxes: (np.ndarray, Tensor)](xyxy: Boxes) -> Boxes:
    """Return the boxes `xyxy` in the format cxcywh."""
    return _concatenate(compute_centers(xyxy), xyxy[..., 2:] - xyxy[..., :2])


def convert_xywh_to_cxcywh[Boxes: (np.ndarray, Tensor)](xywh: Boxes) -> Boxes:
    """Return the boxes `xywh` in the format cxcywh."""
    return _concatenate(xywh[..., :2] + xywh[..., 2:] / 2, xywh[..., 2:])


def convert_cxcywh_to_xyxy[Boxes: (np.ndarray, Tensor)](cxcywh: Boxes) -> Boxes:
    """Return the boxes `cxcywh` in the format xyxy."""
    return build_boxes(cxcywh[..., :2], cxcywh[..., 2:])


def build_boxes[Boxes: (np.ndarray, Tensor)](centers: Boxes, sizes: Boxes) -> Boxes:
    """Return xyxy boxes from `centers` (x, y) and `sizes` (width, height), which broadcast against each other."""
    half_sizes = sizes / 2
    return _concatenate(centers - half_sizes, centers + half_sizes)


def compute_centers[Boxes: (np.ndarray, Tensor)](xyxy: Boxes) -> Boxes:
    """Return the center (x, y) of each box of `xyxy`."""
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def compute_areas[Boxes: (np.ndarray, Tensor)](xyxy: Boxes) -> Boxes:
    """Return the area of each box of `xyxy`."""
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def scale_boxes(boxes: np.ndarray, source_size: Size, target_size: Size) -> NDArray[np.float64]:
    """Map `boxes`, in any format, from an image of `source_size` to the same image resized to `target_size`."""
    return boxes * np.tile(np.divide(target_size, source_size), 2)


def clip_boxes(xyxy: np.ndarray, size: Size) -> np.ndarray:
    """Return the boxes `xyxy` clipped to an image of `size`."""
    return np.clip(xyxy, 0, (*size, *size))


def _concatenate(first_pairs: Any, second_pairs: Any) -> Any:
    if isinstance(first_pairs, np.ndarray):
        return np.concatenate([first_pairs, second_pairs], axis=-1)
    import torch  # already imported by the caller; commands without tensors must start without it

    return torch.cat([first_pairs, second_pairs], dim=-1)
