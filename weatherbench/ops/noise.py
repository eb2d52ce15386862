"""Small noise maps. They use only uniform samples, whose stream is the same in every NumPy release."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

NoiseMap = NDArray[np.float64]


def sample_cloud_noise(rng: np.random.Generator, rows: int, columns: int, exponent: float) -> NoiseMap:
    """Sample `rows` × `columns` noise from `rng`, with amplitude frequency ** `exponent`, scaled to [0, 1]."""
    frequency = np.hypot(np.fft.fftfreq(rows, 1 / rows)[:, None], np.arange(columns // 2 + 1))
    frequency[0, 0] = np.inf
    real, imaginary = (rng.random((2, *frequency.shape)) - 0.5) * frequency**exponent
    field = np.fft.irfft2(real + 1j * imaginary, (rows, columns))
    return (field - field.min()) / np.ptp(field)


def sample_patch_noise(rng: np.random.Generator, uniformity: float, rows: int, columns: int) -> NoiseMap:
    """Sample a precipitation density in [0, 1] from `rng`: 8 × 8 values of Beta(1, 1 − `uniformity`), upsampled to
    `rows` × `columns`.
    """
    samples = 1 - rng.random((8, 8)) ** (1 / max(1 - uniformity, 1e-4))
    return upsample_noise(samples, rows, columns)


def upsample_noise(noise: NoiseMap, rows: int, columns: int) -> NoiseMap:
    """Upsample `noise` to `rows` × `columns`, bicubic and clipped to [0, 1]."""
    return np.clip(
        _compute_cubic_weights(noise.shape[0], rows) @ noise @ _compute_cubic_weights(noise.shape[1], columns).T, 0, 1
    )


@lru_cache(maxsize=64)
def _compute_cubic_weights(input_length: int, output_length: int) -> NoiseMap:
    """Return Keys' kernel with a = −0.75 and replicated edges, as an `output_length` × `input_length` matrix."""
    taps = np.arange(-2, input_length + 2)
    distance = np.abs((np.arange(output_length)[:, None] + 0.5) * input_length / output_length - 0.5 - taps)
    weights = np.where(
        distance < 1,
        (1.25 * distance - 2.25) * distance * distance + 1,
        np.where(distance < 2, -0.75 * (distance - 1) * (distance - 2) ** 2, 0),
    )
    return weights @ np.eye(input_length)[np.clip(taps, 0, input_length - 1)]
