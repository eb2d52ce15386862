"""Comparisons, means, gates and boards on conditions that have few objects of a class, or none."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import weatherbench
from weatherbench import Gate, UserError
from weatherbench.analysis.comparison import get_incomparability_reason
from weatherbench.leaderboards.board import BoardConfig, Leaderboard
from weatherbench.leaderboards.ranking import build_standings
from weatherbench.leaderboards.rows import LeaderboardRow
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import find_protocol
from weatherbench.reports.terminal import format_comparison, format_record
from weatherbench.reports.transfer_table import build_transfer_section
from weatherbench.runs.record import ConditionResult, Record, SuiteInfo
from weatherbench.runs.relative_scores import compute_change
from weatherbench.runs.scores import score_record
from weatherbench.runs.store import RunLabels, write_run
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.method_info import ComponentInfo, MethodInfo
from weatherbench.structures.samples import Annotation, Frame

IMAGE_COUNT = 40
BOX = (10.0, 10.0, 50.0, 50.0)


def make_run(name, counts, classes=("car", "bus"), empty_conditions=(), images_per_group=1):
    """Write a run from `counts`: by condition and class, the number of objects and how many of them are detected."""
    frames, predictions = {}, {}
    for condition, by_class in counts.items():
        frames[condition] = [
            Frame(
                f"{index:03d}",
                index,
                Size(64, 64),
                f"hash-{index}",
                tuple(Annotation(label, BOX) for label, (object_count, _) in by_class.items() if index < object_count),
                group=f"video-{index // images_per_group}",
            )
            for index in range(IMAGE_COUNT)
        ]
        rows = [(index, classes.index(label)) for label, (_, count) in by_class.items() for index in range(count)]
        image, label = np.array(rows, np.int64).reshape(-1, 2).T
        predictions[condition] = Predictions(
            image, label, np.ones(len(rows)), np.tile([10.0, 10, 40, 40], (len(rows), 1))
        )
    labels = RunLabels(
        labelling=LabelMap(classes={label: ClassRule() for label in classes}),
        conditions={condition: condition for condition in counts},
        frames=frames,
    )
    record = Record(
        method=MethodInfo(name=name, detector=ComponentInfo(name=name)),
        suite=SuiteInfo(recipe="test", version=1, fingerprint="", empty_conditions=empty_conditions),
        protocol=find_protocol("voc"),
        conditions={condition: ConditionResult(images=IMAGE_COUNT, fingerprint=str(classes)) for condition in counts},
    )
    Path(name).mkdir()
    return write_run(Path(name), score_record(record, labels.build_ground_truths(), predictions), labels, predictions)


def make_snow_run(name, cars_detected, buses_detected):
    """Write a run on 40 cars and one bus."""
    return make_run(name, {"snow": {"car": (40, cars_detected), "bus": (1, buses_detected)}})


def test_one_object_gives_neither_a_verdict_nor_a_tie():
    runs = make_snow_run("a", 30, 1), make_snow_run("b", 30, 0)
    comparison = weatherbench.compare(*runs)
    difference = comparison.conditions["snow"]
    assert difference.difference == -0.5 and difference.is_inconclusive and difference.common.difference == 0
    lines = [" ".join(line.split()) for line in format_comparison(comparison).splitlines()]
    assert next(line for line in lines if line.startswith("snow")).endswith("no verdict: too few objects")
    assert {"car 40", "bus 1"} <= set(lines)
    section = build_transfer_section(weatherbench.transfer(runs, plain="a"))
    assert section.tables[0].columns[-1].cells[0].interval.endswith("no verdict")
    assert Gate(baseline=runs[0]).failures(runs[1]) == []

    rows = [LeaderboardRow.from_run(run) for run in runs]
    ranking = build_standings(Leaderboard(Path("board"), BoardConfig.from_record(runs[0].record), rows))[1].tables[0]
    columns = {column.title: [cell.text for cell in column.cells] for column in ranking.columns}
    assert columns["no verdict against"] == ["2", "1"] and "tied with" not in columns
    assert (columns["common classes"], columns["tied on those with"]) == (["75.0", "75.0"], ["2", "1"])


def test_a_sparse_class_does_not_mask_a_regression():
    baseline, run = make_snow_run("a", 36, 0), make_snow_run("b", 20, 1)
    assert run.record.mpc > baseline.record.mpc
    (failure,) = Gate(baseline=baseline).failures(run)
    assert failure.startswith("snow, common classes: 50.0 is significantly under the baseline's 90.0")
    (failure,) = Gate(min_map50=0.7).failures(run)
    assert "50%, under 70%" in failure and "(bus)" in failure
    assert Gate(min_map50=0.5).failures(run) == []


def test_change_mpc_and_rpc_average_equal_class_sets():
    counts = {
        "clear": {"car": (40, 32), "bus": (20, 4)},
        "fog": {"car": (40, 16), "bus": (20, 0)},
        "snow": {"car": (40, 24)},
    }
    run = make_run("a", counts)
    record = run.record
    assert [compute_change(record, name) for name in ("fog", "snow")] == pytest.approx([-0.3, -0.2])
    assert (record.mpc, record.rpc) == pytest.approx((0.5, 0.5 / 0.8))
    assert weatherbench.compare(run, run).mpc.a == record.mpc
    assert "-20.0" in format_record(record) and "every adverse condition: car." in format_record(record)
    assert Gate(min_rpc={"snow": 0.8}).failures(run) == ["snow: rPC is 75%, under 80%."]

    version_1 = LeaderboardRow.from_run(run)
    version_1.record = replace(record, scoring_version=1)
    assert (version_1.recomputed[0].mpc, version_1.recomputed[0].rpc) == pytest.approx((0.4, 0.8))
    assert any(error.startswith("mpc is") for error in version_1.find_errors())


def test_conditions_without_a_shared_class_have_no_mpc():
    record = make_run("a", {"clear": {"car": (40, 32)}, "fog": {"bus": (20, 9)}, "snow": {"car": (40, 8)}}).record
    assert (record.mpc, record.rpc, compute_change(record, "fog")) == (None, None, None)
    assert "There is no mPC or rPC" in format_record(record)


def test_class_order_is_not_reported_as_a_different_set():
    counts = {"snow": {"car": (40, 30), "bus": (20, 10)}}
    a, b = make_run("a", counts).record, make_run("b", counts, classes=("bus", "car")).record
    assert "same classes in different orders" in get_incomparability_reason(a, b, ["snow"])
    c = make_run("c", {"snow": {"car": (40, 30)}}).record
    assert get_incomparability_reason(a, c, ["snow"]) == "one averages bus, and the other does not"


def test_gate_fails_closed_on_a_condition_without_objects():
    run = make_run("a", {"clear": {"car": (40, 40)}, "fog": {"car": (40, 40)}, "snow": {}})
    assert "snow: mAP50 has no value" in Gate(min_map50=0.1).failures(run)[0]
    assert "rPC has no value" in Gate(min_rpc=0.1).failures(run)[0]
    assert Gate(min_map50={"fog": 0.1}).failures(run) == []
    with pytest.raises(UserError, match="snow has no objects"):
        Gate(baseline=run).failures(run)


def test_gate_fails_closed_on_a_condition_without_images():
    run = make_run("a", {"clear": {"car": (40, 40)}, "fog": {"car": (40, 40)}}, empty_conditions=("snow",))
    for options in ({"min_map50": 0.1}, {"min_map50": {"snow": 0.1}}, {"min_rpc": 0.1}, {"baseline": run}):
        with pytest.raises(UserError, match="cannot check snow"):
            Gate(**options).failures(run)
    assert Gate().failures(run) == Gate(min_map50={"fog": 0.1}).failures(run) == []


def test_gate_refuses_a_baseline_too_small_in_one_condition():
    run = make_run("a", {"clear": {"car": (40, 40)}, "snow": {"car": (3, 3)}})
    with pytest.raises(UserError, match="in snow, even a score of 0"):
        Gate(baseline=run).failures(run)
    assert Gate(baseline=run, min_map50={"snow": 0.5}).failures(run) == []


def test_gate_rejects_an_untestable_regression():
    baseline, run = make_run("a", {"snow": {"car": (8, 8)}}), make_run("b", {"snow": {"car": (8, 5)}})
    assert Gate(baseline=baseline).failures(baseline) == []
    with pytest.raises(UserError, match=r"snow fell by 37\.5 points from 100\.0"):
        Gate(baseline=baseline).failures(run)


def test_baseline_near_zero_passes_only_a_run_without_regression():
    worse, baseline, better = (
        make_run(f"run-{count}", {"clear": {"car": (40, 40)}, "fog": {"car": (40, count)}}) for count in (0, 1, 9)
    )
    assert Gate(baseline=baseline).failures(baseline) == Gate(baseline=baseline).failures(better) == []
    with pytest.raises(UserError, match=r"fog fell by 2\.5 points"):
        Gate(baseline=baseline).failures(worse)


@pytest.mark.parametrize("options", [{"min_map50": float("nan")}, {"min_rpc": {"snow": float("nan")}}])
def test_gate_refuses_a_nan_threshold(options):
    with pytest.raises(UserError, match="not nan"):
        Gate(**options)


def test_tables_state_the_size_of_a_preprocessor_that_downscales():
    baseline, restored = make_snow_run("a", 30, 1), make_snow_run("b", 20, 1)
    method = replace(
        restored.record.method, preprocessor=ComponentInfo(name="restorer"), preprocessor_size=Size(32, 16)
    )
    restored.record = replace(restored.record, method=method)
    transfer_warnings = build_transfer_section(weatherbench.transfer([baseline, restored], plain="a")).warnings
    comparison_text = format_comparison(weatherbench.compare(baseline, restored))
    for text in (format_record(restored.record), comparison_text, " ".join(transfer_warnings)):
        assert "32 × 16 pixels" in text


def test_gate_rejects_the_regression_of_a_class_in_few_groups():
    baseline, one_missed, collapsed = (
        make_run(f"run-{count}", {"snow": {"car": (40, 40), "bus": (16, count)}}, images_per_group=4)
        for count in (16, 15, 0)
    )
    assert (baseline.record.mpc, collapsed.record.mpc) == (1, 0.5)
    assert Gate(baseline=baseline).failures(baseline) == Gate(baseline=baseline).failures(one_missed) == []
    with pytest.raises(UserError, match=r"in snow, the AP of bus fell from 100\.0 to 0\.0"):
        Gate(baseline=baseline).failures(collapsed)
    assert Gate(baseline=baseline, min_map50={"snow": 0.5}).failures(collapsed) == []


def test_gate_fails_a_sparse_class_regression_that_another_class_offsets():
    baseline = make_run("a", {"snow": {"car": (40, 20), "bus": (8, 8)}})
    run = make_run("b", {"snow": {"car": (40, 40), "bus": (8, 0)}})
    (failure,) = Gate(baseline=baseline).failures(run)
    assert failure.startswith("snow, bus: 0.0 is significantly under the baseline's 100.0")
