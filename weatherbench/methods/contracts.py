"""The interfaces that a preprocessor and a detector implement.

The two Protocols take one NumPy image and suit any framework. The two Modules take a batch on the device.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Image, Size
from weatherbench.structures.method_info import InferenceSettings


class Preprocessor(Protocol):
    """A preprocessor of one NumPy image."""

    def __call__(self, image: Image, /) -> NDArray[np.uint8] | NDArray[np.floating]:
        """Return all of `image`, at any size and without padding: H × W × 3 RGB, uint8 or floats from 0 to 1."""


class Detector(Protocol):
    """A detector for one NumPy image."""

    classes: Sequence[str]

    def __call__(self, image: Image, /) -> Detections:
        """Return boxes in the pixels of `image`, with their scores and their indices into `classes`."""


class BatchPreprocessor(nn.Module):
    """`forward` maps B × 3 × H × W RGB floats, 0 to 1, to the same images without padding. It need not clamp.

    In eval mode it is deterministic, keeps no state between calls, and no image's result depends on its batch.
    """

    canvas: Size | None = None  # the input size that its weights were trained at
    follows_detector_size = False  # if True, it runs at the detector's input size, and at `working_size` without one

    def working_size(self, size: Size) -> Size:
        """Return the size to which an image of `size` is resized before `forward`."""
        return size.fit_within(self.canvas) if self.canvas else size


class BatchDetector(nn.Module):
    """In eval mode `detect` is deterministic, safe to call from several threads, and independent of the batch."""

    default_nms_iou: float | None = 0.7  # None if the model needs no NMS
    classes: Sequence[str]
    imgsz: int | None = None  # the long edge of the input in pixels; `--imgsz` sets it

    def working_size(self, size: Size) -> Size:
        """Return the size to which an image of `size` is resized before `detect`."""
        return size.fit_within(Size(self.imgsz, self.imgsz)) if self.imgsz else size

    def detect(self, images: Tensor, inference: InferenceSettings) -> list[Detections]:
        """Return the detections of each image, in the pixels of `images`.

        Args:
            images: B × 3 × H × W RGB floats, approximately 0 to 1, without padding.
            inference: The score threshold, the NMS IoU threshold and the maximum detection count.
        """
        raise NotImplementedError
