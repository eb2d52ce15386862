"""Formatting of numbers and of users' text."""

import re

import numpy as np

MISSING_VALUE = "-"
ZERO_TOLERANCE = 1e-12  # a smaller difference between two scores is rounding error


def format_percent(value: float | None, sign: str = "") -> str:
    """Format the fraction `value` in percent, with one decimal. A `sign` of "+" marks positive values."""
    return MISSING_VALUE if value is None else f"{100 * value:{sign}z.1f}"


def format_interval(interval: tuple[float, float] | None, sign: str = "") -> str:
    """Format an `interval` of fractions as "low to high" in percent, with `sign` as in `format_percent`.

    With `sign`, a negative bound that rounds to 0 is "-0.0", since its sign decides whether the interval contains 0.
    """
    if interval is None:
        return MISSING_VALUE
    return " to ".join(
        f"{100 * bound:.1f}" if sign and bound < -ZERO_TOLERANCE else format_percent(bound, sign) for bound in interval
    )


def format_decimal(value: float | None, decimal_places: int) -> str:
    """Format `value` with `decimal_places` digits after the point."""
    return MISSING_VALUE if value is None else f"{value:.{decimal_places}f}"


def remove_control_characters(text: str) -> str:
    """Return `text` with spaces in place of the characters that could control a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def describe_value(value: object) -> str:
    """Return the data type and shape of an array `value`, or the type name of any other, for error messages."""
    return f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
