"""Seeds of one method in `compare`, in reports and on boards; and each preprocessor's gain over its detector."""

import csv
import io
import json
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest
from msgspec.structs import replace
from scipy import stats

import weatherbench
from benchmarks.seed_verdicts import DESIGNS, measure_verdict_rates
from tests.reports import synthetic_runs
from weatherbench import UserError
from weatherbench.analysis.seed_spread import compute_seed_margin
from weatherbench.reports.chart_builders import build_charts
from weatherbench.reports.gains import compute_gains
from weatherbench.reports.groups import group_runs
from weatherbench.runs.seeds import remove_seed_suffix
from weatherbench.runs.store import open_run
from weatherbench.structures.method_info import ComponentInfo, MethodInfo
from weatherbench.utils.serialization import write_json

FIXED_DETECTOR = ComponentInfo(name="fixed", sha256="fixed")
RECALLS = (0.55, 0.75, 1.0)


def build_trained(network, seed, **config):
    config = {"network": network, "seed": seed, "steps": 10, "steps_taken": 10, **config}
    return ComponentInfo(name=network, sha256=f"{network} {seed}", config=config)


def copy_run(run, directory, name, preprocessor=None, detector=FIXED_DETECTOR):
    """Return a copy of `run` in `directory` that is the run of another method."""
    shutil.copytree(run.folder, directory)
    method = MethodInfo(name=name, preprocessor=preprocessor, detector=detector)
    write_json(Path(directory) / "record.json", replace(run.record, method=method))
    return open_run(directory)


@pytest.fixture(scope="module")
def scored_runs(tmp_path_factory, open_foggy_suite):
    """A run with a recall of 0.4, and one for each of `RECALLS`."""
    directory, suite = tmp_path_factory.mktemp("scored"), open_foggy_suite()
    return [
        synthetic_runs.score_synthetic_run(suite, "run", recall, directory / str(index), seed=index)
        for index, recall in enumerate((0.4, *RECALLS))
    ]


@pytest.fixture
def baseline(scored_runs):
    return copy_run(scored_runs[0], "runs/baseline", "baseline")


@pytest.fixture
def seeds(scored_runs):
    return [
        copy_run(run, f"runs/net/{seed}", "net", build_trained("net", seed)) for seed, run in enumerate(scored_runs[1:])
    ]


def format_mean_std(scores):
    return f"{100 * fmean(scores):.1f} ± {100 * stdev(scores):.1f}"


@pytest.mark.parametrize("count", [2, 3, 4, 7, 20])
def test_seed_margin_is_that_of_the_t_interval(count):
    scores = [index**0.5 / 10 for index in range(count)]
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    assert compute_seed_margin(scores) == pytest.approx((high - low) / 2, rel=0.002)


def test_seed_spread_prevents_false_verdicts():
    rates = measure_verdict_rates(DESIGNS["2 seeds and 1"], seed_spread=0.2, gain=0, trials=100)
    assert rates.with_seeds < 0.1 and rates.images_only > 0.5


def test_compare_averages_seeds_and_counts_their_spread(cli, baseline, seeds):
    assert all(weatherbench.compare(baseline, seed).mpc.significant for seed in seeds)
    comparison = weatherbench.compare(baseline, seeds)
    mpcs = [seed.record.mpc for seed in seeds]
    assert (comparison.b, comparison.seed_counts) == ("net", (1, 3))
    assert (comparison.mpc.b, comparison.mpc.b_std) == pytest.approx((fmean(mpcs), stdev(mpcs)))
    low, high = stats.ttest_1samp([mpc - baseline.record.mpc for mpc in mpcs], 0).confidence_interval()
    assert low - 0.03 < comparison.mpc.interval[0] < low < 0 and high < comparison.mpc.interval[1] < high + 0.03
    assert not comparison.mpc.significant

    output = cli("compare", "runs/baseline", "runs/net").stdout
    assert format_mean_std(mpcs) in output and "mean ± std of 3 seeds" in output
    assert cli("compare", "runs/baseline", *(seed.folder for seed in seeds)).stdout == output
    assert json.loads(cli("compare", "runs/net", "runs/baseline", "--json").stdout)["seed_counts"] == [3, 1]


