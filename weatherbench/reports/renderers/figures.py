"""Charts as PDF and PNG, sized for a paper. Only this module imports matplotlib."""

import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import fill
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.charts import BoxPlotPanel, Chart, ChartSeries, get_series_color, get_series_dashes
from weatherbench.reports.group_notes import build_group_warnings
from weatherbench.reports.groups import RunGroup
from weatherbench.utils.formatting import remove_control_characters

FIGURE_WIDTH_INCHES = 7.0  # the text width of a two-column page
MAX_PANEL_HEIGHT_INCHES = 2.6
MAX_PANEL_COLUMNS = 5
MAX_BOXES_PER_ROW = 40
CREATOR = "weatherbench"
FILE_METADATA: dict[str, dict[str, str | None]] = {
    "pdf": {"Creator": CREATOR, "CreationDate": None},
    "png": {"Software": CREATOR},
}
RC_PARAMS: dict[Any, Any] = {
    "text.usetex": False,
    "text.parse_math": False,  # a name may contain $ signs
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e7ec",
}


def render_figure_files(groups: Sequence[RunGroup]) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and content of each chart of `groups`.

    A name is the chart's key, then the group's number if there are several, then the part number of a split chart.
    """
    for group_id, group in enumerate(groups, 1):
        key_counts = Counter[str]()
        for chart in build_charts(group):
            key_counts[chart.key] += 1
            stem = chart.key
            if len(groups) > 1:
                stem += f"-{group_id}"
            if key_counts[chart.key] > 1:
                stem += f"-part{key_counts[chart.key]}"
            for suffix, content in render_chart(chart, group.labels, build_group_warnings(group)).items():
                yield f"{stem}.{suffix}", content


@rc_context(RC_PARAMS)
def render_chart(chart: Chart, labels: Sequence[str], warnings: Sequence[str]) -> dict[str, bytes]:
    """Return `chart` by file suffix (pdf, png), with `warnings` above it. `labels` is indexed by `entry_index`."""
    handles = [Line2D([], [], **_get_line_style(chart, index)) for index in chart.entry_indices]
    legend_labels = [labels[index] for index in chart.entry_indices]
    titles = [remove_control_characters(panel.title) for panel in chart.panels]
    figure = _build_figure(titles, MAX_PANEL_COLUMNS, handles, legend_labels, warnings)
    for axes, panel in zip(figure.axes, chart.panels, strict=True):
        _configure_axes(axes, chart)
        for series in panel.series:
            _plot_series(axes, chart, series)
    return _save_figure(figure)


@rc_context(RC_PARAMS)
def render_box_plots(
    panels: Sequence[BoxPlotPanel], labels: Sequence[str], y_label: str, warnings: Sequence[str]
) -> dict[str, bytes]:
    """Return `panels` by file suffix (pdf, png): a box for each of `labels`, with a point for each of its seeds."""
    colors = [get_series_color(index) for index in range(len(labels))]
    handles = [Patch(facecolor=(color, 0.35), edgecolor=color) for color in colors]
    legend_labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    titles = ["\n".join(map(remove_control_characters, panel.title.splitlines())) for panel in panels]
    max_column_count = min(max(MAX_BOXES_PER_ROW // len(labels), 1), MAX_PANEL_COLUMNS)
    figure = _build_figure(titles, max_column_count, handles, legend_labels, warnings)
    figure.supylabel(y_label, fontsize="medium")
    for axes, panel in zip(figure.axes, panels, strict=True):
        for number, (scores, color) in enumerate(zip(panel.scores, colors, strict=True), 1):
            if len(scores) > 1:
                line_styles: dict[str, Any] = {
                    f"{part}props": {"color": color} for part in ("whisker", "cap", "median")
                }
                box_style = {"facecolor": (color, 0.35), "edgecolor": color}
                axes.boxplot(
                    scores,
                    positions=[number],
                    widths=0.7,
                    patch_artist=True,
                    showfliers=False,
                    boxprops=box_style,
                    **line_styles,
                )
            axes.plot([number] * len(scores), scores, "o", color=color, markersize=2.5 if len(scores) > 1 else 4.5)
        numbers = range(1, len(labels) + 1)
        axes.set_xticks(numbers, list(map(str, numbers)))
        axes.set_xlim(0.4, len(labels) + 0.6)
        axes.grid(axis="y")
    return _save_figure(figure)


def _build_figure(
    titles: Sequence[str],
    max_column_count: int,
    handles: Sequence[Artist],
    labels: Sequence[str],
    warnings: Sequence[str],
) -> Figure:
    """Return a figure with empty axes for each of `titles`, `warnings` above, and a legend of `handles` below."""
    row_count = math.ceil(len(titles) / max_column_count)
    column_count = math.ceil(len(titles) / row_count)
    legend_column_count = max(min(len(labels), 100 // (max(map(len, labels)) + 6)), 1)
    legend_row_count = math.ceil(len(labels) / legend_column_count)
    panel_height = min(FIGURE_WIDTH_INCHES / column_count, MAX_PANEL_HEIGHT_INCHES)
    height = row_count * panel_height + 0.5 + 0.17 * legend_row_count
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, height), layout="constrained")
    for index, title in enumerate(titles, 1):
        figure.add_subplot(row_count, column_count, index, title=title)
    if warnings:
        figure.suptitle(fill(remove_control_characters(" ".join(warnings)), 130), fontsize=7)
    # Older versions of matplotlib drop a label that starts with an underscore, so the text is set afterwards.
    placeholders = ["name"] * len(labels)
    legend = figure.legend(handles, placeholders, loc="outside lower center", ncols=legend_column_count, frameon=False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(remove_control_characters(label))
    return figure


def _save_figure(figure: Figure) -> dict[str, bytes]:
    files = {}
    for suffix, metadata in FILE_METADATA.items():
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, dpi=300, metadata=dict(metadata))
        figure.set_layout_engine("none")  # the second format reuses the layout of the first
        files[suffix] = buffer.getvalue()
    return files


def _configure_axes(axes: Axes, chart: Chart) -> None:
    x_axis, y_axis = chart.x_axis, chart.y_axis
    axes.set_xticks(list(x_axis.ticks), list(x_axis.ticks.values()))
    axes.set_yticks(list(y_axis.ticks), list(y_axis.ticks.values()))
    axes.set(xlim=(x_axis.minimum, x_axis.maximum), ylim=(y_axis.minimum, y_axis.maximum))
    axes.set(xlabel=x_axis.label, ylabel=y_axis.label)
    axes.label_outer()
    axes.grid()
    if chart.reference_y is not None:
        axes.axhline(chart.reference_y, color="black", linewidth=0.6, linestyle="--")


def _get_line_style(chart: Chart, entry_index: int) -> dict[str, Any]:
    color, dashes = get_series_color(entry_index), get_series_dashes(entry_index)
    return {
        "color": color,
        "linestyle": (0, dashes) if chart.show_lines else "none",
        "linewidth": 1.2,
        "marker": "o" if chart.show_markers else "",
        "markersize": 3.5,
        "markerfacecolor": "white" if dashes else color,
    }


def _plot_series(axes: Axes, chart: Chart, series: ChartSeries) -> None:
    x, y, _ = zip(*series.points, strict=True)
    axes.plot(x, y, clip_on=False, **_get_line_style(chart, series.entry_index))
    if intervals := [(point.x, *point.interval) for point in series.points if point.interval]:
        x, low, high = zip(*intervals, strict=True)
        color = get_series_color(series.entry_index)
        if chart.show_lines:
            axes.fill_between(x, low, high, color=color, alpha=0.12, linewidth=0)
        else:
            axes.vlines(x, low, high, color=color, linewidth=1)
