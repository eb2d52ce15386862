"""The number of objects of each class in each image, as a sparse table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class ObjectCounts:
    """The nonzero cells of a table of shape (image_count, class_count), sorted by class and then by image."""

    image: Integers
    label: Integers
    count: Integers
    image_count: int
    class_count: int
    is_class_subset: bool = False  # see `sum_class_fractions`

    @classmethod
    def from_objects(cls, image: Integers, label: Integers, image_count: int, class_count: int) -> "ObjectCounts":
        """Count the objects whose image and class indices are `image` and `label`."""
        cells, count = np.unique(label * image_count + image, return_counts=True)
        return cls(cells % image_count, cells // image_count, count, image_count, class_count)

    @classmethod
    def from_dense(cls, table: Integers) -> "ObjectCounts":
        """Convert `table`, of shape (image_count, class_count)."""
        label, image = map(np.ascontiguousarray, np.nonzero(table.T))
        return cls(image, label, table[image, label], len(table), table.shape[1])

    def to_dense(self) -> Integers:
        """Return the table, of shape (image_count, class_count)."""
        table = np.zeros((self.image_count, self.class_count), np.int64)
        table[self.image, self.label] = self.count
        return table

    def sum_by_class(self) -> Integers:
        """Return the number of objects of each class."""
        return np.bincount(self.label, self.count, self.class_count).astype(np.int64)

    def sum_by_image(self) -> Integers:
        """Return the number of objects in each image."""
        return np.bincount(self.image, self.count, self.image_count).astype(np.int64)

    def count_groups_by_class(self, group: Integers) -> Integers:
        """Return the number of groups that contain each class. `group` is the group index of each image."""
        group_counts = self.from_objects(group[self.image], self.label, int(group.max()) + 1, self.class_count)
        return np.bincount(group_counts.label, minlength=self.class_count)

    def select_classes(self, labels: Sequence[int]) -> "ObjectCounts":
        """Return the table of only the classes at the increasing indices `labels`."""
        rows = np.isin(self.label, labels)
        new_labels = np.searchsorted(labels, self.label[rows])
        return ObjectCounts(self.image[rows], new_labels, self.count[rows], self.image_count, len(labels), True)

    def sum_class_fractions(self) -> NDArray[np.float64]:
        """Return, for each image, the sum over the classes of the fraction of the class's objects that it contains.

        The last bit of published intervals depends on the order of these additions, which is NumPy's for a dense
        table: pairwise along a whole row, but sequential for a subset of the columns.
        """
        fractions = self.count / self.sum_by_class()[self.label]
        if self.is_class_subset:
            return np.bincount(self.image, fractions, self.image_count)
        block_size = _BLOCK_CELLS // max(self.class_count, 1) + 1
        order = np.argsort(self.image)
        block_starts = np.searchsorted(self.image[order], np.arange(block_size, self.image_count, block_size))
        sums = []
        for rows in np.split(order, block_starts):
            block = np.zeros((block_size, self.class_count))
            block[self.image[rows] % block_size, self.label[rows]] = fractions[rows]
            sums.append(block.sum(axis=1))
        return np.concatenate(sums)[: self.image_count]
