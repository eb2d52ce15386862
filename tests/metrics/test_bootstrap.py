import numpy as np
import pytest

from benchmarks.coverage import DESIGNS, measure_coverage, simulate_matches
from weatherbench.metrics.bootstrap import assign_groups, estimate_map
from weatherbench.structures.images import Size
from weatherbench.structures.samples import Frame


@pytest.mark.parametrize(
    "design", ["40 independent images", "12 drives of 18 frames", "12 drives, three of which hold 80%"]
)
def test_intervals_have_nominal_coverage(design):
    for coverage_rate in measure_coverage(DESIGNS[design], trials=150):
        assert 0.9 <= coverage_rate < 1


def test_ungrouped_resampling_of_correlated_frames_has_low_coverage():
    assert measure_coverage(DESIGNS["12 drives of 18 frames"], trials=60, by_group=False)[0] < 0.7


def test_intervals_are_deterministic_and_contain_the_score():
    matches, _, group = simulate_matches(np.random.default_rng(1), [5] * 10)
    estimate, repeated_estimate = (estimate_map(matches, 101, group) for _ in range(2))
    assert estimate.compute_interval() == repeated_estimate.compute_interval()
    assert estimate.compute_interval()[0] < estimate.value < estimate.compute_interval()[1]
    assert (estimate - repeated_estimate).compute_interval(-1) == (0, 0)


def test_one_group_gives_no_interval():
    matches, _, group = simulate_matches(np.random.default_rng(1), [30])
    assert estimate_map(matches, 101, group).compute_interval() is None


def test_drives_and_exact_copies_form_groups():
    rows = [("a", "h1", "drive"), ("b", "h2", "drive"), ("c", "h3", ""), ("d", "h3", ""), ("e", "h4", "")]
    frames = [Frame(name, 0, Size(1, 1), sha256, (), group) for name, sha256, group in rows]
    assert assign_groups(frames).tolist() == [0, 0, 1, 1, 2]
