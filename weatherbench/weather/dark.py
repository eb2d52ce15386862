"""IA-YOLO's low light for VOC: a gamma curve, without noise."""

from typing import cast

import cv2
import numpy as np

from weatherbench.structures.images import Image


def render(image: Image, severity: float, seed: int) -> Image:
    """Darken `image` with a gamma of 1 + `severity`. The published gammas are 1.5 to 5. `seed` is unused."""
    lookup_table = ((np.arange(256) / 255) ** (1 + severity) * 255).astype(np.uint8)
    return cast(Image, cv2.LUT(image, lookup_table))
