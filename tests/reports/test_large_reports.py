"""Reports with many classes, runs or conditions."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from weatherbench import report
from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.groups import group_runs
from weatherbench.runs.store import Run


def build_runs(template, class_count=1, run_count=1, condition_count=1):
    """Return runs without predictions. The class with index i has i + 1 objects, and an AP of (i % 1000) / 1000."""
    ap50 = {f"class{index:04}": index % 1000 / 1000 for index in range(class_count)}
    objects = {name: count for count, name in enumerate(ap50, 1)}
    result = replace(template.record.conditions["clear"], ap50=ap50, classes_averaged=tuple(ap50), objects=objects)
    conditions = {f"weather{index:03}": result for index in range(condition_count)}
    methods = [replace(template.record.method, name=f"method{index:03}") for index in range(run_count)]
    return [
        Run(Path(method.name), replace(template.record, method=method, conditions=conditions)) for method in methods
    ]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize(
    ("counts", "table", "pattern", "expected_count"),
    [
        ({"class_count": 1200}, "classes", r"class\d{4}", 1200),
        ({"run_count": 90}, "map", r"method\d{3}", 90),
        ({"condition_count": 200}, "map", r"weather\d{3}", 200),
    ],
)
def test_latex_fits_every_row_and_column_on_a_page(runs, counts, table, pattern, expected_count):
    report(build_runs(runs[0], **counts), out="t.tex", tables=[table], intervals=True)
    process = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"], capture_output=True)
    assert process.returncode == 0, process.stdout[-2000:]
    assert b"Float too large" not in process.stdout
    text = subprocess.check_output(["pdftotext", "t.pdf", "-"], text=True)
    assert len(set(re.findall(pattern, text))) == expected_count


def test_each_of_many_classes_is_a_row_with_its_object_count(runs):
    lines = report(build_runs(runs[0], class_count=1200, run_count=2), "md").splitlines()
    assert "| class | objects | method000 | method001 |" in lines
    assert "| class1123 | 1,124 | 12.3 | 12.3 |" in lines
    assert max(map(len, lines)) < 400


def test_many_conditions_are_split_across_tables_and_plots(runs):
    wide_runs = build_runs(runs[0], condition_count=100)
    expected = list(wide_runs[0].record.conditions)
    headers = [line.split() for line in report(wide_runs, tables=["map"]).splitlines() if line.startswith("method ")]
    assert [title for header in headers for title in header[1:]] == [*expected, "mPC"]
    assert max(map(len, headers)) <= 25
    tick_labels = [list(chart.x_axis.ticks.values()) for chart in build_charts(group_runs(wide_runs)[0])]
    assert [label for labels in tick_labels for label in labels] == expected
    assert max(map(len, tick_labels)) <= 10
