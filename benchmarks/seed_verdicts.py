"""Measure the false verdicts and the power of comparisons between methods with several seeds, by seeded simulation.

    python -m benchmarks.seed_verdicts [--trials N]

Each trial samples a test set, and trains each seed: that shifts the confidence of all its detections by one normal
deviate, and adds an independent error to each. A false verdict is a significant difference between equal methods.
"""

import argparse
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import print_table
from weatherbench.analysis.comparison import PairedDifference
from weatherbench.analysis.seed_spread import SeedEstimates
from weatherbench.metrics.bootstrap import BootstrapEstimate, estimate_map
from weatherbench.metrics.matches import Matches
from weatherbench.structures.method_info import ComponentInfo, MethodInfo
from weatherbench.structures.object_counts import ObjectCounts

IMAGE_COUNT = 150
OBJECT_COUNTS = (300, 150, 80)  # by class
SEED_SPREADS = (0.0, 0.05, 0.2)  # the standard deviation of a seed's shift
GAIN = 0.2  # the shift of the better method


class Design(NamedTuple):
    """The runs of a comparison."""

    seed_count_a: int  # 0 is one run with fixed weights, such as a frozen detector alone
    seed_count_b: int
    is_paired: bool = False  # each seed of B is a preprocessor in front of one seed of A


DESIGNS = {
    "2 seeds and a fixed baseline": Design(0, 2),
    "3 seeds and a fixed baseline": Design(0, 3),
    "2 seeds and 1": Design(1, 2),
    "3 seeds and 1": Design(1, 3),
    "2 seeds and 2": Design(2, 2),
    "3 seeds and 3": Design(3, 3),
    "3 seeds and 3, paired": Design(3, 3, is_paired=True),
}


class SimulatedTestSet:
    """Objects with a difficulty each, and the confusing regions that every run scores as false positives."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        labels = np.repeat(np.arange(len(OBJECT_COUNTS)), OBJECT_COUNTS)
        self.labels = np.r_[labels, labels]
        self.is_object = np.arange(len(self.labels)) < len(labels)
        self.images = rng.integers(IMAGE_COUNT, size=len(self.labels))
        self.confidence = rng.normal(np.where(self.is_object, 0.8, -0.2), 0.8)
        counts = np.zeros((IMAGE_COUNT, len(OBJECT_COUNTS)), np.int64)
        np.add.at(counts, (self.images[self.is_object], labels), 1)
        self.object_counts = ObjectCounts.from_dense(counts)

    def sample_errors(self) -> np.ndarray:
        """Return an independent confidence error for each object and region."""
        return self.rng.normal(0, 0.2, len(self.labels))

    def estimate_run(self, shift: float, method_errors: np.ndarray) -> BootstrapEstimate:
        """Return the mAP of a run whose objects' confidence is higher by `shift`, with its method's errors."""
        score = self.confidence + shift * self.is_object + method_errors + self.sample_errors()
        order = np.lexsort((-score, self.labels))
        outcomes = self.is_object[order].view(np.int8), (~self.is_object[order]).view(np.int8)
        matches = Matches(self.images[order], self.labels[order], score[order], *outcomes, self.object_counts)
        return estimate_map(matches, None, np.arange(IMAGE_COUNT))


def build_trained_component(weights: str, seed: int) -> ComponentInfo:
    return ComponentInfo(name=weights, sha256=f"{weights} {seed}", config={"seed": seed, "steps_taken": 1})


def simulate_comparison(
    rng: np.random.Generator, design: Design, seed_spread: float, gain: float
) -> tuple[SeedEstimates, SeedEstimates]:
    """Return the seeds of two methods on one test set. The second's confidence is higher by `gain` on average."""
    test_set = SimulatedTestSet(rng)
    shifts_a = rng.normal(0, seed_spread, design.seed_count_a) if design.seed_count_a else np.zeros(1)
    shifts_b = rng.normal(gain, seed_spread, design.seed_count_b) + (shifts_a if design.is_paired else 0)
    fixed_detector = ComponentInfo(name="fixed")
    methods_a = [
        MethodInfo(name="a", detector=build_trained_component("a", seed) if design.seed_count_a else fixed_detector)
        for seed in range(len(shifts_a))
    ]
    methods_b = [
        MethodInfo(
            name="b",
            preprocessor=build_trained_component("b", seed),
            detector=methods_a[seed].detector if design.is_paired else fixed_detector,
        )
        for seed in range(len(shifts_b))
    ]
    errors_a, errors_b = test_set.sample_errors(), test_set.sample_errors()
    return (
        SeedEstimates([test_set.estimate_run(shift, errors_a) for shift in shifts_a], methods_a),
        SeedEstimates([test_set.estimate_run(shift, errors_b) for shift in shifts_b], methods_b),
    )


class VerdictRates(NamedTuple):
    """The fractions of trials with a significant difference, and the mean sizes in those simulations."""

    with_seeds: float
    images_only: float  # the same means, without the margin for the seeds
    difference: float
    std: float  # between the seeds of B


def measure_verdict_rates(design: Design, seed_spread: float, gain: float, trials: int) -> VerdictRates:
    """Return the verdict rates of `trials` simulated comparisons."""
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(trials):
        a, b = simulate_comparison(rng, design, seed_spread, gain)
        difference = PairedDifference.from_seeds(a, b)
        images_only = PairedDifference.from_estimates(a.mean, b.mean)
        outcomes.append([difference.significant, images_only.significant, difference.difference, difference.b_std])
    return VerdictRates(*np.mean(outcomes, axis=0).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials = parser.parse_args().trials
    rows, titles = [], []
    for name, design in DESIGNS.items():
        null_rates = [measure_verdict_rates(design, spread, 0.0, trials) for spread in SEED_SPREADS]
        power = measure_verdict_rates(design, SEED_SPREADS[1], GAIN, trials)
        cells = [f"{rates.with_seeds:.1%} ({rates.images_only:.1%})" for rates in null_rates]
        rows.append([name, *cells, f"{power.with_seeds:.0%}"])
        if design == Design(3, 3):  # its sizes in points head the columns
            titles = [f"False verdicts (images only), std {100 * rates.std:.1f}" for rates in null_rates]
            titles.append(f"Power at {100 * power.difference:+.1f}, std {100 * power.std:.1f}")
    print_table(["Runs", *titles], rows)


if __name__ == "__main__":
    main()
