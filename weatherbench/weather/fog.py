"""Non-uniform fog. Its color and opacity maps are smooth, so they are sampled small and upsampled while blending."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.ops.noise import NoiseMap, sample_cloud_noise, upsample_noise
from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel

GRID_SHAPE = (64, 192)  # rows and columns of the maps


class FogParameters(NamedTuple):
    """The random parameters of one image's fog, as maps of `GRID_SHAPE`. They do not depend on the severity."""

    color: NoiseMap  # gray levels
    density: NoiseMap


def render(image: Image, severity: float, seed: int) -> Image:
    """Render fog, sampled from `seed`, on `image`. At `severity` 1 its opacity is about 85%."""
    height, width = image.shape[:2]
    return apply_parameters(image, severity, sample_parameters(np.random.default_rng(seed), height, width))


def sample_parameters(rng: np.random.Generator, height: int, width: int) -> FogParameters:
    """Sample from `rng` the fog of an image of `height` × `width` pixels."""
    gray_level = rng.uniform(220, 255)
    color_noise = sample_cloud_noise(rng, *GRID_SHAPE, rng.uniform(-2, -1.5))
    color = np.minimum(gray_level * (0.8 + 0.4 * color_noise), 255)

    cell_count = int(rng.uniform(2, 9))
    row_count, column_count = (max(cell_count * edge // max(height, width), 4) for edge in (height, width))
    density_noise = upsample_noise(sample_cloud_noise(rng, row_count, column_count, rng.uniform(-4, -2)), *GRID_SHAPE)
    return FogParameters(color, (rng.uniform(0.7, 0.9) + 0.3 * density_noise) ** 0.9)


def apply_parameters(image: Image, severity: float, parameters: FogParameters) -> Image:
    """Blend the fog of `parameters` into `image`, with an opacity proportional to `severity`."""
    opacity = np.minimum(0.9 * severity * parameters.density, 1)
    gain, offset = (1 - opacity).astype(np.float32), (opacity * parameters.color).astype(np.float32)
    out = np.empty_like(image)
    _blend_fog(image.reshape(len(image), -1), gain, offset, out.reshape(len(image), -1))
    return out


@compile_kernel
def _blend_fog(image: Image, gain: NDArray[np.float32], offset: NDArray[np.float32], out: Image) -> None:
    """Compute out = image · gain + offset on (height, 3 · width) arrays, upsampling both maps bilinearly."""
    height, row_length = image.shape
    grid_x = np.arange(row_length // 3) * (gain.shape[1] - 1) / (row_length // 3)
    left_indices = grid_x.astype(np.uint32)
    fractions = (grid_x - left_indices).astype(np.float32)
    gains, offsets = np.empty((2, row_length), np.float32), np.empty((2, row_length), np.float32)
    upsampled_row_count = 0  # the grid rows below this index are upsampled; row r is in slot r % 2
    for y in range(height):
        grid_y = y * (gain.shape[0] - 1) / height
        row = int(grid_y)
        for new_row in range(max(upsampled_row_count, row), row + 2):
            _upsample_row(gain[new_row], left_indices, fractions, gains[new_row % 2])
            _upsample_row(offset[new_row], left_indices, fractions, offsets[new_row % 2])
        upsampled_row_count = row + 2
        y_fraction = np.float32(grid_y - row)
        top_gain, bottom_gain = gains[row % 2], gains[1 - row % 2]
        top_offset, bottom_offset = offsets[row % 2], offsets[1 - row % 2]
        source, target = image[y], out[y]
        for x in range(row_length):
            pixel_gain = top_gain[x] + y_fraction * (bottom_gain[x] - top_gain[x])
            value = np.float32(source[x]) * pixel_gain + top_offset[x] + y_fraction * (bottom_offset[x] - top_offset[x])
            target[x] = np.int32(value)


@compile_kernel
def _upsample_row(
    row: NDArray[np.float32], left_indices: NDArray[np.uint32], fractions: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    """Interpolate `row` at `left_indices` + `fractions`, and write each value to three channels of `out`."""
    next_values = row[1:]
    for x in range(len(left_indices)):
        value = row[left_indices[x]] + fractions[x] * (next_values[left_indices[x]] - row[left_indices[x]])
        out[3 * x] = out[3 * x + 1] = out[3 * x + 2] = value
