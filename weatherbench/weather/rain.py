"""Three layers of long, thin, pale streaks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.ops.noise import sample_patch_noise
from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel
from weatherbench.weather.sampling import sample_random_bytes
from weatherbench.weather.streaks import Plane, StreakGeometry, render_streaks, sample_streak_geometry

LAYER_COUNT = 3
DENSITY = 0.14  # the fraction of pixels that start a streak, at severity 1
BRIGHTNESS = 243  # of a particle; it and DENSITY are fitted to imgaug's rain on KITTI's training frames
OPACITY = 1.3 / 255  # per gray level of a streak
COLOR = 240


class RainLayer(NamedTuple):
    """The random parameters of one layer. They do not depend on the severity."""

    geometry: StreakGeometry
    brightness: Plane  # a low-resolution map of the particles' gray level
    noise: Plane  # uniform bytes of shape (height + geometry.row_count, width)


def render(image: Image, severity: float, seed: int) -> Image:
    """Render rain, sampled from `seed`, on `image`. A higher `severity` adds streaks to those of a lower one."""
    rng = np.random.default_rng(seed)
    height, width = image.shape[:2]
    streak_planes = np.empty((LAYER_COUNT, height, width), np.uint8)
    for streak_plane in streak_planes:
        _render_layer(sample_layer(rng, height, width), severity, streak_plane)
    out = np.empty_like(image)
    _blend_layers(image.reshape(-1), streak_planes.reshape(LAYER_COUNT, -1), out.reshape(-1))
    return out


def sample_layer(rng: np.random.Generator, height: int, width: int) -> RainLayer:
    """Sample from `rng` one layer for an image of `height` × `width` pixels."""
    geometry = sample_streak_geometry(rng, max(height, width), speed_range=(0.04, 0.2), max_degrees=15)
    brightness = (BRIGHTNESS * sample_patch_noise(rng, rng.uniform(0.8, 1), 24, 256)).astype(np.uint8)
    noise = sample_random_bytes(rng, (height + geometry.row_count) * width).reshape(-1, width)
    return RainLayer(geometry, brightness, noise)


def _render_layer(layer: RainLayer, severity: float, out: Plane) -> None:
    """Write the streaks of `layer` to `out`. This overwrites `layer.noise`."""
    width = out.shape[1]
    brightness = layer.brightness.take(np.arange(width) * 256 // width, 1)
    _threshold_noise(layer.noise, round(DENSITY * severity * 2**16), brightness)
    render_streaks(layer.noise, layer.geometry, out)


@compile_kernel
def _threshold_noise(noise: Plane, density: int, brightness: NDArray[np.uint8]) -> None:
    """Turn `density` in 65,536 bytes of `noise` into particles, in place. A byte equal to the threshold fades in."""
    threshold = np.uint8(density >> 8)
    faded_brightness = (brightness * (density & 255) >> 8).astype(np.uint8)
    for y in range(len(noise)):
        map_y = y * len(brightness) // len(noise)
        row, full_levels, faded_levels = noise[y], brightness[map_y], faded_brightness[map_y]
        for x in range(len(row)):
            value, full_level, faded_level = row[x], full_levels[x], faded_levels[x]
            row[x] = full_level * (value < threshold) | faded_level * (value == threshold)


@compile_kernel
def _blend_layers(image: Plane, layers: Plane, out: Plane) -> None:
    full_transmission, opacity, color = np.float32(1), np.float32(OPACITY), np.float32(COLOR)
    for pixel in range(layers.shape[1]):
        transmission = full_transmission
        for layer in range(LAYER_COUNT):
            transmission *= max(full_transmission - opacity * np.float32(layers[layer, pixel]), np.float32(0))
        for channel in range(3):
            value = color + transmission * (np.float32(image[3 * pixel + channel]) - color)
            out[3 * pixel + channel] = np.int32(value + np.float32(0.5))
