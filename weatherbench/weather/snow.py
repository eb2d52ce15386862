"""Three layers of short, bright flakes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.ops.noise import NoiseMap, sample_patch_noise
from weatherbench.structures.images import Image
from weatherbench.utils.jit import compile_kernel
from weatherbench.weather.intrinsics import BLOCK_LENGTH, add_block_saturating, add_saturating
from weatherbench.weather.streaks import Plane, StreakGeometry, render_streaks, sample_streak_geometry

LAYER_COUNT = 3
COVERAGE = 0.075  # the fraction of the image under flakes, at severity 1
# The next three are fitted to imgaug's snow on KITTI's training frames.
SIGMA_PER_FLAKE_WIDTH = 0.43
INTENSITY_SCALE = 1.24  # a flake's total intensity is INTENSITY_SCALE · width ** INTENSITY_EXPONENT
INTENSITY_EXPONENT = 1.935
SPEED_RANGE = (0.007, 0.03)
KERNEL_RADIUS_IN_SIGMAS = 2.5
MARGIN = 24  # pixels; fits the widest flake
MAX_STRENGTH = 256  # a flake's brightness is an integer up to this


class SnowLayer(NamedTuple):
    """The random parameters of one layer."""

    geometry: StreakGeometry
    brightness: NoiseMap  # a low-resolution map of the flakes' relative brightness
    blur_sigma: float  # pixels
    contrast: float
    canvas_shape: tuple[int, int]  # the image's, padded for the streaks and the widest flake
    flakes: NoiseMap  # (flake_count, 3) uniform samples, for y, x and dimming


def render(image: Image, severity: float, seed: int) -> Image:
    """Render snow, sampled from `seed`, on `image`. A higher `severity` enlarges the flakes without moving them."""
    height, width = image.shape[:2]
    padded_count = height * width + height * width % 2  # `_accumulate_layer` reads pairs of pixels
    offsets, minimums, streak_levels = np.zeros((3, padded_count), np.uint8)
    for layer_index in range(LAYER_COUNT):
        rng = np.random.default_rng([seed, layer_index])  # one stream each: the flake count depends on the severity
        layer = sample_layer(rng, height, width, severity)
        _render_layer(layer, severity, streak_levels[: height * width].reshape(height, width))
        _accumulate_layer(streak_levels, _build_tone_table(layer, max(height, width)), offsets, minimums)
    out = np.empty_like(image)
    _blend_layers(image.reshape(-1), offsets, minimums, out.reshape(-1))
    return out


def sample_layer(rng: np.random.Generator, height: int, width: int, severity: float) -> SnowLayer:
    """Sample from `rng` one layer for an image of `height` × `width` pixels. `severity` sets only the flake count."""
    long_edge = max(height, width)
    geometry = sample_streak_geometry(rng, long_edge, SPEED_RANGE, max_degrees=30)
    brightness = sample_patch_noise(rng, rng.uniform(0.3, 0.9), 32, 64)
    blur_sigma = 0.85 * min(max(rng.uniform(0.0001, 0.001) * long_edge, 0.5), 3.75)
    contrast = rng.uniform(0.2, 0.6)
    canvas_shape = (height + geometry.row_count + MARGIN, width + MARGIN)
    flake_count = round(COVERAGE * severity * math.prod(canvas_shape) / _compute_flake_width(severity) ** 2)
    return SnowLayer(geometry, brightness, blur_sigma, contrast, canvas_shape, rng.random((flake_count, 3)))


def _compute_flake_width(severity: float) -> float:
    """Return the width of a flake in pixels."""
    return 1 / (0.8 - 0.5 * severity)


def _render_layer(layer: SnowLayer, severity: float, out: Plane) -> None:
    """Write the motion-blurred flakes of `layer` to `out`."""
    flake_width = _compute_flake_width(severity)
    sigma = math.hypot(SIGMA_PER_FLAKE_WIDTH * flake_width, layer.blur_sigma)
    cosine = math.cos(layer.geometry.angle)
    kernel = np.outer(_build_gaussian_kernel(sigma * cosine), _build_gaussian_kernel(sigma / cosine))
    intensity = 255 * INTENSITY_SCALE * flake_width**INTENSITY_EXPONENT
    particles = np.zeros((layer.canvas_shape[0], layer.canvas_shape[1] + BLOCK_LENGTH), np.uint8)
    _splat_flakes(layer.flakes, layer.brightness, _build_sprites(intensity * kernel), particles)
    render_streaks(particles, layer.geometry, out)


def _build_tone_table(layer: SnowLayer, long_edge: int) -> NDArray[np.uint16]:
    """Return, for each gray level of a streak, its offset in the low byte and its minimum in the high byte."""
    # The curve suppresses faint flakes and amplifies bright ones. Fast flakes are blurred more, so they get more gain.
    curve = np.floor(255 * (np.arange(256) / 255) ** (1 + 2 * layer.contrast)) * (1 + 5 * layer.contrast)
    speed = 20 * layer.geometry.row_count / math.cos(layer.geometry.angle) / long_edge
    speed_gain = min(speed, 20 * SPEED_RANGE[1])
    offset, minimum = (np.minimum(curve * (base_gain + speed_gain), 255).astype(np.uint16) for base_gain in (0.1, 1))
    return (offset | minimum << 8).astype(np.uint16)


def _build_gaussian_kernel(sigma: float) -> NoiseMap:
    radius = min(round(KERNEL_RADIUS_IN_SIGMAS * sigma), MARGIN // 2)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return weights / weights.sum()


@compile_kernel
def _build_sprites(kernel: NoiseMap) -> NDArray[np.uint8]:
    """Return the gray levels of `kernel` at each strength, with rows zero-padded to a multiple of `BLOCK_LENGTH`."""
    row_length = -(-kernel.shape[1] // BLOCK_LENGTH) * BLOCK_LENGTH
    weights = np.zeros((len(kernel), row_length), np.int32)
    weights[:, : kernel.shape[1]] = (256 * kernel).astype(np.int32)
    flat_weights = weights.reshape(-1)
    sprites = np.empty((MAX_STRENGTH + 1, weights.size), np.uint8)
    for strength in range(len(sprites)):
        sprite = sprites[strength]
        for index in range(len(sprite)):
            sprite[index] = min(np.int32(strength * flat_weights[index] + 2**15) >> 16, 255)
    return sprites.reshape(len(sprites), len(kernel), row_length)


@compile_kernel
def _splat_flakes(flakes: NoiseMap, brightness: NoiseMap, sprites: NDArray[np.uint8], particles: Plane) -> None:
    """Add one of `sprites` to `particles` for each row of `flakes`. `particles` has `BLOCK_LENGTH` extra columns."""
    height, stride = particles.shape
    _, sprite_height, sprite_width = sprites.shape
    target, source = particles.reshape(-1), sprites.reshape(-1)
    for flake in range(len(flakes)):
        relative_y, relative_x, dimming = flakes[flake, 0], flakes[flake, 1], flakes[flake, 2]
        local_brightness = brightness[int(relative_y * len(brightness)), int(relative_x * brightness.shape[1])]
        strength = int(MAX_STRENGTH * local_brightness * (1 - 0.55 * dimming * dimming))
        top, left = int(relative_y * (height - MARGIN)), int(relative_x * (stride - BLOCK_LENGTH - MARGIN))
        for x in range(0, sprite_width, BLOCK_LENGTH):
            for y in range(sprite_height):
                source_index = (strength * sprite_height + y) * sprite_width + x
                add_block_saturating(target, (top + y) * stride + left + x, source, source_index)


@compile_kernel
def _accumulate_layer(streak_levels: Plane, table: NDArray[np.uint16], offsets: Plane, minimums: Plane) -> None:
    """Compose a layer into `offsets` and `minimums`. Maps of the form max(p + offset, minimum) compose to that form."""
    pair_table = np.empty((256, 256), np.uint32)  # halves the number of lookups, which do not vectorize
    for high_level in range(256):
        for low_level in range(256):
            pair_table[high_level, low_level] = table[high_level] << 16 | table[low_level]
    entries_by_pair, packed_entries = pair_table.reshape(-1), np.empty(4096, np.uint16)
    entry_pairs = packed_entries.view(np.uint32)
    for start in range(0, len(streak_levels), len(packed_entries)):
        level_pairs = streak_levels[start : start + len(packed_entries)].view(np.uint16)
        chunk_offsets, chunk_minimums = offsets[start:], minimums[start:]
        for x in range(len(level_pairs)):
            entry_pairs[x] = entries_by_pair[level_pairs[x]]
        for x in range(2 * len(level_pairs)):
            offset, minimum = np.uint8(packed_entries[x]), np.uint8(packed_entries[x] >> 8)
            chunk_offsets[x] = add_saturating(chunk_offsets[x], offset)
            chunk_minimums[x] = max(add_saturating(chunk_minimums[x], offset), minimum)


@compile_kernel
def _blend_layers(image: Plane, offsets: Plane, minimums: Plane, out: Plane) -> None:
    for pixel in range(len(image) // 3):
        offset, minimum = offsets[pixel], minimums[pixel]
        for channel in range(3):
            out[3 * pixel + channel] = max(add_saturating(image[3 * pixel + channel], offset), minimum)