def test_compare_rejects_a_side_with_several_methods(cli, scored_runs, baseline, seeds):
    other = copy_run(scored_runs[0], "other", "net", build_trained("net", 5, lr=0.1))
    with pytest.raises(UserError, match=r"not seeds of one method: they differ in method\.preprocessor\.config\.lr"):
        weatherbench.compare(baseline, [*seeds, other])
    with pytest.raises(UserError, match="occurs twice"):
        weatherbench.compare(baseline, [*seeds, copy_run(seeds[0], "copy", "net", build_trained("net", 0))])
    assert "two methods, got 3" in cli("compare", "runs/baseline", "runs/net", "other", fails=True).stderr


def test_single_trained_run_is_assumed_to_have_the_spread_of_the_seeds(scored_runs, baseline, seeds):
    trained = copy_run(scored_runs[0], "trained", "trained", build_trained("other", 0))
    fixed, single = (weatherbench.compare(run, seeds).mpc for run in (baseline, trained))
    assert single.difference - single.interval[0] == pytest.approx(2 * (fixed.difference - fixed.interval[0]), rel=0.03)


def test_seeds_that_share_their_detectors_are_paired(scored_runs):
    alone, preprocessed = [], []
    for seed, run in enumerate(scored_runs[1:]):
        detector = build_trained("detector", seed)
        alone.append(copy_run(run, f"alone/{seed}", "alone", detector=detector))
        preprocessed.append(copy_run(run, f"identity/{seed}", "identity", ComponentInfo(name="identity"), detector))
    assert weatherbench.compare(alone, preprocessed).mpc.interval == (0, 0)
    (gain,) = compute_gains(group_runs([*alone, *preprocessed])[0])
    assert gain.difference.interval == (0, 0)
    (gain,) = compute_gains(group_runs([*alone, preprocessed[2]])[0])  # against its own detector, not the mean
    assert gain.difference.difference == 0


def test_report_has_one_row_for_the_seeds(baseline, seeds):
    page = weatherbench.report("runs", "md", intervals=True)
    rows = [line for line in page.splitlines() if line.startswith("| net")]
    assert rows and all(row.startswith("| net (3 seeds) |") for row in rows)
    assert format_mean_std([seed.record.conditions["fog-low"].map50 for seed in seeds]) in rows[0].replace("*", "")
    assert "| baseline |" in rows[1] and "not significant" in rows[1]

    (group,) = group_runs([baseline, *seeds])
    low, high = group.entries[1].mpc_ci
    assert low < min(seed.record.mpc_ci[0] for seed in seeds) and high > max(seed.record.mpc for seed in seeds)
    recall = fmean(weatherbench.slices(seed, "size")["clear"]["32-96 px"].recall for seed in seeds)
    assert f"| {100 * recall:.1f} (" in rows[-1]
    assert [len(chart.panels[0].series) for chart in build_charts(group)] == [2, 2]
    assert "net (3 seeds)" in weatherbench.report("runs", "html")
    csv_rows = list(csv.DictReader(io.StringIO(weatherbench.report("runs", "csv"))))
    assert {float(row["mpc"]) for row in csv_rows} == {run.record.mpc for run in (baseline, *seeds)}


def test_methods_with_one_name_keep_distinct_rows(scored_runs, seeds):
    others = [copy_run(scored_runs[0], f"lr-{seed}", "net", build_trained("big", seed)) for seed in range(2)]
    assert group_runs([*seeds, *others])[0].labels == ["net (0) (3 seeds)", "net (lr-0) (2 seeds)"]


@pytest.mark.parametrize(
    "name", ["net (small, seed 1)", "net (seed 1, small)", "net (small) (seed=1)", "net_seed1 (small)"]
)
def test_seed_suffix_is_removed_without_unbalancing_parentheses(name):
    assert remove_seed_suffix(name) == "net (small)"


def test_notes_name_the_seeds_whose_names_differ(scored_runs, seeds):
    assert "is the mean of runs" not in weatherbench.report(seeds, tables=["map"])
    other = copy_run(scored_runs[0], "other", "other", build_trained("net", 3))
    text = weatherbench.report([seeds[0], other], tables=["map"])
    assert "net (2 seeds) is the mean of runs that differ only in the training seed: net; other." in text


