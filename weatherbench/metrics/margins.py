"""Interval margins for outcomes that no object of a class showed, and that resampling therefore cannot produce."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from weatherbench.structures.object_counts import ObjectCounts

MAX_SPARSE_OBJECTS = 10
MAX_SPARSE_GROUPS = 4
TAIL_PROBABILITY = 0.025

Margins = Mapping[str, tuple[float, float]]
"""By class name: how far that class alone can move a score down, and up."""


def compute_margins(
    class_names: Sequence[str],
    ap: NDArray[np.float64],
    image_object_counts: ObjectCounts,
    group: NDArray[np.int64],
) -> tuple[NDArray[np.bool_], Margins]:
    """Return which classes are sparse, and each class's margins on the mean of `ap`.

    An outcome that n independent samples never showed can still make up 1 - 0.025^(1/n) of the population (the
    Clopper-Pearson limit). The margins give that fraction of the class an AP of 0, and of 1. For a sparse class, n is
    the number of groups that contain it; for any other, the number of its objects.

    Args:
        class_names: The class names.
        ap: The AP of each class.
        image_object_counts: The object counts. Every class must have an object.
        group: The group index of each image.
    """
    object_counts = image_object_counts.sum_by_class()
    group_counts = image_object_counts.count_groups_by_class(group)
    is_sparse = (object_counts <= MAX_SPARSE_OBJECTS) | (group_counts <= MAX_SPARSE_GROUPS)
    unseen_fraction = 1 - TAIL_PROBABILITY ** (1 / np.where(is_sparse, group_counts, object_counts))
    lower_margin, upper_margin = (unseen_fraction * np.array([ap, 1 - ap]) / len(class_names)).tolist()
    return is_sparse, dict(zip(class_names, zip(lower_margin, upper_margin, strict=True), strict=True))


def average_margins(condition_margins: Sequence[Margins]) -> Margins:
    """Return the margins on a mean over conditions. `condition_margins` add linearly, as objects may be shared."""
    totals: dict[str, tuple[float, float]] = {}
    for margins in condition_margins:
        for name, (lower_margin, upper_margin) in margins.items():
            lower_total, upper_total = totals.get(name, (0.0, 0.0))
            totals[name] = (
                lower_total + lower_margin / len(condition_margins),
                upper_total + upper_margin / len(condition_margins),
            )
    return totals


def combine_margins(margins: Margins) -> NDArray[np.float64]:
    """Return the total lower and upper margin. Classes are independent, so their `margins` add in quadrature."""
    return np.sqrt(np.square(list(margins.values())).reshape(-1, 2).sum(axis=0))
