"""The chart axis and the text format of an effect's severity, from its registry entry."""

import math
from collections.abc import Callable, Sequence

from weatherbench.registry.effects import get_effect_entry
from weatherbench.reports.charts import ChartAxis, build_linear_axis
from weatherbench.runs.record import CLEAR

MAX_DENSE_TICK_OCTAVES = 9  # a logarithmic axis of this range or more has ticks only at powers of 10


def format_severity(effect: str, severity: float) -> str:
    """Return `severity` with the unit of `effect`, if it has one."""
    text = f"{severity:,.0f}" if severity >= 100 else f"{severity:.3g}"
    unit = get_effect_entry(effect).unit
    return f"{text} {unit}" if unit else text


def build_severity_axis(effect: str, severities: Sequence[float]) -> tuple[ChartAxis, Callable[[float], float]]:
    """Return an axis of `effect` from mild to severe that covers `severities`, and the map from severity to x.

    Severity 0 denotes the clear image.
    """
    entry = get_effect_entry(effect)
    if entry.is_descending_log_scale:
        return _build_descending_log_axis(entry.axis_label, severities)
    return build_linear_axis(entry.axis_label, max(severities)), float


def _build_descending_log_axis(label: str, severities: Sequence[float]) -> tuple[ChartAxis, Callable[[float], float]]:
    maximum, minimum = max(severities), min(filter(None, severities))
    octaves = math.log2(maximum / minimum)
    clear_x = -max(octaves / 5, 1)  # the clear image lies at infinity, so it gets an arbitrary coordinate

    def to_coordinate(severity: float) -> float:
        return math.log2(maximum / severity) if severity else clear_x

    factors = (1, 2, 5) if octaves < MAX_DENSE_TICK_OCTAVES else (1,)
    exponents = range(math.floor(math.log10(minimum)), math.floor(math.log10(maximum)) + 1)
    round_values = [factor * 10**exponent for exponent in exponents for factor in factors]
    tick_values = [value for value in round_values if minimum <= value <= maximum] or [maximum]
    ticks = {clear_x: CLEAR} | {to_coordinate(value): f"{value:.4g}" for value in reversed(tick_values)}
    return ChartAxis(label, clear_x, octaves, ticks), to_coordinate