def test_csv_keeps_the_order_of_the_runs(baseline, seeds):
    rows = csv.DictReader(io.StringIO(weatherbench.report([seeds[1], baseline, seeds[0]], "csv")))
    assert list(dict.fromkeys(row["method"] for row in rows)) == ["net (1)", "baseline", "net (0)"]


def test_method_keeps_its_name_in_each_suite_except_in_csv(baseline):
    record = copy_run(baseline, "elsewhere/baseline", "baseline").record
    conditions = {"night": record.conditions["clear"]}
    shutil.rmtree("elsewhere/baseline/predictions")
    record = replace(record, suite=replace(record.suite, recipe="night"), conditions=conditions)
    write_json(Path("elsewhere/baseline/record.json"), record)
    runs = [baseline, open_run("elsewhere/baseline")]
    assert [group.labels for group in group_runs(runs)] == [["baseline"], ["baseline"]]
    assert "\nbaseline (run 2),night," in weatherbench.report(runs, "csv")


def test_board_ranks_the_seeds_as_one_labeled_row(baseline, seeds):
    weatherbench.add_to_leaderboard("runs")
    config_path = Path("leaderboards/foggy/board.yaml")
    config_path.write_text(config_path.read_text().replace("labels: {}", "labels: {net: My <net>}"))
    assert weatherbench.verify_leaderboards()
    weatherbench.build_leaderboards()
    assert weatherbench.verify_leaderboards() == []
    page = Path("leaderboards/foggy/README.md").read_text("utf-8")
    assert f"| 1 | My &lt;net&gt; (3 seeds) | {format_mean_std([seed.record.mpc for seed in seeds])} | 2 |" in page
    with pytest.raises(UserError, match="named 'net' already"):
        weatherbench.add_to_leaderboard(copy_run(seeds[1], "copy", "net", build_trained("net", 0)))

    weatherbench.add_to_leaderboard(copy_run(baseline, "named-as-label", "My <net>"))
    assert "| My &lt;net&gt; (net) (3 seeds) |" in Path("leaderboards/foggy/README.md").read_text("utf-8")

    config_path.write_text(config_path.read_text().replace("labels: {", "labels: {baseline: My <net>, "))
    with pytest.raises(UserError, match="labels must be distinct"):
        weatherbench.verify_leaderboards()


def test_board_gives_each_gain_over_the_same_detector(scored_runs):
    worst, _, middle, best = scored_runs
    other_detector, preprocessor = ComponentInfo(name="other", sha256="other"), ComponentInfo(name="filter")
    copy_run(worst, "runs/0", "fixed")
    copy_run(best, "runs/1", "other", detector=other_detector)
    helped = copy_run(middle, "runs/2", "filter + fixed", preprocessor)
    copy_run(middle, "runs/3", "filter + other", preprocessor, other_detector)
    copy_run(middle, "runs/4", "filter + third", preprocessor, ComponentInfo(name="third", sha256="third"))
    weatherbench.add_to_leaderboard("runs")
    lines = Path("leaderboards/foggy/README.md").read_text("utf-8").split("| rank |")[1].split("\n\n")[0].splitlines()
    gains = {cells[1]: cells[-2:] for cells in (line.strip("| ").split(" | ") for line in lines[2:])}
    assert gains == {
        "other": ["-", "-"],
        "filter + fixed": [f"{100 * (helped.record.mpc - worst.record.mpc):+.1f}", "helps"],
        "filter + other": [f"{100 * (helped.record.mpc - best.record.mpc):+.1f}", "hurts"],
        "filter + third": ["-", "-"],
        "fixed": ["-", "-"],
    }


def test_dataframe_gives_seeds_one_name_on_every_suite(seeds):
    other_suite_runs = []
    for seed, run in enumerate(seeds):
        directory = shutil.copytree(run.folder, Path(f"runs/other/{seed}"))
        suite = replace(run.record.suite, recipe="other", fingerprint="other")
        write_json(directory / "record.json", replace(run.record, suite=suite))
        other_suite_runs.append(directory)
    frame = weatherbench.to_dataframe([*seeds, *other_suite_runs])
    assert set(frame["method"]) == {"net"}
    assert frame.groupby("suite")["seed"].agg(set).tolist() == [{0, 1, 2}] * 2
