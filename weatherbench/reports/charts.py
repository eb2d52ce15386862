"""The format-independent model of a chart. The HTML report renders it as SVG, and `figures` as PDF and PNG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from weatherbench.runs.record import Interval

SERIES_COLORS = (
    "#2f6fde",
    "#e8710a",
    "#12a07a",
    "#d6409f",
    "#7c5ce0",
    "#b8960c",
    "#1aa5cf",
    "#d93a3a",
    "#6b7a90",
    "#6a9a1f",
)
DASH_PATTERNS = ((), (4, 2), (1, 2))  # one for each cycle through the colors, in line widths
MAX_TICK_STEPS = 5


class ChartPoint(NamedTuple):
    x: float
    y: float  # in percent
    interval: Interval | None = None  # in percent


class ChartSeries(NamedTuple):
    entry_index: int  # selects the color and the legend label
    points: list[ChartPoint]


class ChartAxis(NamedTuple):
    label: str
    minimum: float
    maximum: float
    ticks: dict[float, str]  # the label at each coordinate

    def normalize(self, coordinate: float) -> float:
        """Map `coordinate` from [`minimum`, `maximum`] to [0, 1]."""
        return (coordinate - self.minimum) / (self.maximum - self.minimum)


class ChartPanel(NamedTuple):
    title: str
    series: list[ChartSeries]


class BoxPlotPanel(NamedTuple):
    title: str
    scores: list[list[float]]  # for each entry, the score of each seed


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Panels that share their axes."""

    kind: Literal["severity", "conditions", "precision-recall", "latency", "sweep"]
    key: str  # the stem of its file name
    title: str = ""
    caption: str = ""
    x_axis: ChartAxis
    y_axis: ChartAxis
    panels: list[ChartPanel]
    show_lines: bool = True  # with lines, confidence intervals are shaded areas; without, error bars
    show_markers: bool = True
    reference_y: float | None = None  # the height of a horizontal reference line

    @property
    def entry_indices(self) -> list[int]:
        """The entries that have a series in any panel, in ascending order."""
        return sorted({series.entry_index for panel in self.panels for series in panel.series})


def get_series_color(entry_index: int) -> str:
    """Return the hex color of the series of `entry_index`."""
    return SERIES_COLORS[entry_index % len(SERIES_COLORS)]


def get_series_dashes(entry_index: int) -> tuple[int, ...]:
    """Return the dash pattern of the series of `entry_index`, in line widths. It is empty for a solid line."""
    return DASH_PATTERNS[entry_index // len(SERIES_COLORS) % len(DASH_PATTERNS)]


def iterate_points(panels: Sequence[ChartPanel]) -> Iterator[ChartPoint]:
    """Yield every point of every series in `panels`."""
    return (point for panel in panels for series in panel.series for point in series.points)


def build_percent_point(x: float, score: float, interval: Interval | None) -> ChartPoint:
    """Return the point at `x` for `score` and its confidence `interval`, both fractions of 1."""
    return ChartPoint(x, 100 * score, (100 * interval[0], 100 * interval[1]) if interval else None)


def build_percent_axis(name: str, panels: Sequence[ChartPanel]) -> ChartAxis:
    """Return a y axis for the quantity `name` that covers every point and confidence interval in `panels`."""
    upper_bounds = [point.interval[1] if point.interval else point.y for point in iterate_points(panels)]
    return build_linear_axis(f"{name}, %", max(1, *upper_bounds))


def build_linear_axis(label: str, max_value: float) -> ChartAxis:
    """Return an axis with `label` that covers [0, `max_value`] in at most `MAX_TICK_STEPS` round steps."""
    magnitude = 10.0 ** math.floor(math.log10(max_value / MAX_TICK_STEPS))
    step = next(magnitude * factor for factor in (1, 2, 2.5, 5, 10) if MAX_TICK_STEPS * magnitude * factor >= max_value)
    step_count = math.ceil(max_value / step - 1e-9)
    ticks = {index * step: f"{index * step:g}" for index in range(step_count + 1)}
    return ChartAxis(label, 0, step_count * step, ticks)
