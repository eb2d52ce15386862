"""A severity sweep as text, and as a plot."""

from collections.abc import Sequence

from weatherbench.analysis.sweeps.result import BreakingPoint, SeverityBound, Sweep
from weatherbench.reports.charts import Chart, ChartPanel, ChartSeries, build_percent_axis, build_percent_point
from weatherbench.reports.notes import Note
from weatherbench.reports.severity_axis import build_severity_axis, format_severity
from weatherbench.reports.text_grid import format_grid, format_object_counts
from weatherbench.utils.formatting import format_interval, format_percent, remove_control_characters


def format_sweep(sweep: Sweep) -> str:
    """Return the verdict and the measurements of each method in `sweep`, followed by its notes."""
    lines = []
    for result in sweep.breaks:
        lines += [format_sweep_verdict(sweep, result), "", *_format_measurements(sweep, result), ""]
    lines += format_object_counts({result.method: result.objects for result in sweep.breaks}, "each method")
    return "\n".join(map(remove_control_characters, [*lines, *sweep.notes]))


def _format_measurements(sweep: Sweep, result: BreakingPoint) -> list[str]:
    rows = [["clear", format_percent(result.clear_map50), "100.0", ""]]
    rows += [
        [
            format_severity(sweep.effect, measurement.severity),
            format_percent(measurement.map50),
            format_percent(measurement.kept),
            format_interval(measurement.kept_ci),
        ]
        for measurement in result.measured
    ]
    return format_grid([sweep.effect, sweep.metric, "kept, %", "95% interval"], rows)


def format_sweep_verdict(sweep: Sweep, result: BreakingPoint) -> str:
    """Return the verdict on `result`, one method's outcome in `sweep`. It covers only the measured severities."""
    first_severity = format_severity(sweep.effect, result.measured[0].severity)
    last_severity = format_severity(sweep.effect, result.measured[-1].severity)

    def format_bound(bound: SeverityBound) -> str:
        if not isinstance(bound, str):
            return format_severity(sweep.effect, bound)
        return f"milder than {first_severity}" if bound == "milder" else f"severer than {last_severity}"

    threshold = f"{100 * sweep.keep:g}% of its clear {sweep.metric}"
    if result.severity is not None:
        outcome = f"falls under {threshold} at {sweep.effect} {format_severity(sweep.effect, result.severity)}"
    elif result.outcome == "holds":
        outcome = f"still keeps {threshold} at {sweep.effect} {last_severity}"
    else:
        outcome = f"keeps less than {threshold} already at {sweep.effect} {first_severity}"
    if result.interval and result.interval not in (("milder", "milder"), ("severer", "severer")):
        outcome += f" (95% confidence interval of the break: {' to '.join(map(format_bound, result.interval))})"

    verdict = f"{result.method} {outcome}."
    if result.inconclusive:
        verdict = f"No verdict: too few objects or groups. On these images alone, {verdict}"
    if not result.settled:
        verdict += " The search was cut short: raise --evaluations."
    return verdict


def render_sweep_figures(sweep: Sweep, notes: Sequence[Note]) -> dict[str, bytes]:
    """Return the plot of `sweep` by file suffix (pdf, png). The warnings among `notes` are printed above it."""
    from weatherbench.reports.renderers.figures import render_chart

    severities = [measurement.severity for result in sweep.breaks for measurement in result.measured]
    x_axis, to_coordinate = build_severity_axis(sweep.effect, severities)
    series = []
    for index, result in enumerate(sweep.breaks):
        points = [build_percent_point(to_coordinate(0), 1, (1, 1) if result.interval else None)]
        points += [
            build_percent_point(to_coordinate(measurement.severity), measurement.kept, measurement.kept_ci)
            for measurement in result.measured
        ]
        series.append(ChartSeries(index, points))
    panels = [ChartPanel(sweep.effect, series)]
    y_axis = build_percent_axis(f"fraction of clear {sweep.metric}", panels)
    chart = Chart(kind="sweep", key="sweep", x_axis=x_axis, y_axis=y_axis, panels=panels, reference_y=100 * sweep.keep)
    labels = [_format_legend_label(sweep, result) for result in sweep.breaks]
    return render_chart(chart, labels, [note.text for note in notes if note.is_warning])


def _format_legend_label(sweep: Sweep, result: BreakingPoint) -> str:
    if result.inconclusive:
        return f"{result.method}, no verdict"
    if result.severity is None:
        return result.method
    return f"{result.method}, breaks at {format_severity(sweep.effect, result.severity)}"
