"""The part of `RandomWeather` that does not depend on a library: sampling the weather, and rendering it on an array."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from weatherbench.errors import UserError
from weatherbench.structures.images import Image
from weatherbench.utils.formatting import describe_value
from weatherbench.weather.effects import apply_effect, find_effect

DEFAULT_EFFECTS = ("fog", "rain")
DEFAULT_SEVERITY = (0.3, 1.0)
MAX_FLOAT_OVERSHOOT = 0.5  # bicubic resizing leaves [0, 1] by less than this, and normalization by more
_NUMBER_TYPES = (int, float, np.integer, np.floating)


class WeatherParameters(NamedTuple):
    """The arguments of `apply_effect` for one image."""

    effect: str
    severity: float  # in the effect's own unit
    seed: int


class WeatherSampler:
    """Validates the arguments of `RandomWeather`, and samples from them. It holds only plain data, so it pickles."""

    def __init__(self, effects: str | Sequence[str], severity: float | Sequence[float], p: float) -> None:
        self.effects = (effects,) if isinstance(effects, str) else effects
        if not isinstance(self.effects, Sequence) or {type(effect) for effect in self.effects} != {str}:
            raise UserError(f"effects must be an effect's name or a non-empty list of names, got {effects!r}.")
        if not isinstance(p, _NUMBER_TYPES) or not 0 <= p <= 1:
            raise UserError(f"p must be a number in [0, 1], got {p!r}.")
        self.effects = tuple(self.effects)
        self.severity_range = _parse_severity_range(severity)
        self._nominal_severities = [_get_nominal_severity(effect, self.severity_range[1]) for effect in self.effects]

    def sample_parameters(self, rng: np.random.Generator) -> WeatherParameters:
        """Sample from `rng` an effect, a severity and a seed, each uniformly."""
        index = int(rng.integers(len(self.effects)))
        severity = rng.uniform(*self.severity_range) * self._nominal_severities[index]
        return WeatherParameters(self.effects[index], severity, int(rng.integers(2**31)))


def render_weather(image: np.ndarray, parameters: WeatherParameters) -> np.ndarray:
    """Return a copy of `image`, of the same shape and dtype, with the weather of `parameters`.

    Args:
        image: RGB of shape (height, width, 3), or grayscale of shape (height, width) or (height, width, 1). Its
            dtype is uint8, or float32 or float64 in [0, 1], which is rendered at 8 bits.
        parameters: The effect, severity and seed.
    """
    has_valid_shape = image.size and image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,))
    if not has_valid_shape or image.dtype not in (np.uint8, np.float32, np.float64):
        raise UserError(
            f"RandomWeather needs a uint8 or float image with 1 or 3 channels, got {describe_value(image)}."
        )
    pixels = image if image.dtype == np.uint8 else _quantize_image(image)
    is_grayscale = image.shape[2:] != (3,)
    rgb_image: np.ndarray = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if is_grayscale else pixels
    output: np.ndarray = apply_effect(parameters.effect, rgb_image, parameters.severity, parameters.seed)
    if is_grayscale:
        output = cv2.cvtColor(output, cv2.COLOR_RGB2GRAY).reshape(image.shape)
    return output if image.dtype == np.uint8 else np.divide(output, 255, dtype=image.dtype)


def _quantize_image(image: np.ndarray) -> Image:
    """Round the float `image` in [0, 1] to uint8."""
    minimum, maximum = image.min(), image.max()
    if not (minimum >= -MAX_FLOAT_OVERSHOOT and maximum <= 1 + MAX_FLOAT_OVERSHOOT):
        raise UserError(
            f"RandomWeather needs float images in [0, 1], got values from {minimum:g} to {maximum:g}. "
            "Put it before Normalize, and scale the values when converting from uint8."
        )
    rows = image.reshape(len(image), -1)
    # `cv2.multiply` would misinterpret an image of 4 × 1 pixels as a scalar.
    return np.asarray(cv2.addWeighted(rows, 255, rows, 0, 0, dtype=cv2.CV_8U), np.uint8).reshape(image.shape)


def _parse_severity_range(severity: float | Sequence[float]) -> tuple[float, float]:
    bounds = severity if isinstance(severity, Sequence) else (severity, severity)
    is_pair = len(bounds) == 2 and all(isinstance(bound, _NUMBER_TYPES) for bound in bounds)
    if not is_pair or not 0 <= bounds[0] <= bounds[1] < np.inf:
        raise UserError(f"severity must be a number or a pair (min, max) with 0 <= min <= max, got {severity!r}.")
    return float(bounds[0]), float(bounds[1])


def _get_nominal_severity(effect: str, max_relative_severity: float) -> float:
    """Return the nominal severity of `effect`, after checking that it renders up to `max_relative_severity`."""
    entry = find_effect(effect).entry
    if entry.needs_depth:
        raise UserError(f"RandomWeather cannot render {effect}, which needs a depth map. Use fog or haze.")
    if entry.max_severity is not None and max_relative_severity * entry.nominal_severity > entry.max_severity:
        raise UserError(
            f"severity must be at most {entry.max_severity / entry.nominal_severity:.3g} for {effect}, "
            f"got {max_relative_severity:g}. In RandomWeather, severity 1 is the strong level of every effect."
        )
    return entry.nominal_severity
