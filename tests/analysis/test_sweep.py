import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weatherbench
from tests import support
from tests.depth import scenes
from weatherbench import UserError
from weatherbench.analysis.sweeps.search import RetainedFraction, find_crossings, select_next_position
from weatherbench.reports.sweep import format_sweep
from weatherbench.workflows.severity_search import SeveritySearch


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return weatherbench.open_suite("kitti-clear", support.write_kitti(tmp_path_factory.mktemp("kitti"), test=16))


@pytest.fixture
def block_method():
    return weatherbench.load_method(detector=support.BLOCKS)


@given(st.floats(0.05, 0.9), st.floats(0.02, 0.2), st.floats(0.2, 0.8))
def test_the_search_finds_a_smooth_curves_crossing_in_few_steps(middle, width, keep):
    def compute_fraction(position):
        return (1 + math.exp(-middle / width)) / (1 + math.exp((position - middle) / width))

    curve = {0.0: RetainedFraction(1, 1, 1)}
    while (position := select_next_position(curve, keep)) is not None:
        curve[position] = RetainedFraction(
            compute_fraction(position), compute_fraction(position) - 0.1, compute_fraction(position) + 0.1
        )
    positions = np.linspace(0, 1, 2001)
    expected = next((position for position in positions if compute_fraction(position) < keep), math.inf)
    estimate, milder, severer = (crossing.position for crossing in find_crossings(curve, keep))
    assert estimate == pytest.approx(expected, abs=0.015) and milder <= estimate <= severer and len(curve) <= 14


def test_search_finds_a_non_monotonic_drop_at_mild_severity():
    curve = {0.0: RetainedFraction(1, 1, 1)}
    while (position := select_next_position(curve, 0.9)) is not None:
        curve[position] = RetainedFraction(*[0.7 if 0.15 < position < 0.3 else 1] * 3)
    assert find_crossings(curve, 0.9)[0].position == pytest.approx(0.15, abs=1 / 64)


def test_unbounded_intervals_are_reported(suite, block_method):
    middle = weatherbench.sweep(suite, block_method, "fog").breaks[0].severity
    result = weatherbench.sweep(
        suite, block_method, "fog", between=(middle - 0.002, middle - 0.001), out=Path.cwd() / "out"
    )
    assert result.breaks[0].interval == ("milder", "severer") and "milder than" in format_sweep(result)
    assert json.loads(Path("out/sweep.json").read_text())["folder"] == "out"


def test_a_method_with_zero_clear_score_is_rejected_before_any_output(suite, block_method):
    method_without_detections = weatherbench.load_method(detector=support.BLOCKS, conf=0.99, name="blind")
    with pytest.raises(UserError, match="blind finds nothing"):
        weatherbench.sweep(suite, [block_method, method_without_detections], "fog")
    assert not Path("sweeps").exists()


def test_a_sweep_agrees_with_a_dense_grid(suite, block_method, tmp_path_factory):
    result = weatherbench.sweep(suite, block_method, "fog")
    (breaking_point,), levels = result.breaks, np.linspace(0.02, 1, 50).round(2).tolist()
    conditions = {f"at-{level}": {"effect": "fog", "severity": level} for level in levels}
    recipe = support.write_text("dense.yaml", json.dumps({"extends": "kitti-clear", "conditions": conditions}))
    dense_suite = weatherbench.open_suite(recipe, next(iter(suite.paths.values())).parents[2])
    clear, *scores = (
        entry.map50 for entry in weatherbench.evaluate(dense_suite, block_method).record.conditions.values()
    )
    first_failing_level = next(level for level, score in zip(levels, scores, strict=True) if score < clear / 2)
    assert (
        breaking_point.severity == pytest.approx(first_failing_level - 0.01, abs=0.02)
        and breaking_point.settled
        and len(breaking_point.measured) < 14
    )
    assert breaking_point.interval[0] < breaking_point.severity < breaking_point.interval[1]

    run = weatherbench.open_run(Path(result.folder) / breaking_point.run)
    assert [entry.map50 for entry in run.record.conditions.values()] == [
        clear,
        *(entry.map50 for entry in breaking_point.measured),
    ]
    assert run.record.conditions["fog-0.5"].map50 == scores[levels.index(0.5)] and run.record.partial


