"""Resizing of NumPy images."""

from typing import cast

import cv2
import numpy as np

from weatherbench.structures.images import Size


def get_image_size(image: np.ndarray) -> Size:
    """Return the width and height of `image`, whose first two axes are rows and columns."""
    return Size(image.shape[1], image.shape[0])


def resize_image[Pixels: np.ndarray](image: Pixels, size: Size) -> Pixels:
    """Resize `image` to `size`: bilinear without antialiasing, as the papers' and Ultralytics' loaders do."""
    return (
        image
        if get_image_size(image) == size
        else cast(Pixels, cv2.resize(image, size, interpolation=cv2.INTER_LINEAR))
    )
