"""The output of a detector for one image."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Detections(NamedTuple):
    """The boxes, scores and classes that a detector predicts for one image."""

    xyxy: NDArray[np.floating]  # N × 4, in the pixels of the detector's input
    scores: NDArray[np.floating]  # N
    labels: NDArray[np.integer]  # N, indices into the detector's `classes`

    def select(self, indices: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Detections":
        """Return the detections at `indices`: an index array, a boolean mask or a slice."""
        return Detections(self.xyxy[indices], self.scores[indices], self.labels[indices])
