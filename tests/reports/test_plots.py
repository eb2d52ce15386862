import shutil
import subprocess
from pathlib import Path

import PIL.Image
import pytest

from tests.reports import synthetic_runs
from weatherbench import UserError, report
from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.groups import group_runs


def build_charts_by_key(runs):
    return {chart.key: chart for chart in build_charts(group_runs(runs)[0])}


def test_severity_chart_matches_the_record(runs):
    (panel,) = build_charts_by_key(runs)["severity"].panels
    points, results = panel.series[2].points, runs[2].record.conditions.values()
    assert [point.x for point in points] == [0, 0.3, 1]
    assert [point.y for point in points] == [100 * result.map50 for result in results]
    assert [point.interval[1] for point in points] == [100 * result.map50_ci[1] for result in results]


def test_mean_of_precision_curve_equals_coco_map(runs):
    for panel in build_charts_by_key(runs)["precision-recall"].panels:
        for entry_index, points in panel.series:
            mean = sum(point.y for point in points) / len(points) / 100
            assert mean == pytest.approx(runs[entry_index].record.conditions[panel.title].map50)


def test_latency_chart_sums_components_and_omits_runs_without_a_score(evaluated_runs):
    (panel,) = build_charts_by_key(evaluated_runs)["latency"].panels
    latency, (point,) = evaluated_runs[1].record.latency, panel.series[1].points
    assert [series.entry_index for series in panel.series] == [0, 1]
    assert 10**point.x == pytest.approx(latency.preprocessor_ms + latency.detector_ms)


def test_conditions_without_severity_use_a_categorical_axis(open_foggy_suite):
    run = synthetic_runs.score_synthetic_run(open_foggy_suite(conditions=["clear"]), "only clear", 0.5, "run")
    assert list(build_charts_by_key([run])["conditions"].x_axis.ticks.values()) == ["clear"]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_plot_files_contain_literal_method_names(runs, evaluated_runs):
    report([*runs, *evaluated_runs], plots="plots")
    stems = {"severity-1", "precision-recall-1", "severity-2", "precision-recall-2", "latency-2"}
    assert {path.name for path in Path("plots").iterdir()} == {
        f"{stem}.{suffix}" for stem in stems for suffix in ("pdf", "png")
    }
    assert PIL.Image.open("plots/latency-2.png").width == 2100
    for stem, labels in (
        ("severity-1", synthetic_runs.NAMES_TO_ESCAPE),
        ("latency-2", ["_$x^$ <b>", "Not comparable"]),
    ):
        text = subprocess.check_output(["pdftotext", f"plots/{stem}.pdf", "-"], text=True)
        assert all(label in text for label in labels), text


def test_plots_replace_only_earlier_plots(open_foggy_suite):
    run = synthetic_runs.score_synthetic_run(open_foggy_suite(conditions=["clear"]), "only clear", 0.5, "run")
    for _ in range(2):
        report(run, plots="plots")
    PIL.Image.new("RGB", (4, 4)).save("plots/conditions.png")
    with pytest.raises(UserError, match="is there already"):
        report(run, out="r.md", plots="plots")
    assert not Path("r.md").exists()
