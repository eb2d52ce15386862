"""Compare weatherbench's fog, rain and snow with imgaug's: full-size PSNR and a detector's mAP50, over three seeds.

python -m benchmarks.fidelity --imgaug-python PATH [--drawn DIR]
"""

from pathlib import Path

import numpy as np

from benchmarks.arguments import DETECTOR, IMGAUG_SCRIPT, KITTI, build_parser, open_inputs, validate_paths
from benchmarks.measurement import BenchmarkInputs, link_test_frames, print_table, run_imgaug
from weatherbench import evaluate, load_method, open_suite
from weatherbench.suites.suite import Suite
from weatherbench.utils.executors import get_cpu_count

SEEDS = (0, 1, 2)
CONDITIONS = [f"{effect}-{level}" for effect in ("fog", "rain", "snow") for level in ("low", "medium", "high")]


def measure_scores(inputs: BenchmarkInputs, suite: Suite, preprocessor: str) -> list[tuple[float, float]]:
    """Return the PSNR in dB and the mAP50 in percent of each of `CONDITIONS` in `suite`, after `preprocessor`."""
    method = load_method(preprocessor=preprocessor, detector=f"ultralytics:{inputs.detector_path}")
    results = evaluate(suite, method, out=inputs.temporary_directory / "run").record.conditions
    return [(results[name].psnr, 100 * (results[name].map50 or 0)) for name in CONDITIONS]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument(
        "--drawn",
        dest="imgaug_cache",
        metavar="DIR",
        type=Path,
        help="a directory that stores imgaug's images for reuse, by seed",
    )
    arguments = parser.parse_args()
    weatherbench_scores, imgaug_scores = [], []
    with open_inputs(arguments, [KITTI, DETECTOR]) as inputs:
        image_directory = link_test_frames(inputs.kitti_directory, inputs.temporary_directory / "frames")
        for seed in SEEDS:
            imgaug_directory = (arguments.imgaug_cache or inputs.temporary_directory) / str(seed)
            if not imgaug_directory.exists():
                validate_paths(arguments, [IMGAUG_SCRIPT])
                run_imgaug(inputs, image_directory, imgaug_directory, "--seed", seed, "--workers", get_cpu_count())
            suite = open_suite("adverse", inputs.kitti_directory, conditions=CONDITIONS, seed=seed)
            weatherbench_scores.append(measure_scores(inputs, suite, "none"))
            # This preprocessor replaces each image of the suite with imgaug's.
            imgaug_scores.append(measure_scores(inputs, suite, f"folder:{imgaug_directory}"))

    rows = []
    weatherbench_means, imgaug_means = np.mean(weatherbench_scores, axis=0), np.mean(imgaug_scores, axis=0)
    for index, condition in enumerate(CONDITIONS):
        row = [condition]
        for score, imgaug_score in zip(weatherbench_means[index], imgaug_means[index], strict=True):
            row += [f"{score:.2f}", f"{imgaug_score:.2f}", f"{score - imgaug_score:+z.2f}"]
        rows.append(row)
    print_table(["Condition", "PSNR", "imgaug's", "Difference", "mAP50", "On imgaug's", "Difference"], rows)


if __name__ == "__main__":
    main()
