"""Intervals and verdicts where a class has only a few objects."""

import numpy as np
import pytest

from benchmarks.coverage import COMMON_COUNTS, GAIN, measure_verdict_rates
from weatherbench.analysis.comparison import PairedDifference
from weatherbench.metrics.bootstrap import BootstrapEstimate, estimate_map, estimate_recall
from weatherbench.metrics.matches import Matches
from weatherbench.structures.object_counts import ObjectCounts


def make_matches(object_count, detected_count):
    """Return one class's matches, with one object in each image and no false positives."""
    image = np.arange(detected_count)
    ones = np.ones(detected_count, np.int8)
    return Matches(
        image,
        np.zeros_like(image),
        np.ones(detected_count),
        ones,
        np.zeros_like(ones),
        ObjectCounts.from_dense(np.ones((object_count, 1), np.int64)),
    )


def make_estimate(object_count, detected_count, objects_per_group=1):
    return estimate_map(make_matches(object_count, detected_count), None, np.arange(object_count) // objects_per_group)


@pytest.mark.parametrize("object_counts", [[*COMMON_COUNTS, 1, 1], [*COMMON_COUNTS, 5], [2], list(range(1, 11))])
def test_sparse_classes_give_at_most_6_percent_false_verdicts(object_counts):
    rates = measure_verdict_rates(object_counts, trials=100)
    assert rates.all_classes <= 0.06
    assert rates.all_classes < rates.version_1


def test_common_classes_keep_their_power():
    without_sparse = measure_verdict_rates(COMMON_COUNTS, trials=60, gain=GAIN)
    assert without_sparse.all_classes == without_sparse.version_1 > 0.5
    with_sparse = measure_verdict_rates([*COMMON_COUNTS, 1, 1], trials=60, gain=GAIN)
    assert with_sparse.common_classes > max(with_sparse.version_1, 0.5)


@pytest.mark.parametrize("object_count", [2, 10, 11, 100])
def test_perfect_and_zero_scores_get_the_clopper_pearson_limit(object_count):
    limit = 0.025 ** (1 / object_count)
    assert make_estimate(object_count, object_count).compute_interval() == pytest.approx((limit, 1))
    assert make_estimate(object_count, 0).compute_interval() == pytest.approx((0, 1 - limit))
    recall = estimate_recall(make_matches(object_count, object_count), 0.25, np.arange(object_count))
    assert recall.compute_interval() == pytest.approx((limit, 1))


@pytest.mark.parametrize(("object_count", "is_significant"), [(2, False), (5, False), (6, True)])
def test_losing_every_object_is_significant_where_a_sign_test_is(object_count, is_significant):
    difference = PairedDifference.from_estimates(
        make_estimate(object_count, object_count), make_estimate(object_count, 0)
    )
    assert (difference.significant, difference.is_inconclusive) == (is_significant, not is_significant)


@pytest.mark.parametrize(
    ("object_count", "objects_per_group", "is_sparse"), [(10, 1, True), (11, 1, False), (40, 10, True), (50, 10, False)]
)
def test_equal_scores_are_a_tie_only_for_common_classes(object_count, objects_per_group, is_sparse):
    score = make_estimate(object_count, object_count, objects_per_group)
    assert PairedDifference.from_estimates(score, score).is_inconclusive == is_sparse


def test_conditions_on_the_same_objects_do_not_narrow_the_interval():
    score = make_estimate(3, 3)
    assert BootstrapEstimate.from_mean([score] * 9).compute_interval() == pytest.approx(score.compute_interval())


def test_ratio_of_sparse_scores_is_not_exact():
    score, limit = make_estimate(3, 3), 0.025 ** (1 / 3)
    assert (score / score).compute_interval(highest=np.inf) == pytest.approx((limit, 1 / limit))
