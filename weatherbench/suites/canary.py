"""Canaries: statistics that show whether two machines, or two versions of a library, render an effect equally."""

from collections.abc import Sequence

import numpy as np

from weatherbench.errors import UserError
from weatherbench.ops.canary import build_canary_image
from weatherbench.weather.effects import WeatherEffect

TOLERANCE = 0.1  # gray levels


def compute_canary(effect: WeatherEffect, severity: float) -> tuple[float, ...]:
    """Return the mean absolute change that `effect` at `severity` makes in each of 2 × 4 blocks of the canary image."""
    clear = build_canary_image()
    distances = np.linspace(100, 2, clear[..., 0].size, dtype=np.float32).reshape(clear.shape[:2])
    rendered = effect(clear, severity, 1, distances)
    if not np.array_equal(rendered, effect(clear, severity, 1, distances)):
        raise UserError(f"The effect {effect.name} is not deterministic. Derive all its randomness from `seed`.")
    change = np.abs(rendered.astype(np.int16) - clear).reshape(2, 96, 4, -1)
    return tuple(change.mean(axis=(1, 3)).round(3).ravel().tolist())


def is_canary_close(canary: Sequence[float], reference: Sequence[float]) -> bool:
    """Return whether each value of `canary` is within `TOLERANCE` of that of `reference`."""
    if len(canary) != len(reference):
        return False
    return all(abs(actual - expected) <= TOLERANCE for actual, expected in zip(canary, reference, strict=True))
