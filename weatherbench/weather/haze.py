"""IA-YOLO's fog for VOC (Liu et al., 2022): the scattering law on a synthetic depth that peaks at the center."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel

AIRLIGHT = 0.5
VOC_LONG_EDGE = 500


def compute_transmission(height: int, width: int, beta: float) -> NDArray[np.float64]:
    """Return one quadrant of exp(−`beta` · depth) for a `height` × `width` image, indexed by offset from its center."""
    return np.exp(-beta * _compute_depth(height, width))


@lru_cache(maxsize=8)
def _compute_depth(height: int, width: int) -> NDArray[np.float64]:
    """Return one quadrant of the depth. Larger images are scaled to VOC's size, or it would turn negative."""
    scale = min(VOC_LONG_EDGE / max(height, width), 1)
    radius = np.sqrt(np.arange(height // 2 + 1.0)[:, None] ** 2 + np.arange(width // 2 + 1.0) ** 2)
    return np.sqrt(max(height, width) * scale) - 0.04 * scale * radius


def render(image: Image, severity: float, seed: int) -> Image:
    """Render haze on `image`. `severity` is beta, whose published levels are 0.05 to 0.14. `seed` is unused."""
    out = np.empty_like(image)
    height, width = image.shape[:2]
    quadrant = compute_transmission(height, width, severity)
    _apply_scattering(image.reshape(height, -1), quadrant, out.reshape(height, -1))
    return out


@compile_kernel
def _apply_scattering(image: Image, quadrant: NDArray[np.float64], out: Image) -> None:
    """Blend `image` with the airlight in float64 and truncate, as the published data set does."""
    height, width = len(image), image.shape[1] // 3
    transmission = np.empty(3 * width)
    for y_offset in range(len(quadrant)):
        for x in range(width):
            value = quadrant[y_offset, abs(x - width // 2)]
            transmission[3 * x] = transmission[3 * x + 1] = transmission[3 * x + 2] = value
        for y in (height // 2 - y_offset, min(height // 2 + y_offset, height - 1)):
            if abs(y - height // 2) == y_offset:
                source, target = image[y], out[y]
                for x in range(len(transmission)):
                    target[x] = np.int32((source[x] / 255 * transmission[x] + AIRLIGHT * (1 - transmission[x])) * 255)
