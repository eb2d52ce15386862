"""What a report states about classes, means, sizes and severities."""

import csv
import io
import re

import pytest
from msgspec.structs import replace

from weatherbench import report
from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.groups import group_runs
from weatherbench.runs.store import Run
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings


def replace_conditions(run, conditions, **changes):
    return Run(run.folder / "copy", replace(run.record, conditions=conditions, **changes))


def build_result(template, ap50, objects):
    scores = {name: value for name, value in ap50.items() if value is not None}
    mean = sum(scores.values()) / len(scores)
    return replace(template, map50=mean, ap50=ap50, classes_averaged=tuple(scores), objects=objects)


@pytest.fixture
def mixed_run(runs):
    """A stored run whose mPC mixes class sets: only one adverse condition has a bus."""
    template = runs[0].record.conditions["clear"]
    conditions = {
        "clear": build_result(template, {"car": 0.8, "bus": 0.2}, {"car": 1500, "bus": 7}),
        "fog": build_result(template, {"car": 0.5, "bus": 1.0}, {"car": 40, "bus": 1}),
        "snow": build_result(template, {"car": 0.3, "bus": None}, {"car": 60, "bus": 0}),
    }
    return replace_conditions(runs[0], conditions, mpc=0.525, mpc_ci=(0.4, 0.6), rpc=1.05)


@pytest.mark.parametrize(
    ("format", "pattern"),
    [
        ("table", r"objects +1,500 +40 +60"),
        ("md", r"\| objects \| 1,500 \| 40 \| 60 \|"),
        ("latex", r"objects & 1,500 & 40 & 60"),
        ("html", r"objects</th>\s*<td>1,500</td><td>40</td><td>60</td>"),
    ],
)
def test_tables_show_object_counts(mixed_run, format, pattern):
    assert re.search(pattern, report(mixed_run, format, tables=["classes"]))
    assert "Objects in fog: car (40), bus (1)." in report(mixed_run, format, tables=["map"])


def test_mpc_and_rpc_are_over_the_shared_classes(mixed_run):
    assert "| 50.0 | 75.0 | 30.0 | 40.0 | 50.0 |" in report(mixed_run, "md")
    assert "40.0 to 60.0" not in report(mixed_run, "md", intervals=True)
    rows = list(csv.DictReader(io.StringIO(report(mixed_run, "csv"))))
    assert (float(rows[0]["mpc"]), float(rows[0]["rpc"])) == pytest.approx((0.4, 0.5))
    assert [row["class_objects:bus"] for row in rows] == ["7", "1", "0"]


def test_no_mpc_is_shown_if_each_run_lacks_a_condition_of_the_other(runs):
    conditions = runs[0].record.conditions
    pair = [
        replace_conditions(run, {name: conditions[name] for name in ("clear", adverse)})
        for run, adverse in zip(runs, ("fog-low", "fog-high"), strict=False)
    ]
    assert "| method | clear | fog-low | fog-high |\n" in report(pair, "md", tables=["map"])


@pytest.mark.parametrize(
    ("effect", "severity", "expected_key"),
    [
        ("albumentations:RandomFog", 1.0, "conditions"),
        ("effects.py:smear", 1.0, "conditions"),
        ("effects.py:smear", 0.5, "severity"),
        ("fog", 1.0, "severity"),
    ],
)
def test_placeholder_severity_is_not_plotted(runs, effect, severity, expected_key):
    clear, adverse, _ = runs[0].record.conditions.values()
    run = replace_conditions(runs[0], {"clear": clear, "other": replace(adverse, effect=effect, severity=severity)})
    assert [chart.key for chart in build_charts(group_runs([run])[0])] == [expected_key]


def add_preprocessor(run, scoring_version, size):
    """Return `run` with a preprocessor trained at 112 pixels, in front of a detector at 160."""
    preprocessor = ComponentInfo(name="restorer", config={"imgsz": 112})
    changes = {"preprocessor": preprocessor, "inference": InferenceSettings(imgsz=160), "preprocessor_size": size}
    method = replace(run.record.method, name="restored", **changes)
    return Run(run.folder, replace(run.record, method=method, scoring_version=scoring_version))


@pytest.mark.parametrize("format", ["table", "md", "latex", "html", "csv"])
@pytest.mark.parametrize(
    ("scoring_version", "size", "pattern"), [(2, Size(80, 48), r"80 \S+ 48 px"), (1, None, "112 px")]
)
def test_every_row_states_a_reduced_preprocessor_size(runs, format, scoring_version, size, pattern):
    lines = report(add_preprocessor(runs[0], scoring_version, size), format).splitlines()
    rows = [line for line in lines if "restored" in line]
    assert len(rows) >= 3 and all(re.search(pattern, row) for row in rows)


def test_a_training_size_is_not_stated_as_a_fixed_size(runs):
    assert "112 px" not in report(add_preprocessor(runs[0], 2, None))
