"""Rejects detections whose boxes, scores or class ids follow another convention. Importing this needs no torch.

A low score is never a reason: detections are rejected only if their values are impossible, or if another
interpretation of the same values matches the ground truth far better than the stated one.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.errors import UserError
from weatherbench.metrics.predictions import Predictions
from weatherbench.structures.detections import Detections
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.utils.jit import compile_kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "yxyx"]

DETECTIONS_PER_IMAGE = 10  # only the highest-scoring detections of an image are examined
MAX_IMAGES, MAX_OBJECTS = 300, 10_000  # bound the work on large data sets
SCORE_TOLERANCE = 0.01  # for rounding in half precision and in quantized models
MATCH_IOU, EXACT_IOU = 0.7, 0.95
MIN_MATCHES = 3  # fewer objects are no evidence
MIN_MATCHED_FRACTION = 0.2  # of the examined detections, under the other interpretation
MIN_GAIN = 3  # the factor by which it must exceed both the stated interpretation and chance
MIN_CONFUSION_MATCHES = 10  # with fewer objects, wrong classes may be a weak detector's own confusion
MIN_CLASS_MATCHES = MIN_CONFUSION_MATCHES // 2  # of each of two classes that are examined on their own
MAX_CORRECT_FRACTION, MIN_CONSISTENT_FRACTION = 0.1, 0.8  # of the localized objects of renumbered classes
LETTERBOX_SIZES = range(224, 1537, 32)

# Each format's description, and the matrix that converts its rows to xyxy.
_FORMATS: dict[BoxFormat, tuple[str, Floats]] = {
    "xyxy": ("corners [left, top, right, bottom]", np.eye(4)),
    "xywh": ("[left, top, width, height]", np.eye(4) + np.eye(4, k=2)),
    "cxcywh": ("[center x, center y, width, height]", np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)).astype(np.float64)),
    "yxyx": ("corners [top, left, bottom, right]", np.eye(4)[[1, 0, 3, 2]]),
}


@dataclass(frozen=True)
class _CheckInput:
    """The arguments of the checks in this module: unconverted boxes and class ids, with their required convention."""

    image: Indices  # indices into the ground truth's frames
    class_id: Indices
    score: Floats
    boxes: Floats  # N × 4, in `box_format`
    box_format: BoxFormat  # the format that the producer is required to use
    class_indices: Mapping[int, int]  # the index into the ground truth's classes of each class id that is scored


def check_value_ranges(boxes: Floats, scores: Floats, context: str) -> None:
    """Raise a `UserError` if `scores` are not probabilities or `boxes` are normalized. This needs no ground truth.

    Args:
        boxes: N × 4 finite coordinates in any format.
        scores: N finite scores, before any threshold.
        context: The file or detector, as the subject of the error message.
    """
    if len(scores) and (scores.min() < -SCORE_TOLERANCE or scores.max() > 1 + SCORE_TOLERANCE):
        raise UserError(
            f"{context} has scores from {scores.min():.4g} to {scores.max():.4g}. Scores must be in [0, 1]: "
            "apply a sigmoid to logits, and divide percentages by 100."
        )
    if np.count_nonzero((boxes >= 2) | (boxes <= -2)) > 0.05 * np.count_nonzero(boxes != 0):
        return
    if (boxes % 1).any():  # [0, 0, 1, 1] alone is a common placeholder for no detection
        raise UserError(f"{context} has boxes that lie within one pixel. Boxes must be in pixels, not fractions.")


def check_prediction_conventions(ground_truth: GroundTruth, predictions: Predictions, context: str) -> None:
    """Raise a `UserError` if the `predictions` of a results file follow another convention than COCO's.

    Args:
        ground_truth: The frames and classes that `predictions` index.
        predictions: The content of the file.
        context: The file, as the subject of the error message.
    """
    check_value_ranges(predictions.xywh, predictions.score, context)
    category_ids = ground_truth.label_map.ids
    class_ids = np.array(category_ids, np.int64)[predictions.label]
    class_indices = {category_id: index for index, category_id in enumerate(category_ids)}
    detections = _CheckInput(predictions.image, class_ids, predictions.score, predictions.xywh, "xywh", class_indices)
    _check_conventions(ground_truth, detections, context)


def check_detection_conventions(
    ground_truth: GroundTruth, image_detections: Sequence[Detections], class_indices: Indices, context: str
) -> None:
    """Raise a `UserError` if a detector evidently uses another box format, scale or class numbering.

    Args:
        ground_truth: The ground truth of the images.
        image_detections: For each frame of `ground_truth`, at least its `DETECTIONS_PER_IMAGE` highest-scoring
            detections, unclipped and with the detector's own labels.
        class_indices: The index into the classes of `ground_truth` for each of the detector's labels, or −1.
        context: The detector, as the subject of the error message.
    """
    xyxy, scores, labels = (np.concatenate(column) for column in zip(*image_detections, strict=True))
    image = np.repeat(np.arange(len(image_detections)), [len(detections.scores) for detections in image_detections])
    scored_classes = {label: index for label, index in enumerate(class_indices.tolist()) if index >= 0}
    detections = _CheckInput(
        image, labels.astype(np.int64), scores.astype(np.float64), xyxy.astype(np.float64), "xyxy", scored_classes
    )
    _check_conventions(ground_truth, detections, context)


def _check_conventions(ground_truth: GroundTruth, detections: _CheckInput, context: str) -> None:
    """Raise a `UserError` if `detections` evidently use another box format, scale or class numbering than required.

    Args:
        ground_truth: The ground truth of the images that `detections.image` indexes.
        detections: At least the `DETECTIONS_PER_IMAGE` highest-scoring detections of each image.
        context: The file or detector, as the subject of the error message.
    """
    object_rows = np.flatnonzero(ground_truth.kind <= AnnotationKind.DIFFICULT)
    object_counts = np.bincount(ground_truth.image[object_rows], minlength=len(ground_truth.frames))
    rows, ranks = _select_detections(detections, object_counts)
    if not len(rows):
        return
    objects = _ObjectTable(
        ground_truth.xywh[object_rows] @ _FORMATS["xywh"][1], ground_truth.label[object_rows], object_counts
    )
    _check_class_ids(ground_truth, objects, detections, rows, context)

    # An image with n objects contributes its n best detections, which a good detector gets right.
    is_scored = np.isin(detections.class_id[rows], list(detections.class_indices))
    rows = rows[is_scored & (ranks < object_counts[detections.image[rows]])]
    if len(rows) < MIN_MATCHES:
        return
    image = detections.image[rows]
    sizes = np.array([ground_truth.frames[index].size for index in image], np.float64)  # 0 where the labels state none
    if reason := _find_box_mismatch(objects, image, detections.boxes[rows], detections.box_format, sizes):
        expected = _FORMATS[detections.box_format][0]
        raise UserError(f"{context} has boxes {reason}. Boxes must be {expected}, in the pixels of the image.")


@dataclass(frozen=True)
class _ObjectTable:
    """Ground-truth objects in order of image."""

    xyxy: Floats
    label: Indices
    counts: Indices  # per image

    def pair_with(self, image: Indices) -> tuple[Indices, Indices]:
        """Return every pair of an index into `image` and the index of an object in that image."""
        counts = self.counts[image]
        detection_index = np.repeat(np.arange(len(image)), counts)
        offsets = np.cumsum(self.counts)[image] - np.cumsum(counts)
        return detection_index, np.arange(len(detection_index)) + offsets[detection_index]

    def find_matches(self, image: Indices, xyxy: Floats, min_iou: float = MATCH_IOU) -> tuple[Indices, Indices]:
        """Return the pairs of a detection and an object whose IoU is at least `min_iou`, whatever their classes."""
        detection_index, object_index = self.pair_with(image)
        is_match = _compute_iou(np.ascontiguousarray(xyxy), detection_index, self.xyxy, object_index) >= min_iou
        return detection_index[is_match], object_index[is_match]

    def count_matches(self, image: Indices, xyxy: Floats, min_iou: float = MATCH_IOU) -> int:
        """Return the number of matches, in which no detection and no object counts twice."""
        return min(len(np.unique(indices)) for indices in self.find_matches(image, xyxy, min_iou))


def _select_detections(detections: _CheckInput, object_counts: Indices) -> tuple[Indices, Indices]:
    """Return the rows of the best detections of evenly spaced images with objects, and their ranks in their images."""
    images = np.flatnonzero(object_counts * np.bincount(detections.image, minlength=len(object_counts)))
    step = 1 + max(len(images) // MAX_IMAGES, int(object_counts[images].sum()) // MAX_OBJECTS)
    rows = np.flatnonzero(np.isin(np.arange(len(object_counts)), images[::step]).take(detections.image))
    rows = rows[np.lexsort((-detections.score[rows], detections.image[rows]))]
    ranks = np.arange(len(rows)) - np.searchsorted(detections.image[rows], detections.image[rows])
    return rows[ranks < DETECTIONS_PER_IMAGE], ranks[ranks < DETECTIONS_PER_IMAGE]


@compile_kernel
def _compute_iou(left_xyxy: Floats, left_rows: Indices, right_xyxy: Floats, right_rows: Indices) -> Floats:
    """Return the IoU of each pair of a box at `left_rows` and the corresponding box at `right_rows`."""
    iou = np.zeros(len(left_rows))
    for index in range(len(iou)):
        left, right = left_xyxy[left_rows[index]], right_xyxy[right_rows[index]]
        width = min(left[2], right[2]) - max(left[0], right[0])
        height = min(left[3], right[3]) - max(left[1], right[1])
        if width > 0 and height > 0:
            areas = (left[2] - left[0]) * (left[3] - left[1]) + (right[2] - right[0]) * (right[3] - right[1])
            iou[index] = width * height / max(areas - width * height, 1e-12)
    return iou


class _ClassVotes(NamedTuple):
    """The class ids that a detector gives to the localized objects of one class."""

    object_count: int
    correct_count: int  # objects for which any matching detection has the right class
    modal_id: int  # the most frequent class id among the objects' highest-scoring detections
    modal_count: int


def _check_class_ids(
    ground_truth: GroundTruth, objects: _ObjectTable, detections: _CheckInput, rows: Indices, context: str
) -> None:
    """Raise a `UserError` if the class ids of localized objects follow another numbering, in all or some classes."""
    votes = _count_class_votes(objects, detections, rows)
    if _are_all_classes_renumbered(votes, detections.class_indices):
        labels = list(votes)
    else:
        labels = _find_displaced_classes(votes, detections.class_indices)
    if not labels:
        return
    object_count = sum(votes[label].object_count for label in labels)
    example = max(labels, key=lambda label: votes[label].object_count)
    expected = " or ".join(str(class_id) for class_id, label in detections.class_indices.items() if label == example)
    raise UserError(
        f"{context} has class ids that are off by one or in another order: it localizes {object_count} objects and "
        f"gives almost all the wrong class. {ground_truth.classes[example]} gets id {votes[example].modal_id}, "
        f"expected {expected or 'none'}."
    )


def _count_class_votes(objects: _ObjectTable, detections: _CheckInput, rows: Indices) -> dict[int, _ClassVotes]:
    """Return the votes of each class that has an object that one of the detections at `rows` localizes."""
    xyxy = detections.boxes[rows] @ _FORMATS[detections.box_format][1]
    detection_index, object_index = objects.find_matches(detections.image[rows], xyxy)
    class_ids, labels = detections.class_id[rows[detection_index]], objects.label[object_index]
    is_correct = np.array([detections.class_indices.get(class_id, -1) for class_id in class_ids.tolist()]) == labels
    best_matches = np.unique(object_index, return_index=True)[1]  # each object's highest-scoring detection
    votes = {}
    for label in np.unique(labels).tolist():
        best_ids = class_ids[best_matches[labels[best_matches] == label]]
        correct_count = len(np.unique(object_index[is_correct & (labels == label)]))
        modal_id = _find_mode(best_ids)
        votes[label] = _ClassVotes(len(best_ids), correct_count, modal_id, int(np.count_nonzero(best_ids == modal_id)))
    return votes


def _is_consistently_wrong(votes: Collection[_ClassVotes], min_object_count: int) -> bool:
    """Return whether the objects in `votes` almost never get their own class, and mostly get their modal id."""
    object_count = sum(vote.object_count for vote in votes)
    return (
        object_count >= min_object_count
        and sum(vote.correct_count for vote in votes) <= MAX_CORRECT_FRACTION * object_count
        and sum(vote.modal_count for vote in votes) >= MIN_CONSISTENT_FRACTION * object_count
    )


def _are_all_classes_renumbered(votes: Mapping[int, _ClassVotes], class_indices: Mapping[int, int]) -> bool:
    """Return whether the classes in `votes`, taken together, show a shift or a permutation of the class ids."""
    if not _is_consistently_wrong(votes.values(), MIN_MATCHES):
        return False
    is_shifted = any(
        all(class_indices.get(vote.modal_id + shift) == label for label, vote in votes.items()) for shift in (-1, 1)
    )
    modal_id_count = len({vote.modal_id for vote in votes.values()})
    if is_shifted and modal_id_count > 1:
        return True
    if sum(vote.object_count for vote in votes.values()) < MIN_CONFUSION_MATCHES:
        return False
    # A detector may confuse one or two classes with similar ones. Any correct object then confirms its numbering.
    if modal_id_count <= 2 and any(vote.correct_count for vote in votes.values()):
        return False
    return is_shifted or modal_id_count > 1


def _find_displaced_classes(votes: Mapping[int, _ClassVotes], class_indices: Mapping[int, int]) -> list[int]:
    """Return two classes of which the first gets the id of the second, which gets another id; else an empty list.

    A detector that confuses trucks with cars still labels cars as cars, so it has no such pair.
    """
    wrong_labels = [label for label, vote in votes.items() if _is_consistently_wrong([vote], MIN_CLASS_MATCHES)]
    for label in wrong_labels:
        predicted_label = class_indices.get(votes[label].modal_id, -1)
        if predicted_label in wrong_labels:
            return [label, predicted_label]
    return []


def _find_mode(values: Indices) -> int:
    unique_values, counts = np.unique(values, return_counts=True)
    return int(unique_values[counts.argmax()])


def _find_box_mismatch(
    objects: _ObjectTable, image: Indices, boxes: Floats, box_format: BoxFormat, sizes: Floats
) -> str | None:
    """Return a description of the convention that `boxes` follow, or None if nothing shows that it is another one."""
    stated_xyxy = boxes @ _FORMATS[box_format][1]
    stated_count = objects.count_matches(image, stated_xyxy)
    if stated_count > len(boxes) / 2:
        return None
    # Matches with the objects of other images measure chance, which is high where objects are large and centered.
    images, positions = np.unique(image, return_inverse=True)
    shuffled_image = np.roll(images, len(images) // 2)[positions]
    evidence = []
    for description, xyxy, is_rescaled in _list_interpretations(objects, image, boxes, box_format, sizes):
        match_count = objects.count_matches(image, xyxy)
        if match_count < max(MIN_MATCHES, MIN_MATCHED_FRACTION * len(boxes), 2 * stated_count):
            continue
        chance_count = objects.count_matches(shuffled_image, xyxy) if len(images) > 1 else 0
        is_exact = not is_rescaled and objects.count_matches(image, xyxy, EXACT_IOU) >= 0.8 * len(boxes)
        if is_exact or match_count >= MIN_GAIN * max(stated_count, chance_count) + MIN_MATCHES:
            evidence.append((match_count * (1 if is_rescaled else 1.2), match_count, description))
    if evidence:
        _, match_count, description = max(evidence, key=lambda item: item[0])  # prefers the simpler interpretation
        return f"that are {description}: read so, {match_count} of {len(boxes)} match an object, else {stated_count}"
    # A failing detector may predict boxes anywhere in the padding of a square input, but not far beyond it.
    centers = (stated_xyxy[:, :2] + stated_xyxy[:, 2:]) / 2
    outside_count = np.count_nonzero(np.abs(centers).max(axis=1) > 1.25 * sizes.max(axis=1) + 32)
    if sizes.all() and outside_count >= MIN_MATCHES and outside_count > len(boxes) / 2:
        return f"on another scale: {outside_count} of {len(boxes)} lie far outside their images"
    return None


def _list_interpretations(
    objects: _ObjectTable, image: Indices, boxes: Floats, box_format: BoxFormat, sizes: Floats
) -> Iterator[tuple[str, Floats, bool]]:
    """Yield a description of each plausible convention, `boxes` converted from it to xyxy, and whether it rescales."""
    long_edges = sizes.max(axis=1, keepdims=True)
    has_sizes = sizes.all()
    if box_format == "xyxy":  # the producer may have converted to corners from a format that it mistook for xywh
        xywh = boxes @ np.linalg.inv(_FORMATS["xywh"][1])
        for description, matrix in (_FORMATS["xyxy"], _FORMATS["cxcywh"]):
            yield f"{description}, converted as if they were {_FORMATS['xywh'][0]}", xywh @ matrix, False
    for description, matrix in _FORMATS.values():
        xyxy = boxes @ matrix
        yield description, xyxy, False
        # The factor may be constant, or follow from stretching or fitting each image to a fixed input size.
        for units in (np.ones_like(long_edges), sizes, long_edges) if has_sizes else (np.ones_like(long_edges),):
            if (factors := _fit_scale(objects, image, xyxy, units)) is not None:
                x_factor, y_factor = np.median(factors, axis=0)
                scale = f"on another scale (x times {x_factor:.3g}, y times {y_factor:.3g})"
                yield f"{description} {scale}", xyxy / np.tile(factors, 2), True
        for input_size in LETTERBOX_SIZES if has_sizes else ():
            restored = xyxy * long_edges / input_size - np.tile((long_edges - sizes) / 2, 2)
            yield f"{description} on the scale of a letterboxed input of about {input_size} pixels", restored, True


def _fit_scale(objects: _ObjectTable, image: Indices, xyxy: Floats, units: Floats) -> Floats | None:
    """Return N × 2 factors, a constant over `units`, by which most rows of `xyxy` are scaled copies of objects."""
    detection_index, object_index = objects.pair_with(image)
    detected, expected = xyxy[detection_index], objects.xyxy[object_index]
    is_valid = (detected[:, 2:] > 0).all(axis=1) & (expected[:, 2:] > 0).all(axis=1)
    detected, expected, detection_index = detected[is_valid], expected[is_valid], detection_index[is_valid]
    factors = detected[:, 2:] / expected[:, 2:]
    rows = np.arange(len(factors))
    is_copy = _compute_iou(detected / np.tile(factors, 2), rows, expected, rows) >= MATCH_IOU
    if not is_copy.any():
        return None
    votes = np.log(factors[is_copy] * units[detection_index[is_copy]])
    bins, counts = np.unique(np.round(votes / 0.05), axis=0, return_counts=True)
    is_near_mode = (np.abs(votes - 0.05 * bins[counts.argmax()]) <= 0.05).all(axis=1)
    return np.exp(np.median(votes[is_near_mode], axis=0)) / units
