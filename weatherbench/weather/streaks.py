"""Motion blur of falling particles, at a cost that does not depend on the streak's length."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.utils.jit import compile_kernel

Plane = NDArray[np.uint8]  # a single-channel image
RunningSums = NDArray[np.int32]


class StreakGeometry(NamedTuple):
    """The length and direction of the streaks of one layer."""

    row_count: int  # the vertical extent of a streak
    angle: float  # radians from the vertical


def sample_streak_geometry(
    rng: np.random.Generator, long_edge: int, speed_range: tuple[float, float], max_degrees: float
) -> StreakGeometry:
    """Sample from `rng` a length, `long_edge` pixels times a speed in `speed_range`, and an angle in ±`max_degrees`."""
    length = rng.uniform(*speed_range) * long_edge
    angle = math.radians(rng.uniform(-max_degrees, max_degrees))
    return StreakGeometry(max(round(length * math.cos(angle)), 1), angle)


def render_streaks(particles: Plane, geometry: StreakGeometry, out: Plane) -> None:
    """Blur `particles`, of `geometry.row_count` more rows than `out`, into streaks in `out` that fade upward.

    The particles are in a sheared coordinate system in which streaks are vertical. There, a linear fade is a running
    sum of a running sum. Each output row is shifted horizontally, with wraparound, to undo the shear.
    """
    _blur_particles(particles, geometry.row_count, math.tan(geometry.angle), out)


@compile_kernel
def _blur_particles(particles: Plane, length: int, slope: float, out: Plane) -> None:
    height, width = out.shape
    window_sums, ramp_sums = np.zeros(width, np.int32), np.zeros(width + 2, np.int32)
    zero_row, weight = np.zeros(width, np.uint8), np.int32(length + 1)
    for y in range(height + length - 1, -1, -1):
        entering_row = particles[y]
        leaving_row = particles[y + length] if y < height else zero_row
        _advance_sums(entering_row, leaving_row, weight, window_sums, ramp_sums)
        if y < height:
            ramp_sums[width], ramp_sums[width + 1] = ramp_sums[0], ramp_sums[1 % width]
            integer_shift = math.floor(y * slope)
            start, fraction, scale = integer_shift % width, y * slope - integer_shift, 2 / (length * (length + 1))
            _shift_row(ramp_sums[start:], fraction, scale, out[y, : width - start])
            _shift_row(ramp_sums, fraction, scale, out[y, width - start :])


@compile_kernel
def _advance_sums(
    entering_row: Plane, leaving_row: Plane, weight: np.int32, window_sums: RunningSums, ramp_sums: RunningSums
) -> None:
    for x in range(len(window_sums)):
        entering_value = np.int32(entering_row[x])
        total = np.int32(window_sums[x] + entering_value)
        ramp_sums[x] += np.int32(weight * entering_value - total)
        window_sums[x] = total - leaving_row[x]


@compile_kernel
def _shift_row(row: RunningSums, fraction: float, scale: float, out: Plane) -> None:
    """Shift `row` by `fraction` of a pixel with a quadratic B-spline, which blurs equally at every shift."""
    left_weight, right_weight = np.float32(scale * (1 - fraction) ** 2 / 2), np.float32(scale * fraction**2 / 2)
    center_weight = np.float32(scale) - left_weight - right_weight
    center_values, right_values = row[1:], row[2:]
    for x in range(len(out)):
        value = (
            left_weight * np.float32(row[x])
            + center_weight * np.float32(center_values[x])
            + right_weight * np.float32(right_values[x])
        )
        out[x] = np.int32(value + np.float32(0.5))
