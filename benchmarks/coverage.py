"""Measure how often the 95% confidence intervals contain the true mAP50, in a seeded simulation.

    python -m benchmarks.coverage [--trials N]

Each trial samples a test set of groups. Frames of a group have the same difficulty and class frequencies. The true
score is that of a test set 400 times as large. A second table counts the verdicts between two detectors when some
classes have only a few objects, under scoring version 1 and under the current one.
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import print_table
from weatherbench.analysis.comparison import PairedDifference
from weatherbench.metrics.average_precision import average_over_classes, compute_per_class_ap
from weatherbench.metrics.bootstrap import BootstrapEstimate, estimate_map
from weatherbench.metrics.matches import Matches
from weatherbench.runs.relative_scores import compute_unpaired_interval
from weatherbench.structures.object_counts import ObjectCounts

CLASS_COUNT = 3
DESIGNS = {
    "200 independent images": [1] * 200,
    "40 independent images": [1] * 40,
    "49 drives of 1 to 48 frames": [1 + drive**2 // 49 for drive in range(49)],
    "12 drives of 18 frames": [18] * 12,
    "12 drives, three of which hold 80%": [80, 54, 40, 14, 9, 7, 4, 3, 3, 2, 1, 1],
}
COMMON_COUNTS = [300, 150, 80]
GAIN = 0.2
SPARSE_DESIGNS = {  # object counts by class, and how many objects of a class occur in one image
    "300, 150, 80": (COMMON_COUNTS, 1),
    **{f"300, 150, 80, {count}": ([*COMMON_COUNTS, count], 1) for count in (1, 2, 3, 5, 7, 10, 11, 15)},
    "300, 150, 80, 1, 1": ([*COMMON_COUNTS, 1, 1], 1),
    **{f"{count} alone": ([count], 1) for count in (2, 3, 5, 10, 11)},
    "1, 2, ..., 10": (list(range(1, 11)), 1),
    **{f"300, 150, 80, {count}, five to an image": ([*COMMON_COUNTS, count], 5) for count in (15, 25)},
}


class VerdictRates(NamedTuple):
    """Fractions of trials with a significant difference."""

    version_1: float
    all_classes: float
    common_classes: float


def simulate_matches(
    rng: np.random.Generator, group_sizes: Sequence[int], gain: float = 0.3
) -> tuple[Matches, Matches, np.ndarray]:
    """Return two detectors' matches on a test set sampled with `rng`, and the group of each image.

    `group_sizes` has the frame count of each group. The second detector's confidence is higher by `gain` on average.
    """
    group = np.repeat(np.arange(len(group_sizes)), group_sizes)
    objects = rng.poisson(rng.gamma(4, 0.25, (len(group_sizes), CLASS_COUNT))[group] * [3, 1.5, 0.8])
    cells = np.repeat(np.arange(objects.size), objects.ravel())
    confidence = rng.normal(0, 0.7, len(group_sizes))[group[cells // CLASS_COUNT]] + rng.normal(0.8, 1, len(cells))
    false_cells = np.repeat(np.arange(objects.size), rng.poisson(2, objects.size))
    false_scores = rng.normal(0, 1, len(false_cells))

    def build_matches(object_confidence: np.ndarray) -> Matches:
        is_detected = object_confidence > 0
        cell, score = np.r_[cells[is_detected], false_cells], np.r_[object_confidence[is_detected], false_scores]
        is_true_positive = np.arange(len(cell)) < is_detected.sum()
        order = np.lexsort((-score, cell % CLASS_COUNT))
        cell, is_true_positive = cell[order], is_true_positive[order]
        outcomes = is_true_positive.view(np.int8), (~is_true_positive).view(np.int8)
        return Matches(
            cell // CLASS_COUNT, cell % CLASS_COUNT, score[order], *outcomes, ObjectCounts.from_dense(objects)
        )

    improvement = rng.normal(gain, 0.3, len(group_sizes))[group[cells // CLASS_COUNT]] + rng.normal(0, 0.3, len(cells))
    return build_matches(confidence), build_matches(confidence + improvement), group


def measure_coverage(group_sizes: Sequence[int], trials: int, by_group: bool = True) -> tuple[float, float]:
    """Return the fractions of `trials` whose interval contains the true score, and the true paired difference.

    `group_sizes` has the frame count of each group. The bootstrap resamples groups if `by_group` is true, else frames.
    """
    rng = np.random.default_rng(0)
    population_matches = simulate_matches(rng, [*group_sizes] * 400)[:2]
    true_scores = [float(average_over_classes(compute_per_class_ap(matches, 101))) for matches in population_matches]
    true_values = true_scores[0], true_scores[1] - true_scores[0]
    is_covered = []
    for _ in range(trials):
        *detector_matches, group = simulate_matches(rng, group_sizes)
        resampling_units = group if by_group else np.arange(len(group))
        baseline, candidate = (estimate_map(matches, 101, resampling_units) for matches in detector_matches)
        intervals = baseline.compute_interval() or (0, 1), (candidate - baseline).compute_interval(-1) or (-1, 1)
        is_covered.append([low <= value <= high for (low, high), value in zip(intervals, true_values, strict=True)])
    score, difference = np.mean(is_covered, axis=0)
    return float(score), float(difference)


def measure_unpaired_coverage(group_sizes: Sequence[int], trials: int) -> float:
    """Return the fraction of `trials` whose interval contains the true difference between two independent test sets.

    Both have groups of `group_sizes`. The detector's confidence is lower by 0.5 on average in the second.
    """
    rng, gain = np.random.default_rng(0), -0.5
    population_matches = simulate_matches(rng, [*group_sizes] * 400, gain)[:2]
    true_clear, true_adverse = (
        average_over_classes(compute_per_class_ap(matches, 101)) for matches in population_matches
    )
    covered_count = 0
    for _ in range(trials):
        clear_matches, _, group = simulate_matches(rng, group_sizes)
        clear = estimate_map(clear_matches, 101, group)
        adverse = estimate_map(simulate_matches(rng, group_sizes, gain)[1], 101, group)
        interval = compute_unpaired_interval(
            adverse.value, adverse.compute_interval(), clear.value, clear.compute_interval()
        )
        low, high = interval or (-1, 1)
        covered_count += bool(low <= true_adverse - true_clear <= high)
    return covered_count / trials


def simulate_sparse_classes(
    rng: np.random.Generator, object_counts: Sequence[int], gain: float, objects_per_image: int, image_count: int = 100
) -> list[BootstrapEstimate]:
    """Return the estimates of two detectors on a test set with `object_counts` objects in each class.

    The detectors have equal object difficulties and independent errors. The second is better by `gain`, so at a
    `gain` of 0 every verdict is false. A class's objects occur `objects_per_image` at a time, with shared errors.
    """
    labels = np.repeat(np.arange(len(object_counts)), object_counts)
    clusters = np.concatenate([np.arange(count) // objects_per_image for count in object_counts])
    shape = len(object_counts), max(object_counts)
    images = rng.integers(image_count, size=shape)[labels, clusters]
    objects = np.zeros((image_count, len(object_counts)), np.int64)
    np.add.at(objects, (images, labels), 1)
    difficulty = rng.normal(0.8, 0.7, len(labels))
    estimates = []
    for offset in (0, gain):
        errors = rng.normal(0, 0.5, shape)[labels, clusters] + rng.normal(0, 0.5, len(labels))
        confidence = difficulty + offset + errors
        is_detected = confidence > 0
        false_labels = np.repeat(np.arange(len(object_counts)), rng.poisson(np.add(object_counts, 2)))
        image = np.r_[images[is_detected], rng.integers(image_count, size=len(false_labels))]
        label = np.r_[labels[is_detected], false_labels]
        score = np.r_[confidence[is_detected], rng.normal(-0.5, 0.7, len(false_labels))]
        order = np.lexsort((-score, label))
        is_true = order < is_detected.sum()
        outcomes = is_true.view(np.int8), (~is_true).view(np.int8)
        matches = Matches(image[order], label[order], score[order], *outcomes, ObjectCounts.from_dense(objects))
        estimates.append(estimate_map(matches, None, np.arange(image_count)))
    return estimates


def measure_verdict_rates(
    object_counts: Sequence[int], trials: int, gain: float = 0.0, objects_per_image: int = 1
) -> VerdictRates:
    """Return the fraction of `trials` simulated test sets on which the two detectors differ significantly."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(trials):
        baseline, candidate = simulate_sparse_classes(rng, object_counts, gain, objects_per_image)
        baseline_mean = baseline.sources[0].estimate_mean_without_margins()
        candidate_mean = candidate.sources[0].estimate_mean_without_margins()
        version_1 = (candidate_mean - baseline_mean).compute_interval(-1)
        difference = PairedDifference.from_estimates(baseline, candidate)
        verdicts.append(
            [
                version_1 is not None and not version_1[0] <= 0 <= version_1[1],
                difference.significant,
                (difference.common or difference).significant,
            ]
        )
    return VerdictRates(*np.mean(verdicts, axis=0).tolist())


def print_verdict_rates(trials: int) -> None:
    """Print false verdicts and power for each of `SPARSE_DESIGNS`."""
    rows = []
    for name, (object_counts, objects_per_image) in SPARSE_DESIGNS.items():
        rates = (measure_verdict_rates(object_counts, trials, gain, objects_per_image) for gain in (0.0, GAIN))
        rows.append([name, *(" / ".join(f"{rate:.1%}" for rate in triple) for triple in rates)])
    print_table(["Objects in each class", "False verdicts: version 1 / all classes / common classes", "Power"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Test set | Score | Paired difference | Unpaired change | Score, if drives were not kept whole |")
    print("|---|--:|--:|--:|--:|")
    for name, group_sizes in DESIGNS.items():
        ungrouped_coverage = (
            f"{measure_coverage(group_sizes, trials, by_group=False)[0]:.1%}" if max(group_sizes) > 1 else ""
        )
        coverages = *measure_coverage(group_sizes, trials), measure_unpaired_coverage(group_sizes, trials)
        print(f"| {name} | {' | '.join(f'{coverage:.1%}' for coverage in coverages)} | {ungrouped_coverage} |")
    print_verdict_rates(trials)


if __name__ == "__main__":
    main()
