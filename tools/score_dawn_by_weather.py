"""Prints the findings' table of DAWN by weather, from the saved predictions of runs on `dawn-all`.

python -m tools.score_dawn_by_weather DAWN_DIR RUNS_DIR
"""

import argparse
from collections.abc import Collection
from pathlib import Path

from benchmarks.measurement import print_table
from weatherbench import Run, open_suite
from weatherbench.analysis.comparison import PairedDifference
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.runs.saved_predictions import select_predictions
from weatherbench.runs.scores import ConditionMatches
from weatherbench.runs.store import open_runs
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.utils.formatting import format_percent

CONDITIONS = ("dawn-sand", "dawn-rain", "dawn-fog", "dawn-snow")  # in the order of ERUP's Table 3
DESIGN_IDS_FILE = Path(__file__).parents[1] / "leaderboards/dawn-all/design-images.txt"


def estimate_subset_map(run: Run, image_ids: Collection[str]) -> BootstrapEstimate:
    """Return the mAP50 of `run` on the images with `image_ids`."""
    ground_truth, predictions = run.truths["dawn"], run.predictions("dawn")
    frames = [frame for frame in ground_truth.frames if frame.id in image_ids]
    assert len(frames) == len(image_ids)
    subset = GroundTruth.from_frames(frames, ground_truth.label_map)
    predictions = select_predictions(predictions, ground_truth, subset)
    return ConditionMatches.from_predictions(subset, predictions, run.record.protocol).estimate_map(run.record.protocol)


def format_score(estimate: BootstrapEstimate, baseline: BootstrapEstimate) -> str:
    """Format `estimate`, in bold if it differs significantly from `baseline`."""
    text = format_percent(estimate.value)
    return f"**{text}**" if PairedDifference.from_estimates(baseline, estimate).significant else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("runs")
    arguments = parser.parse_args()
    plan, runs = open_suite("dawn", arguments.source).plan, open_runs(arguments.runs)
    id_sets = [{frame.id for frame in plan.frames_of(condition)} for condition in CONDITIONS]
    id_sets.append(set().union(*id_sets) - set(DESIGN_IDS_FILE.read_text().split()))
    estimates = {run: [estimate_subset_map(run, image_ids) for image_ids in id_sets] for run in runs}
    rows = []
    for baseline_run in (run for run in runs if run.record.method.preprocessor is None):
        peers = [run for run in runs if run.record.method.detector == baseline_run.record.method.detector]
        for run in sorted(peers, key=lambda run: (run is not baseline_run, -run.record.conditions["dawn"].map50)):
            rows.append([run.record.method.name, *map(format_score, estimates[run], estimates[baseline_run])])
    weather_names = [condition.removeprefix("dawn-").capitalize() for condition in CONDITIONS]
    print_table(["Method", *weather_names, f"{len(id_sets[-1])} test images"], rows)


if __name__ == "__main__":
    main()
