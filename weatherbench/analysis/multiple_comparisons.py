"""The correction of several paired differences for their number, by the Benjamini–Hochberg procedure."""

import math
from collections.abc import Sequence

import numpy as np

from weatherbench.analysis.comparison import PairedDifference
from weatherbench.analysis.seed_spread import SeedEstimates, compute_difference_margin

SIGNIFICANCE_LEVEL = 0.05  # two-sided
INTEGRATION_STEPS = 20_000


def find_discoveries(pairs: Sequence[tuple[SeedEstimates, SeedEstimates]], comparison_count: int) -> set[int]:
    """Return the indices of the `pairs` that differ, at a false discovery rate of `SIGNIFICANCE_LEVEL`.

    `comparison_count` is the number of all tests, these included. Increases and decreases are tested separately, so
    that large decreases do not lower the threshold for an increase.
    """
    discoveries = set()
    for is_increase in (True, False):
        indices = [index for index, (a, b) in enumerate(pairs) if (b.mean.value > a.mean.value) == is_increase]
        # This converges to the largest k for which k pairs are significant at k / `comparison_count` of the level.
        previous_count = None
        while len(indices) != previous_count:
            previous_count = len(indices)
            indices = [
                index for index in indices if is_significant_among(comparison_count / previous_count, *pairs[index])
            ]
        discoveries.update(indices)
    return discoveries


def is_significant_among(comparison_count: float, a: SeedEstimates, b: SeedEstimates) -> bool:
    """Return whether `b` differs from `a` at `SIGNIFICANCE_LEVEL` divided by `comparison_count`.

    1,000 resamples cannot give such extreme percentiles. So the two parts of the 95% margin, from the images and from
    the seeds, are each scaled by the ratio of their own quantiles of Student's t.
    """
    difference = PairedDifference.from_seeds(a, b)
    if difference.interval is None or not difference.significant:
        return False
    margin = abs(difference.difference) - min(map(abs, difference.interval))
    seed_margin = compute_difference_margin(a, b)
    image_margin = math.sqrt(max(margin**2 - seed_margin**2, 0))
    group_count = max(min(a.mean.effective_group_count, b.mean.effective_group_count), 2)
    seed_count = min((len(side.estimates) for side in (a, b) if len(side.estimates) > 1), default=2)
    return abs(difference.difference) > math.hypot(
        image_margin * compute_quantile_ratio(group_count - 1, comparison_count),
        seed_margin * compute_quantile_ratio(seed_count - 1, comparison_count),
    )


def compute_quantile_ratio(degrees_of_freedom: float, comparison_count: float) -> float:
    """Return the critical value of Student's t for one of `comparison_count` tests, divided by that for one test."""
    # With t = sqrt(degrees) × tan(angle), the density of the angle is proportional to cos(angle) ** (degrees − 1).
    angles = np.linspace(0, math.pi / 2, INTEGRATION_STEPS + 1)
    masses = np.cos((angles[:-1] + angles[1:]) / 2) ** (degrees_of_freedom - 1)
    coverages = np.append(0, masses.cumsum()) / masses.sum()
    levels = SIGNIFICANCE_LEVEL / np.array([comparison_count, 1])
    corrected, uncorrected = np.tan(np.interp(1 - levels, coverages, angles))
    return float(corrected / uncorrected)
