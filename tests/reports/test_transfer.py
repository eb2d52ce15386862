import json
from pathlib import Path

import pytest

import weatherbench
from tests import support
from tests.reports import synthetic_runs
from weatherbench import UserError

REAL_WEATHER_RECIPE = "conditions: {storm: {real: true}}"


@pytest.fixture
def runs(tmp_path):
    """`restorer` gains on the fog that it trained on, and loses in a real storm."""
    source = synthetic_runs.write_source(tmp_path / "source")
    for recipe, text, skill in (("synthetic", synthetic_runs.RECIPE, 1.0), ("real", REAL_WEATHER_RECIPE, 0.2)):
        suite = weatherbench.open_suite(support.write_text(f"{recipe}.yaml", text), source)
        synthetic_runs.score_synthetic_run(suite, "baseline", 0.6, f"runs/{recipe}-baseline")
        run_directory = synthetic_runs.score_synthetic_run(
            suite, "restorer", skill, f"runs/{recipe}-restorer", seed=1
        ).folder
        method = {
            "preprocessor": {"name": "p", "config": {"weather": "recipe", "effects": ["fog"]}},
            "detector": {"name": "baseline"},
        }
        synthetic_runs.edit_json(
            run_directory / "record.json", lambda record, method=method: record["method"].update(method)
        )
    return Path("runs")


def test_gains_are_the_paired_differences_in_each_weather(runs, cli):
    fog, storm, clear = weatherbench.transfer(runs)
    assert [(gain.weather, gain.kind) for gain in (fog, storm, clear)] == [
        ("fog", "trained on"),
        ("storm", "real"),
        ("clear", "clear"),
    ]
    assert fog.gain == weatherbench.compare(runs / "synthetic-baseline", runs / "synthetic-restorer").mpc
    assert storm.gain == weatherbench.compare(runs / "real-baseline", runs / "real-restorer").conditions["storm"]
    assert fog.gain.interval[0] > 0 > storm.gain.interval[1]
    row = f"| storm | real | real | {100 * storm.gain.a:.1f} | {100 * storm.gain.difference:+.1f} (-"
    assert row in cli("transfer", runs, "--format", "md").stdout
    assert json.loads(cli("transfer", runs, "--json").stdout)[0]["plain"] == "baseline"


def update_method_info(runs, name, **method):
    synthetic_runs.edit_json(runs / name / "record.json", lambda record: record["method"].update(method))


def test_a_method_with_another_detector_needs_an_explicit_baseline(runs):
    for name in ("synthetic-restorer", "real-restorer"):
        update_method_info(runs, name, preprocessor=None, detector={"name": "tuned"})
    with pytest.raises(UserError, match="--plain"):
        weatherbench.transfer(runs)
    assert {(gain.method, gain.plain) for gain in weatherbench.transfer(runs, plain="baseline")} == {
        ("restorer", "baseline")
    }


def test_one_name_must_be_one_set_of_weights(runs):
    update_method_info(runs, "real-restorer", preprocessor={"name": "p", "sha256": "other"})
    with pytest.raises(UserError, match="other weights"):
        weatherbench.transfer(runs)


def test_runs_with_different_fingerprints_are_rejected(runs):
    synthetic_runs.edit_json(
        runs / "synthetic-baseline/record.json",
        lambda record: record["conditions"]["fog-low"].update(fingerprint="other"),
    )
    with pytest.raises(UserError, match="Cannot compare"):
        weatherbench.transfer(runs)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"weather": "recipe", "effects": ["rain"]}, "not trained on"),
        ({"weather": "bpw", "effects": ["fog"]}, "not trained on"),
        ({"weather": "none", "started_from": {"weather": "recipe", "effects": ["fog"]}}, "trained on"),
        ({}, "training unknown"),
    ],
)
def test_weather_kind_follows_the_training_effects(runs, config, kind):
    detector = {"name": "baseline", "trained_on": "nothing"}
    update_method_info(runs, "synthetic-restorer", preprocessor={"name": "p", "config": config}, detector=detector)
    assert weatherbench.transfer(runs)[0].kind == kind


def test_two_plug_ins_of_one_file_are_two_detectors(runs):
    for suite in ("synthetic", "real"):
        update_method_info(runs, f"{suite}-baseline", detector={"name": "d.py:Bad", "sha256": "file"})
        update_method_info(runs, f"{suite}-restorer", detector={"name": "d.py:Good", "sha256": "file"})
    with pytest.raises(UserError, match="No run on"):
        weatherbench.transfer(runs)
