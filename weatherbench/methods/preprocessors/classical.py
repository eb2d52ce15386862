"""Contrast stretching, CLAHE and dark channel dehazing, the preprocessors without weights."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.errors import UserError
from weatherbench.methods.components import NO_WEIGHTS, LoadedComponent
from weatherbench.structures.images import Image
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.utils.jit import compile_kernel

STRETCH_QUANTILES = (0.005, 0.995)
EROSION_KERNEL = np.ones((15, 15), np.uint8)
DEHAZE_STRENGTH = 0.95  # omega in the paper
MIN_TRANSMISSION = 0.1  # t0 in the paper
GUIDED_FILTER_RADIUS = 60
GUIDED_FILTER_EPSILON = 1e-3
SUBSAMPLING_RATIO = 4


def stretch_contrast(image: Image) -> Image:
    """Map the 0.5th and 99.5th percentiles of `image` (H × W × 3, uint8 RGB) linearly to 0 and 255.

    The percentiles are of all channels together, which keeps hues. If they are equal, the image is unchanged.
    """
    histogram = cv2.calcHist([image.reshape(len(image), -1)], [0], None, [256], [0, 256]).ravel()
    cumulative_counts = np.cumsum(histogram, dtype=np.float64)
    black, white = np.searchsorted(cumulative_counts, np.multiply(STRETCH_QUANTILES, cumulative_counts[-1]))
    if black == white:
        return image
    lookup_table = np.rint((np.arange(256) - black) * 255 / (white - black)).clip(0, 255).astype(np.uint8)
    return cast(Image, cv2.LUT(image, lookup_table))


def apply_clahe(image: Image) -> Image:
    """Equalize the CIELAB lightness of `image` (H × W × 3, uint8 RGB) on 8 × 8 tiles, with a clip limit of 2."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    lightness = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(cv2.extractChannel(lab, 0))
    cv2.insertChannel(lightness, lab, 0)
    return cast(Image, cv2.cvtColor(lab, cv2.COLOR_LAB2RGB))


def dehaze_dark_channel(image: Image) -> Image:
    """Dehaze `image` (H × W × 3, uint8 RGB) with the dark channel prior of He, Sun and Tang (2009).

    The transmission is refined by the fast guided filter of He and Sun (2015).
    """
    height, width = image.shape[:2]
    eroded_channels = [cv2.erode(channel, EROSION_KERNEL) for channel in cv2.split(image)]
    dark_channel = cv2.min(cv2.min(eroded_channels[0], eroded_channels[1]), eroded_channels[2])
    airlight = _estimate_airlight(image, dark_channel)

    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    subsampled_size = max(width // SUBSAMPLING_RATIO, 1), max(height // SUBSAMPLING_RATIO, 1)
    guide = cv2.resize(gray, subsampled_size).astype(np.float32)
    normalized_channels = [
        cv2.resize(channel, subsampled_size).astype(np.float32) / channel_airlight
        for channel, channel_airlight in zip(eroded_channels, airlight, strict=True)
    ]
    coarse_transmission = 1 - DEHAZE_STRENGTH * np.minimum.reduce(normalized_channels)
    coefficients = _fit_guided_filter(guide / 255, coarse_transmission)
    slope, offset = (cv2.resize(coefficient, (width, height)) for coefficient in coefficients)

    result = np.empty_like(image)
    _recover_radiance(
        image.reshape(-1), gray.reshape(-1), slope.reshape(-1), offset.reshape(-1), airlight, result.reshape(-1)
    )
    return result


def load_stretch(argument: str) -> LoadedComponent:
    """Return the `stretch` preprocessor. `argument`, the text after the colon of the spec, must be empty."""
    return _build_component("stretch", stretch_contrast, argument)


def load_clahe(argument: str) -> LoadedComponent:
    """Return the `clahe` preprocessor. `argument`, the text after the colon of the spec, must be empty."""
    return _build_component("clahe", apply_clahe, argument)


def load_dark_channel(argument: str) -> LoadedComponent:
    """Return the `dark-channel` preprocessor. `argument`, the text after the colon of the spec, must be empty."""
    return _build_component("dark-channel", dehaze_dark_channel, argument)


def _build_component(name: str, transform: Callable[[Image], Image], argument: str) -> LoadedComponent:
    if argument:
        raise UserError(f"The preprocessor {name} has no weights to load from {argument}.")
    info = ComponentInfo(name=name, parameters=0, licence="Apache-2.0", trained_on=NO_WEIGHTS)
    return LoadedComponent(lambda sample: transform(sample.image), info, frozenset())


def _estimate_airlight(image: Image, dark_channel: np.ndarray) -> NDArray[np.float32]:
    """Return the brightest color among the 0.1% of pixels with the highest `dark_channel`."""
    histogram = cv2.calcHist([dark_channel], [0], None, [256], [0, 256]).ravel()
    threshold = 255 - np.searchsorted(np.cumsum(histogram[::-1]), max(dark_channel.size // 1000, 1))
    candidates = image.reshape(-1, 3)[np.flatnonzero(dark_channel.ravel() >= int(threshold))]
    return np.maximum(candidates[candidates.sum(axis=1).argmax()], 1).astype(np.float32)


def _apply_box_filter(plane: np.ndarray) -> np.ndarray:
    window_size = 2 * GUIDED_FILTER_RADIUS // SUBSAMPLING_RATIO + 1
    return cv2.blur(plane, (window_size, window_size))


def _fit_guided_filter(guide: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and offset of the local linear fit `values` ≈ slope · `guide` + offset."""
    guide_mean, value_mean = _apply_box_filter(guide), _apply_box_filter(values)
    covariance = _apply_box_filter(guide * values) - guide_mean * value_mean
    variance = _apply_box_filter(guide * guide) - guide_mean**2
    slope = covariance / (variance + GUIDED_FILTER_EPSILON)
    return _apply_box_filter(slope), _apply_box_filter(value_mean - slope * guide_mean)


@compile_kernel
def _recover_radiance(
    image: Image, gray: np.ndarray, slope: np.ndarray, offset: np.ndarray, airlight: NDArray[np.float32], result: Image
) -> None:
    light = airlight[0], airlight[1], airlight[2]
    for pixel in range(len(gray)):
        transmission = slope[pixel] * np.float32(gray[pixel]) / np.float32(255) + offset[pixel]
        gain = np.float32(1) / min(max(transmission, np.float32(MIN_TRANSMISSION)), np.float32(1))
        for channel in range(3):
            value = (np.float32(image[3 * pixel + channel]) - light[channel]) * gain + light[channel]
            result[3 * pixel + channel] = min(max(int(value + np.float32(0.5)), 0), 255)
