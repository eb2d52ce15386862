"""Divides work on detections among threads. Classes are independent, so the result does not depend on the division."""

from collections.abc import Callable
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from weatherbench.utils.executors import map_in_threads

ROWS_PER_TASK = 100_000


def find_class_starts(sorted_labels: NDArray[np.integer], class_count: int) -> NDArray[np.int64]:
    """Return the first row of each class in `sorted_labels`, followed by the row count."""
    return np.searchsorted(sorted_labels, np.arange(class_count + 1))


def run_on_class_ranges(function: Callable[[int, int], object], class_starts: NDArray[np.int64]) -> None:
    """Call `function(first_label, stop_label)` on consecutive ranges that cover all classes, in threads if several.

    Args:
        function: Writes the results of its classes only. It should release the GIL.
        class_starts: The result of `find_class_starts`.
    """
    first_labels = np.unique(class_starts[:-1] // ROWS_PER_TASK, return_index=True)[1].tolist()
    ranges = list(pairwise([*first_labels, len(class_starts) - 1]))
    list(map_in_threads(lambda labels: function(*labels), ranges) if len(ranges) > 1 else starmap(function, ranges))
