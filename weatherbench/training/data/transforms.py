"""The random crop and horizontal flip of training images and their boxes."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.ops.boxes import clip_boxes, compute_areas, scale_boxes
from weatherbench.ops.resize import resize_image
from weatherbench.structures.images import Image, Size
from weatherbench.training.config import TrainingConfig

MIN_CROP_SCALE = 0.7  # of the width and the height
MIN_VISIBLE_AREA_FRACTION = 0.3  # of a box that remains a target


class CropWindow(NamedTuple):
    """A crop with its frame's aspect ratio, so that resized images have the same size as in evaluation."""

    left: int
    top: int
    size: Size
    flipped: bool

    def transform_image(self, image: Image, output_size: Size) -> Image:
        """Crop `image`, resize it to `output_size`, and flip it."""
        crop = image[self.top : self.top + self.size.height, self.left : self.left + self.size.width]
        crop = resize_image(crop, output_size)
        return np.asarray(cv2.flip(crop, 1), np.uint8) if self.flipped else crop

    def transform_targets(self, targets: NDArray[np.float64], output_size: Size) -> NDArray[np.float64]:
        """Map `targets`, N × (class, xyxy), from frame pixels to `output_size`. Mostly cropped boxes are dropped."""
        offset = (self.left, self.top, self.left, self.top)
        unclipped_xyxy = scale_boxes(targets[:, 1:] - offset, self.size, output_size)
        xyxy = clip_boxes(unclipped_xyxy, output_size)
        is_visible = compute_areas(xyxy) > MIN_VISIBLE_AREA_FRACTION * compute_areas(unclipped_xyxy)
        if self.flipped:
            xyxy[:, [0, 2]] = output_size.width - xyxy[:, [2, 0]]
        return np.column_stack([targets[:, 0], xyxy])[is_visible]


def sample_crop_window(frame_size: Size, config: TrainingConfig, generator: np.random.Generator) -> CropWindow:
    """Sample a window in `frame_size` from `generator`, with the probabilities `config.crop` and `config.flip`."""
    scale = generator.uniform(MIN_CROP_SCALE, 1) if generator.random() < config.crop else 1
    size = Size(max(round(frame_size.width * scale), 1), max(round(frame_size.height * scale), 1))
    left, top = generator.integers(np.subtract(frame_size, size), endpoint=True).tolist()
    return CropWindow(left, top, size, generator.random() < config.flip)
