from pathlib import Path

import pytest

import weatherbench
from tests import support
from tests.reports import synthetic_runs
from weatherbench import Gate, UserError


@pytest.fixture
def evaluate(cli, kitti):
    """A function that runs `eval` with a detector that scores 100% in clear weather and 0% in dense fog."""

    def run_eval(*options, fails=False, conditions="clear,snow-low,fog-high"):
        suite = "--suite", "kitti-adverse", "--source", kitti, "--conditions", conditions
        return cli("eval", *suite, "--detector", support.BLOCKS, "--out", "run", *options, fails=fails)

    return run_eval


@pytest.mark.parametrize(
    ("options", "expected_failures"),
    [
        (["--min-map50", "clear=100%", "--min-rpc", "0.5"], []),
        (["--min-map50", "20%"], ["fog-high: mAP50 is 0%, under 20%."]),
        (["--min-map50", "20%", "--min-map50", "fog-high=0"], []),
        (["--min-rpc", "50.1%"], ["rPC is 50%, under 50.1%."]),
        (["--min-rpc", "snow-low=0.9", "--min-rpc", "fog-high=1%"], ["fog-high: rPC is 0%, under 1%."]),
    ],
)
def test_thresholds_set_the_exit_status(evaluate, options, expected_failures):
    result = evaluate(*options, fails=bool(expected_failures))
    assert (
        result.exit_code == (3 if expected_failures else 0)
        and "mPC 50.0" in result.stdout
        and Path("run/record.json").exists()
    )
    assert [
        line.split(", ", 1)[1] for line in result.stderr.splitlines() if line.startswith("FAILED")
    ] == expected_failures


@pytest.mark.parametrize(
    ("options", "conditions", "status", "message"),
    [
        (["--min-map50", "20"], "clear", 2, "as in 20% or 0.2"),
        (["--min-map50", "nan"], "clear", 2, "expected a fraction"),
        (["--min-map50", "fog-hihg=0.2"], "fog-high", 1, "Did you mean 'fog-high'"),
        (["--min-rpc", "0.2"], "fog-high", 1, "needs the condition clear"),
        (["--baseline", "nowhere"], "clear", 1, "is not a run"),
    ],
)
def test_a_gate_that_cannot_be_decided_stops_before_inference(evaluate, options, conditions, status, message):
    result = evaluate(*options, conditions=conditions, fails=True)
    assert result.exit_code == status and message in result.stderr and not Path("run").exists()


def test_incomparable_or_underpowered_baselines_are_rejected(evaluate):
    evaluate()
    assert "could replace it" in evaluate("--baseline", "run", fails=True).stderr
    Path("run").rename("base")
    assert "differs in its seed" in evaluate("--baseline", "base", "--seed", "1", fails=True).stderr
    assert "its protocol is coco" in evaluate("--baseline", "base", "--protocol", "voc", fails=True).stderr
    assert "it lacks rain-low" in evaluate("--baseline", "base", conditions="rain-low", fails=True).stderr
    assert "even a score of 0" in evaluate("--baseline", "base", conditions="fog-high", fails=True).stderr
    assert not Path("run").exists()
    evaluate("--baseline", "base")
    result = evaluate("--baseline", "base", "--conf", "0.99", fails=True)
    assert result.exit_code == 3 and "clear: 0.0 is significantly under the baseline's 100.0" in result.stderr


def test_only_a_significant_regression_fails(tmp_path):
    suite = weatherbench.open_suite(
        support.write_text("r.yaml", synthetic_runs.RECIPE), synthetic_runs.write_source(tmp_path / "source")
    )
    skills = {"base": 0.8, "alike": 0.78, "worse": 0.2}
    baseline, similar, worse = (
        synthetic_runs.score_synthetic_run(suite, name, skill, name, seed)
        for seed, (name, skill) in enumerate(skills.items())
    )
    assert any(paired.difference < 0 for paired in weatherbench.compare(baseline, similar).conditions.values())
    assert Gate(baseline=baseline).failures(similar) == Gate(baseline=worse).failures(baseline) == []
    assert [line.partition(":")[0] for line in Gate(baseline=baseline).failures(worse)] == [
        *suite.plan.conditions,
        "mPC",
    ]
    with pytest.raises(UserError, match="from 0 to 1"):
        Gate(min_map50=20)


def test_a_missing_score_or_interval_never_passes(evaluate, kitti):
    suite = weatherbench.open_suite("kitti-adverse", kitti, limit=1)
    run_without_detector = weatherbench.evaluate(suite, weatherbench.load_method(detector="none"))
    assert "has no value" in Gate(min_map50=0.1).failures(run_without_detector)[0]
    single_image_run = weatherbench.evaluate(suite, weatherbench.load_method(detector=support.BLOCKS))
    with pytest.raises(UserError, match="even a score of 0"):
        Gate(baseline=single_image_run).failures(single_image_run)
