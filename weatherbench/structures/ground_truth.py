"""Ground truth as a table: a row for each box and each class for which it counts or is ignored."""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray

from weatherbench.structures.label_map import LabelMap
from weatherbench.structures.object_counts import ObjectCounts
from weatherbench.structures.samples import Frame


class AnnotationKind(IntEnum):
    """How a box counts for a class."""

    OBJECT = 0
    DIFFICULT = 1
    NEIGHBOUR = 2  # a Van, for Car
    REGION = 3  # DontCare, or a crowd


@dataclass(frozen=True)
class GroundTruth:
    """The ground truth of some frames. Rows are ordered by image, and then as in the label file."""

    frames: list[Frame]  # in order of number, which is how pycocotools breaks ties
    label_map: LabelMap
    image: NDArray[np.int64]  # indices into `frames`
    label: NDArray[np.int64]  # indices into `classes`
    kind: NDArray[np.int64]
    xywh: NDArray[np.float64]
    occlusion: NDArray[np.float64]
    truncation: NDArray[np.float64]
    distance: NDArray[np.float64]  # meters; NaN where the label has none

    @property
    def classes(self) -> list[str]:
        """The class names, in the order that `label` indexes."""
        return list(self.label_map.classes)

    @classmethod
    def from_frames(cls, frames: Iterable[Frame], label_map: LabelMap) -> "GroundTruth":
        """Build the table of the boxes of `frames` under `label_map`."""
        frames = sorted(frames, key=lambda frame: frame.number)
        index = {
            name: class_index for class_index, name in enumerate(label_map.classes) if name not in label_map.left_out
        }

        @cache
        def get_roles(name: str, difficult: bool, crowd: bool) -> list[tuple[int, int]]:
            kinds = dict.fromkeys(index, AnnotationKind.REGION) if label_map.is_ignore_region(name) else {}
            kinds |= dict.fromkeys(label_map.get_ignoring_classes(name), AnnotationKind.NEIGHBOUR)
            if (label_class := label_map.get_class(name)) in label_map.left_out:
                kinds[label_map.substitute_classes[label_class]] = AnnotationKind.REGION
            elif label_class:
                kinds[label_class] = (
                    AnnotationKind.REGION if crowd else AnnotationKind.DIFFICULT if difficult else AnnotationKind.OBJECT
                )
            return [(index[class_name], int(kind)) for class_name, kind in kinds.items() if class_name in index]

        values: list[float] = []  # `struct` converts a flat list much faster than NumPy converts rows
        for image_index, frame in enumerate(frames):
            for box in frame.boxes:
                for role in get_roles(box.name, box.difficult, box.crowd):
                    distance = math.nan if box.distance is None else box.distance
                    values += (image_index, *role, *box.xyxy, box.occlusion, box.truncation, distance)
        table = np.frombuffer(struct.pack(f"{len(values)}d", *values)).reshape(-1, 10)
        image, label, kind = np.ascontiguousarray(table[:, :3].T, np.int64)
        # Rounding undoes the error of x + width − x, so that an IoU on a threshold falls as pycocotools has it.
        xywh = np.hstack([table[:, 3:5], (table[:, 5:7] - table[:, 3:5]).round(10)])
        return cls(frames, label_map, image, label, kind, xywh, *table[:, 7:].T)

    def count_per_image(self, rows: NDArray[np.bool_]) -> ObjectCounts:
        """Return the number of rows selected by the mask `rows` for each image and class."""
        return ObjectCounts.from_objects(self.image[rows], self.label[rows], len(self.frames), len(self.classes))
