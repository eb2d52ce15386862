"""A compact encoding of one condition's matches. It omits boxes, scores, and all else that AP does not depend on."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field
from numpy.typing import NDArray

from weatherbench.metrics.matches import Matches
from weatherbench.runs.image_scores import ImageScores
from weatherbench.runs.scores import ConditionMatches
from weatherbench.structures.object_counts import ObjectCounts

NonNegativeInt32 = Annotated[int, Meta(ge=0, lt=2**31)]
CountDelta = Annotated[int, Meta(ge=-127, le=127)]
MatchOutcome = tuple[CountDelta, CountDelta, bool]
"""A detection's change to the true positives and to the false positives, and its `Matches.threshold_marks` flag."""

OUTCOME_WIDTH = 3
UNIT_DELTAS = {(0, 0), (1, 0), (0, 1)}  # ignored, true positive, false positive


class MatchTable(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The stored matches of one condition. Detections are sorted by class, and then by descending score."""

    classes: list[str]
    variants: list[str]  # the protocol's IoU thresholds or levels, starting with that of the primary metric
    groups: list[NonNegativeInt32]  # the bootstrap group of each image
    # Shape (variants, images, classes), or (1, images, classes) if all variants agree.
    object_counts: list[list[list[NonNegativeInt32]]] = field(name="objects")
    detection_counts: list[NonNegativeInt32] = field(name="detections")  # of each class
    # Each detection's image index minus that of the previous detection, modulo the image count.
    image_deltas: list[NonNegativeInt32] = field(name="steps")
    outcome_indices: list[NonNegativeInt32] = field(name="outcomes")  # of each detection, into `unique_outcomes`
    unique_outcomes: list[list[MatchOutcome]] = field(name="kinds")  # each has one outcome per variant
    # The detections whose score equals that of the previous one; None unless the matches have `threshold_marks`.
    tied_indices: list[NonNegativeInt32] | None = field(name="ties", default=None)
    quality: ImageScores = ImageScores()

    @classmethod
    def from_matches(cls, condition_matches: ConditionMatches, quality: ImageScores) -> "MatchTable":
        """Encode `condition_matches`, together with the `quality` scores of its images."""
        primary = condition_matches.primary_matches
        variant_names = list(dict.fromkeys([condition_matches.primary_variant, *condition_matches.matches_by_variant]))
        variants = [condition_matches.matches_by_variant[name] for name in variant_names]
        outcomes = np.array(list(map(_get_outcome_arrays, variants))).transpose(2, 0, 1)  # (detections, variants, 3)
        if primary.threshold_marks is None:
            rows, tied_indices = _select_relevant_rows(primary, outcomes), None
        else:
            rows, tied_indices = np.arange(len(outcomes)), (np.flatnonzero(np.diff(primary.score) == 0) + 1).tolist()

        row_width = OUTCOME_WIDTH * len(variants)
        packed_rows = outcomes[rows].reshape(-1, row_width).copy().view(f"V{row_width}").ravel()
        unique_rows, outcome_indices = np.unique(packed_rows, return_inverse=True)
        unique_outcomes = [
            [(true_positives, false_positives, bool(flag)) for true_positives, false_positives, flag in row]
            for row in unique_rows.view(np.int8).reshape(-1, len(variants), OUTCOME_WIDTH).tolist()
        ]
        object_counts = [matches.object_counts.to_dense().tolist() for matches in variants]
        if all(counts == object_counts[0] for counts in object_counts):
            object_counts = object_counts[:1]
        return cls(
            classes=condition_matches.classes,
            variants=variant_names,
            groups=condition_matches.image_group_indices.tolist(),
            object_counts=object_counts,
            detection_counts=np.bincount(primary.label[rows], minlength=len(condition_matches.classes)).tolist(),
            image_deltas=(
                np.diff(primary.image[rows], prepend=0) % len(condition_matches.image_group_indices)
            ).tolist(),
            outcome_indices=outcome_indices.tolist(),
            unique_outcomes=unique_outcomes,
            tied_indices=tied_indices,
            quality=quality,
        )

    def to_matches(self) -> ConditionMatches:
        """Decode the table. Raise ValueError if no matching could have produced it."""
        object_counts = np.array(self.object_counts, np.int64)
        self._validate(object_counts.shape)
        class_count = len(self.classes)
        image_indices = np.cumsum(self.image_deltas, dtype=np.int64) % len(self.groups)
        labels = np.repeat(np.arange(class_count), self.detection_counts)
        score_decrements = np.ones(len(self.image_deltas))
        score_decrements[self.tied_indices or []] = 0
        scores = -np.cumsum(score_decrements)  # AP depends only on their order
        unique_outcomes = np.array(self.unique_outcomes, np.int8).reshape(-1, len(self.variants), OUTCOME_WIDTH)
        outcomes = unique_outcomes[self.outcome_indices].transpose(1, 2, 0).copy()  # (variants, 3, detections)

        variants = {}
        for index, name in enumerate(self.variants):
            true_positives, false_positives, flags = outcomes[index]
            counts = object_counts[index % len(object_counts)]
            matched_counts = np.bincount(image_indices * class_count + labels, true_positives, counts.size)
            _check_invariant(
                bool((matched_counts <= counts.ravel()).all()),
                f"variant {name} has more true positives than ground-truth objects in an image",
            )
            threshold_marks = None if self.tied_indices is None else flags != 0
            variants[name] = Matches(
                image_indices,
                labels,
                scores,
                true_positives,
                false_positives,
                ObjectCounts.from_dense(counts),
                threshold_marks,
            )
        return ConditionMatches(self.classes, np.array(self.groups, np.int64), variants, self.variants[0])

    def _validate(self, objects_shape: tuple[int, ...]) -> None:
        """Check every length and index, as the compiled scoring loops do not. Messages use the stored field names."""
        image_count, class_count, variant_count = len(self.groups), len(self.classes), len(self.variants)
        detection_count = len(self.image_deltas)
        expected_shape = (variant_count, image_count, class_count)
        _check_invariant(
            objects_shape in (expected_shape, (1, image_count, class_count)),
            f"objects has shape {objects_shape}, expected {expected_shape}",
        )
        _check_invariant(variant_count > 0, "variants is empty")
        group_ids = set(self.groups)
        _check_invariant(
            group_ids == set(range(len(group_ids))), f"groups must use each id from 0 to {len(group_ids) - 1}"
        )
        _check_invariant(
            len(self.detection_counts) == class_count,
            f"detections has {len(self.detection_counts)} items, but there are {class_count} classes",
        )
        _check_invariant(
            sum(self.detection_counts) == len(self.outcome_indices) == detection_count,
            f"detections sums to {sum(self.detection_counts)}, "
            f"but there are {len(self.outcome_indices)} outcomes and {detection_count} steps",
        )
        _check_invariant(
            all(len(row) == variant_count for row in self.unique_outcomes),
            f"each item of kinds must have length {variant_count}",
        )
        deltas = {outcome[:2] for row in self.unique_outcomes for outcome in row}
        _check_invariant(
            deltas <= UNIT_DELTAS or self.tied_indices is not None,
            f"kinds contains {sorted(deltas - UNIT_DELTAS)}, which requires ties",
        )
        for name, indices, length in (
            ("outcomes", self.outcome_indices, len(self.unique_outcomes)),
            ("ties", self.tied_indices or [], detection_count),
        ):
            max_index = max(indices, default=-1)
            _check_invariant(max_index < length, f"{name} contains the index {max_index}, expected less than {length}")
        for name, values in (("mse", self.quality.mse), ("ssim", self.quality.ssim)):
            _check_invariant(
                len(values) in (0, image_count), f"quality.{name} has {len(values)} items for {image_count} images"
            )


def _get_outcome_arrays(matches: Matches) -> tuple[NDArray[np.int8], NDArray[np.int8], NDArray[np.int8]]:
    if matches.threshold_marks is None:
        return matches.true_positives, matches.false_positives, np.zeros_like(matches.true_positives)
    return matches.true_positives, matches.false_positives, matches.threshold_marks.view(np.int8)


def _select_relevant_rows(matches: Matches, outcomes: NDArray[np.int8]) -> NDArray[np.int64]:
    """Return the indices of the detections that affect AP, in storage order.

    Interpolated precision changes only at true positives. So the false positives after a class's last true positive
    are dropped, and those between two true positives are sorted by image, which keeps the image deltas small.
    """
    is_true_positive = outcomes[:, :, 0].max(axis=1) > 0
    last_true_positive = np.full(matches.object_counts.class_count, -1)
    np.maximum.at(last_true_positive, matches.label[is_true_positive], np.flatnonzero(is_true_positive))
    precedes_last = np.arange(len(outcomes)) <= last_true_positive[matches.label]
    rows = np.flatnonzero(outcomes.any(axis=(1, 2)) & precedes_last)
    # Each true positive gets an odd segment id of its own, and the false positives after it share the next even one.
    increments = is_true_positive[rows].astype(np.int64)
    segment_ids = 2 * np.cumsum(increments) - increments
    return rows[np.lexsort((matches.image[rows], segment_ids))]


def _check_invariant(is_valid: bool, message: str) -> None:
    if not is_valid:
        raise ValueError(f"invalid match table: {message}")