def test_visibility_is_searched_from_far_to_near(cli, tmp_path):
    """The detector needs red to exceed green by 100 levels. Koschmieder's law gives the visibility at that limit."""
    source = scenes.write_source(tmp_path / "street")
    options = "--suite", "kitti-visibility", "--source", source, "--detector", support.BLOCKS, "--out", "out"
    text = cli("sweep", "visibility", *options).stdout
    (breaking_point,) = json.loads(Path("out/sweep.json").read_text())["breaks"]

    def compute_red_excess(meters):
        red = np.array([[support.CLASS_COLORS["Car"]]], np.uint8)
        rendered = weatherbench.apply_effect(
            "visibility", red, meters, distances=scenes.compute_distances()[40:41, 230:231]
        )
        return int(rendered[0, 0, 0]) - int(rendered[0, 0, 1])

    expected = next(meters for meters in range(10, 999) if compute_red_excess(meters) > 100)
    assert expected / 1.25 < breaking_point["severity"] < expected * 1.25
    assert "falls under 50% of its clear mAP50 at visibility" in text and "2 of 3 images that have depth" in text
    assert Path("out/sweep.png").read_bytes().startswith(b"\x89PNG") and Path("out/sweep.pdf").exists()


@pytest.mark.parametrize(
    ("options", "outcome", "message"),
    [
        (["--between", 0, 0.1], "holds", "still keeps 50% of its clear mAP50 at fog 0.1."),
        (["--between", 1, 0.9], "broken throughout", "already at fog 0.9."),
        (["--evaluations", 2, "--between", 0, 0.2], "holds", "at fog 0.1. The search was cut short"),
    ],
)
def test_a_crossing_outside_the_range_has_no_severity(cli, kitti, options, outcome, message):
    text = cli("sweep", "fog", "--source", kitti, "--detector", support.BLOCKS, "--out", "out", *options).stdout
    (breaking_point,) = json.loads(Path("out/sweep.json").read_text())["breaks"]
    assert (breaking_point["outcome"], breaking_point["severity"]) == (outcome, None) and message in text


@pytest.mark.parametrize(
    ("effect", "options", "message"),
    [
        ("visibility", {}, "needs depth"),
        ("fog", {"between": (0, 2)}, "from 0 to 1"),
        ("fog", {"keep": 50}, "between 0 and 1"),
        ("own.py:dim", {}, "--between"),
        ("fog", {"out": "."}, "holds files already"),
    ],
)
def test_invalid_sweeps_write_no_output(suite, block_method, effect, options, message):
    support.write_text("own.py", "def dim(image, severity, seed):\n    return image\n")
    with pytest.raises(UserError, match=message):
        weatherbench.sweep(suite, block_method, effect, **options)
    assert not Path("sweeps").exists()


def test_sweep_leaves_files_that_appear_during_the_clear_pass(suite, block_method, monkeypatch):
    measure = SeveritySearch.measure_score

    def measure_and_write_file(search, position):
        support.write_text("out/sweep.json", "from another process")
        return measure(search, position)

    monkeypatch.setattr(SeveritySearch, "measure_score", measure_and_write_file)
    with pytest.raises(UserError, match="holds files already"):
        weatherbench.sweep(suite, block_method, "fog", out="out")
    assert Path("out/sweep.json").read_text() == "from another process"


def test_run_directory_never_takes_the_name_of_an_output_file(suite):
    method = weatherbench.load_method(detector=support.BLOCKS, name="sweep.json")
    result = weatherbench.sweep(suite, method, "fog", evaluations=2, out="out")
    assert Path("out/sweep.json").is_file() and Path("out", result.breaks[0].run, "record.json").is_file()


def test_sweep_on_a_few_objects_gives_no_verdict(kitti, block_method):
    suite = weatherbench.open_suite("kitti-clear", kitti, limit=2)
    result = weatherbench.sweep(suite, block_method, "fog", keep=0.8, between=(0, 0.1))
    assert result.breaks[0].inconclusive and result.breaks[0].objects == {"Car": 2, "Pedestrian": 2, "Cyclist": 2}
    assert format_sweep(result).startswith("No verdict")
