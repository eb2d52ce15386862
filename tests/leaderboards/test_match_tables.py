import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from tests import support
from weatherbench.leaderboards.match_tables import MatchTable
from weatherbench.metrics.bootstrap import estimate_map
from weatherbench.metrics.protocols import find_protocol
from weatherbench.runs.image_scores import ImageScores
from weatherbench.runs.scores import ConditionMatches
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation

CLASSES = ["Car", "Pedestrian", "Cyclist"]


def build_crowded_matches(protocol, seed, detection_count=600):
    """Return matches with overlapping boxes of every kind, tied scores, and a class without ground truth."""
    rng = np.random.default_rng(seed)

    def sample_box():
        left, top = rng.uniform(0, 14, 2)
        return left, top, left + rng.uniform(30, 40), top + rng.uniform(20, 50)

    names = ["Car", "Car", "Pedestrian", "Van", "DontCare"]
    images = [
        [Annotation(str(rng.choice(names)), sample_box(), rng.random() < 0.1) for _ in range(index % 5)]
        for index in range(20)
    ]
    rules = dict.fromkeys(CLASSES, ClassRule()) | {"Car": ClassRule(ignore=("Van",))}
    ground_truth = support.make_ground_truth(images, LabelMap(classes=rules, ignore=("DontCare",)))
    rows = [
        (rng.integers(20), rng.choice(CLASSES), round(rng.random(), 2), sample_box()) for _ in range(detection_count)
    ]
    return ConditionMatches.from_predictions(ground_truth, support.make_predictions(ground_truth, rows), protocol)


@pytest.mark.parametrize(("seed", "detection_count"), [(0, 600), (1, 600), (2, 30), (3, 0)])
@pytest.mark.parametrize("name", ["coco", "voc", "voc07", "ia-yolo", "kitti"])
def test_round_trip_preserves_scores_and_bootstrap_resamples(name, seed, detection_count):
    protocol = find_protocol(name)
    original = build_crowded_matches(protocol, seed, detection_count)
    stored = msgspec.json.encode(MatchTable.from_matches(original, ImageScores()))
    restored = msgspec.json.decode(stored, type=MatchTable).to_matches()
    assert list(restored.matches_by_variant) == list(original.matches_by_variant)
    for variant in original.matches_by_variant:
        expected, actual = (
            estimate_map(matches.matches_by_variant[variant], protocol.recall_points, matches.image_group_indices)
            for matches in (original, restored)
        )
        assert actual.value == expected.value
        np.testing.assert_array_equal(actual.resampled, expected.resampled)
    assert detection_count < 600 or original.estimate_map(protocol).value > 0


@pytest.mark.parametrize(
    "get_changes",
    [
        lambda table: {"groups": [99, *table.groups[1:]]},
        lambda table: {"groups": table.groups[1:]},
        lambda table: {"image_deltas": table.image_deltas[1:]},
        lambda table: {"outcome_indices": [99] * len(table.outcome_indices)},
        lambda table: {"unique_outcomes": [[(1, 0, False)]] * len(table.unique_outcomes)},
        lambda table: {"unique_outcomes": [[(-1, 0, False)]] * len(table.unique_outcomes)},
        lambda table: {"quality": ImageScores(mse=[0.1])},
    ],
)
def test_invalid_table_raises_value_error(get_changes):
    table = MatchTable.from_matches(build_crowded_matches(find_protocol("voc"), 0), ImageScores())
    with pytest.raises(ValueError, match="invalid match table"):
        replace(table, **get_changes(table)).to_matches()
