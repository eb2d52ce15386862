"""The charts of a group of runs: score by severity or condition, precision-recall curves, and latency."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from weatherbench.metrics.class_ranges import find_class_starts
from weatherbench.metrics.matches import Matches
from weatherbench.registry.effects import SHARED_AXIS, get_effect_entry, get_severity_axis_key
from weatherbench.reports.charts import (
    Chart,
    ChartAxis,
    ChartPanel,
    ChartPoint,
    ChartSeries,
    build_linear_axis,
    build_percent_axis,
    build_percent_point,
    iterate_points,
)
from weatherbench.reports.groups import RunGroup
from weatherbench.reports.severity_axis import build_severity_axis
from weatherbench.runs.record import CLEAR

MAX_AXIS_CHARACTERS = 110  # of the condition names along one axis
MAX_PANELS = 20  # in one chart
RECALL_POINTS = np.linspace(0, 1, 101)
LATENCY_MARGIN_DECADES = 0.25

type SeveritiesByEffect = dict[str, dict[str, float]]
"""The severity of each condition, indexed by effect and then by condition."""


def build_charts(group: RunGroup) -> list[Chart]:
    """Return the charts of `group`. One that would be too crowded becomes several with the same `key`."""
    severities = _collect_severities(group)
    charts: list[Chart | None] = [*_build_severity_charts(group, severities)]
    plotted_conditions = {condition for by_condition in severities.values() for condition in by_condition}
    if not plotted_conditions.issuperset(group.conditions):
        conditions_per_chart = max(MAX_AXIS_CHARACTERS // (max(map(len, group.conditions)) + 2), 2)
        charts += [_build_condition_chart(group, names) for names in batched(group.conditions, conditions_per_chart)]
    charts += [_build_precision_recall_chart(group), _build_latency_chart(group)]
    return [
        replace(chart, panels=list(panels)) for chart in charts if chart for panels in batched(chart.panels, MAX_PANELS)
    ]


def compute_precision_curve(matches: Matches) -> NDArray[np.float64] | None:
    """Return the interpolated precision of `matches` at each of `RECALL_POINTS`, with shape (101,).

    It is the mean over the classes that have ground-truth objects, or None if no class has any.
    """
    curves = []
    object_counts = matches.object_counts.sum_by_class()
    class_starts = find_class_starts(matches.label, len(object_counts))
    for label in np.flatnonzero(object_counts):
        rows = slice(class_starts[label], class_starts[label + 1])
        true_positives = np.cumsum(matches.true_positives[rows])
        false_positives = np.cumsum(matches.false_positives[rows])
        precision = true_positives / np.maximum(true_positives + false_positives, 1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        recall = np.maximum.accumulate(true_positives) / object_counts[label]
        curves.append(np.append(envelope, 0)[np.searchsorted(recall, RECALL_POINTS)])
    return np.mean(curves, axis=0) if curves else None


def _collect_severities(group: RunGroup) -> SeveritiesByEffect:
    """Return the severities of each effect that has at least two, all distinct. The clear condition counts as 0."""
    results = {name: result for entry in group.entries for name, result in entry.record.conditions.items()}
    clear_result = results.get(CLEAR)
    severities_by_effect = {}
    for effect in dict.fromkeys(result.effect for result in results.values() if result.effect):
        severities = {
            condition: result.severity
            for condition, result in results.items()
            if result.effect == effect and result.severity is not None
        }
        if get_effect_entry(effect).is_external and set(severities.values()) == {1}:
            continue  # the placeholder that is recorded for a transform or plug-in without a severity
        image_counts = {results[condition].images for condition in severities}
        if clear_result and not clear_result.effect and image_counts == {clear_result.images}:
            severities[CLEAR] = 0.0
        if len(set(severities.values())) == len(severities) > 1:
            severities_by_effect[effect] = severities
    return severities_by_effect


def _build_severity_charts(group: RunGroup, severities: SeveritiesByEffect) -> Iterator[Chart]:
    """Yield a chart for each severity axis, with a panel for each effect that uses it."""
    effects_by_key: dict[str, list[str]] = defaultdict(list)
    for effect in severities:
        effects_by_key[get_severity_axis_key(effect)].append(effect)
    for key, effects in effects_by_key.items():
        axis_severities = [severity for effect in effects for severity in severities[effect].values()]
        x_axis, to_coordinate = build_severity_axis(key, axis_severities)
        panels = []
        for effect in effects:
            coordinates = {condition: to_coordinate(severity) for condition, severity in severities[effect].items()}
            if series := _build_score_series(group, coordinates):
                panels.append(ChartPanel(effect, series))
        if not panels:
            continue
        caption = "Shaded areas are 95% confidence intervals."
        if key == SHARED_AXIS and any(CLEAR in severities[effect] for effect in effects):
            caption = f"Severity 0 is the clear image. {caption}"
        yield Chart(
            kind="severity",
            key=key,
            title=f"{group.metric_name} against {key}",
            caption=caption,
            x_axis=x_axis,
            y_axis=build_percent_axis(group.metric_name, panels),
            panels=panels,
        )


def _build_condition_chart(group: RunGroup, conditions: Sequence[str]) -> Chart | None:
    """Return a chart with a categorical x axis, for conditions without a severity, such as real weather."""
    coordinates = {condition: float(index) for index, condition in enumerate(conditions)}
    spacing = 0.5 / len(group.entries)  # entries are offset along x so that their error bars do not overlap
    series = [
        ChartSeries(index, [point._replace(x=point.x + spacing * (index + 0.5) - 0.25) for point in points])
        for index, points in _build_score_series(group, coordinates)
    ]
    if not series:
        return None
    panels = [ChartPanel("", series)]
    return Chart(
        kind="conditions",
        key="conditions",
        title=f"{group.metric_name} by condition",
        caption="Error bars are 95% confidence intervals.",
        x_axis=ChartAxis("condition", -0.5, len(conditions) - 0.5, {x: name for name, x in coordinates.items()}),
        y_axis=build_percent_axis(group.metric_name, panels),
        panels=panels,
        show_lines=False,
    )


def _build_score_series(group: RunGroup, coordinates: Mapping[str, float]) -> list[ChartSeries]:
    """Return a series of primary-metric scores for each entry. `coordinates` gives the x of each condition."""
    series = []
    for index, entry in enumerate(group.entries):
        points = []
        for condition, x in coordinates.items():
            result = entry.record.conditions.get(condition)
            if result is not None and result.map50 is not None:
                points.append(build_percent_point(x, result.map50, result.map50_ci))
        if points:
            series.append(ChartSeries(index, sorted(points)))
    return series


def _build_precision_recall_chart(group: RunGroup) -> Chart | None:
    panels = []
    for condition in group.conditions:
        if series := list(_build_precision_series(group, condition)):
            panels.append(ChartPanel(condition, series))
    if not panels:
        return None
    return Chart(
        kind="precision-recall",
        key="precision-recall",
        title="Precision and recall",
        caption="Interpolated precision (the highest at that recall or beyond), averaged over the classes.",
        x_axis=build_linear_axis("recall, %", 100),
        y_axis=build_linear_axis("precision, %", 100),
        panels=panels,
        show_markers=False,
    )


def _build_precision_series(group: RunGroup, condition: str) -> Iterator[ChartSeries]:
    for index, entry in enumerate(group.entries):
        if condition not in entry.record.conditions:
            continue
        curves = [compute_precision_curve(run.get_matches(condition)) for run in entry.runs if run.get_matches]
        if len(curves) == len(entry.runs) and curves[0] is not None:
            curve = np.mean(np.array(curves), axis=0)
            yield ChartSeries(index, list(map(ChartPoint, (100 * RECALL_POINTS).tolist(), (100 * curve).tolist())))


def _build_latency_chart(group: RunGroup) -> Chart | None:
    """Return a chart with a panel for each device. Its x axis is logarithmic, as latencies differ a hundredfold."""
    series_by_device: dict[str, list[ChartSeries]] = defaultdict(list)
    for index, entry in enumerate(group.entries):
        score, interval = group.get_overall_score(entry)
        if score is not None and (latency_ms := entry.total_latency_ms):
            point = build_percent_point(math.log10(latency_ms), score, interval)
            series_by_device[entry.record.environment.get("device", "")].append(ChartSeries(index, [point]))
    panels = [ChartPanel(device, series) for device, series in series_by_device.items()]
    if not panels:
        return None
    return Chart(
        kind="latency",
        key="latency",
        title="Accuracy against latency",
        caption=(
            "Preprocessor and detector together, each run on its own machine. Error bars are 95% confidence intervals."
        ),
        x_axis=_build_latency_axis([point.x for point in iterate_points(panels)]),
        y_axis=build_percent_axis(group.overall_metric_name, panels),
        panels=panels,
        show_lines=False,
    )


def _build_latency_axis(log_latencies: Sequence[float]) -> ChartAxis:
    minimum, maximum = min(log_latencies) - LATENCY_MARGIN_DECADES, max(log_latencies) + LATENCY_MARGIN_DECADES
    factors = (1,) if maximum - minimum > 3 else (1, 2, 5)
    exponents = range(math.floor(minimum), math.ceil(maximum))
    ticks_ms = [factor * 10.0**exponent for exponent in exponents for factor in factors]
    ticks = {math.log10(tick_ms): f"{tick_ms:g}" for tick_ms in ticks_ms if minimum <= math.log10(tick_ms) <= maximum}
    return ChartAxis("milliseconds an image, log scale", minimum, maximum, ticks)
