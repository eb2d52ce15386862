"""Anchor sizes fitted to a data set's boxes by k-means, as in YOLO."""

import math

import numpy as np
from numpy.typing import NDArray

ANCHOR_COUNT = 9
ITERATION_COUNT = 30


def fit_anchors(box_sizes: NDArray[np.float64]) -> list[tuple[float, float]]:
    """Return `ANCHOR_COUNT` pairs of width and height, in ascending order of area.

    `box_sizes` has shape (box_count, 2), in pixels. Distances are Euclidean between the logarithms of sizes.
    """
    log_sizes = np.log(box_sizes.clip(min=1))
    log_sizes = log_sizes[np.argsort(log_sizes.sum(axis=1), kind="stable")]
    quantile_indices = (2 * np.arange(ANCHOR_COUNT) + 1) * len(log_sizes) // (2 * ANCHOR_COUNT)
    centroids = log_sizes[quantile_indices]
    for _ in range(ITERATION_COUNT):
        assignments = np.square(log_sizes[:, None] - centroids).sum(axis=2).argmin(axis=1)
        for index in np.unique(assignments):
            centroids[index] = log_sizes[assignments == index].mean(axis=0)
    anchors = [(width, height) for width, height in np.exp(centroids).round(1).tolist()]
    return sorted(anchors, key=math.prod)
