"""Validates what a preprocessor or a detector returns."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.metrics.conventions import check_value_ranges
from weatherbench.structures.detections import Detections

MAX_FLOAT_MEAN = 16  # a float image whose mean is higher is on a scale of 0 to 255
SIGNED_PIXEL_THRESHOLD = -0.25  # an image with many values below it is on a scale of −1 to 1
MAX_SIGNED_FRACTION = 0.1


def check_pixel_mean(mean: float, context: str, max_mean: float = MAX_FLOAT_MEAN) -> None:
    """Raise a `UserError` about the preprocessor `context` unless its output's `mean` is finite and ≤ `max_mean`."""
    if not np.isfinite(mean):
        raise UserError(f"{context} returned NaN or infinity.")
    if mean > max_mean:
        raise UserError(f"{context} returned floats with a mean of {mean:.0f}. Floats run from 0 to 1; uint8 to 255.")


def check_signed_fraction(fraction: float) -> None:
    """Raise a `UserError` if too large a `fraction` of a preprocessor's output is below `SIGNED_PIXEL_THRESHOLD`."""
    if fraction > MAX_SIGNED_FRACTION:
        raise UserError("The preprocessor returned many values far below 0. Floats run from 0 to 1, not from -1.")


def convert_detections(output: object, classes: Sequence[str], context: str) -> Detections:
    """Return a validated copy of `output`, with float64 boxes and scores and int64 class indices.

    Args:
        output: (xyxy, scores, labels) as arrays, tensors or lists. A label is a name in `classes` or an index into it.
        classes: The detector's class names.
        context: The detector, as the subject of an error message.

    Raises:
        UserError: If a type, shape or value of `output` is invalid.
    """
    if not isinstance(output, tuple | list) or len(output) != 3:
        raise UserError(f"{context} must return (xyxy, scores, labels), not {type(output).__name__}.")
    try:
        xyxy, scores, labels = (
            np.array(column.tolist() if isinstance(column, Tensor) else column) for column in output
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{context} must return (xyxy, scores, labels) as three arrays: {error}") from error
    xyxy = xyxy if xyxy.size else np.empty((0, 4))
    if scores.ndim != 1 or xyxy.shape != (len(scores), 4) or labels.shape != scores.shape:
        shapes = f"{xyxy.shape}, {scores.shape} and {labels.shape}"
        raise UserError(f"{context} must return shapes (N, 4), (N,) and (N,), not {shapes}.")
    xyxy, scores = _convert_to_floats(xyxy, "xyxy", context), _convert_to_floats(scores, "scores", context)
    if not (np.isfinite(xyxy).all() and np.isfinite(scores).all()):
        raise UserError(f"{context} returned NaN or infinity in a box or a score.")
    # An output of fixed length fills its unused rows with 0 or −1, which are no valid scores or labels.
    is_used = (scores > 0) | (xyxy != xyxy[:, :1]).any(axis=1)
    xyxy, scores, labels = xyxy[is_used], scores[is_used], labels[is_used]
    class_indices = _convert_to_indices(labels, classes, context)
    check_value_ranges(xyxy, scores, context)
    return Detections(xyxy, scores, class_indices)


def _convert_to_floats(values: np.ndarray, name: str, context: str) -> NDArray[np.float64]:
    if values.dtype.kind not in "iuf":
        for value in values.ravel().tolist():
            if not isinstance(value, int | float | np.integer | np.floating):
                raise UserError(f"{context} must return (xyxy, scores, labels) with numbers in {name}, got {value!r}.")
    return values.astype(np.float64, copy=False)


def _convert_to_indices(labels: np.ndarray, classes: Sequence[str], context: str) -> NDArray[np.int64]:
    if labels.dtype.kind in "iu" and ((labels >= 0) & (labels < len(classes))).all():
        return labels.astype(np.int64, copy=False)
    indices = {key: index for index, name in enumerate(classes) for key in (index, name)}
    for label in labels.tolist():
        if not isinstance(label, str | int | float | np.number) or label not in indices:
            raise UserError(f"{context} returned the label {label!r}, which is no name or index of its `classes`.")
    return np.array([indices[label] for label in labels.tolist()], np.int64)
