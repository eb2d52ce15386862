"""The canary image: a fixed input whose output identifies the behavior of an effect or a depth estimator."""

import numpy as np

from weatherbench.structures.images import Image


def build_canary_image() -> Image:
    """Return a read-only RGB image of shape (192, 384, 3), with two gradients and a checkerboard as its channels."""
    y, x = np.mgrid[:192, :384]
    checkerboard = (x // 16 + y // 16) % 2
    image = np.stack([x * 255 // 383, y * 255 // 191, 60 + 120 * checkerboard], axis=2).astype(np.uint8)
    image.flags.writeable = False
    return image
