"""Which runs are seeds of one method, on the records of the committed boards."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from weatherbench.runs.seeds import get_method_name, get_training_seed, group_seeds
from weatherbench.runs.store import open_run

BOARDS = Path(__file__).resolve().parents[2] / "leaderboards"


@pytest.fixture
def wunet_seeds():
    """Three preprocessors that a time limit stopped at different steps, in front of one detector."""
    names = ("wunet", "wunet-seed-1", "wunet-seed-2")
    return [open_run(BOARDS / "kitti-sample/rows" / name).record for name in names]


def edit_method(record, **changes):
    return replace(record, method=replace(record.method, **changes))


def edit_component(record, kind, config=(), **changes):
    component = getattr(record.method, kind)
    return edit_method(record, **{kind: replace(component, config=component.config | dict(config), **changes)})


def test_committed_rows_group_only_the_seeds_on_each_board():
    records = [open_run(path).record for path in sorted(BOARDS.glob("*/rows/*"), reverse=True)]
    groups = [[records[index] for index in indices] for indices in group_seeds(records) if len(indices) > 1]
    assert [(group[0].suite.recipe, get_method_name(group)) for group in groups] == [
        ("voc-adverse", "erup"),
        ("kitti-adverse", "wunet"),
    ]
    assert all(list(map(get_training_seed, group)) == [0, 1, 2] for group in groups)


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: edit_component(record, "preprocessor", {"rate": 0.1}),
        lambda record: edit_component(record, "preprocessor", {"held_out": 0.2}),
        lambda record: edit_component(record, "preprocessor", {"settings": {"width": 16}}),
        lambda record: edit_component(record, "preprocessor", {"minutes_taken": 7.5}),  # interrupted
        lambda record: edit_component(record, "preprocessor", {"started_from": {"name": "external"}}),
        lambda record: edit_component(record, "preprocessor", trained_on="other images"),
        lambda record: edit_component(record, "detector", sha256="other weights"),
        lambda record: edit_method(record, inference=replace(record.method.inference, conf=0.25)),
        lambda record: replace(record, suite=replace(record.suite, fingerprint="other images")),
        lambda record: replace(record, protocol=replace(record.protocol, iou=0.7)),
        lambda record: replace(record, conditions={"clear": record.conditions["clear"]}),
    ],
)
def test_run_that_differs_in_more_than_the_seed_is_separate(wunet_seeds, edit):
    assert group_seeds([wunet_seeds[0], edit(wunet_seeds[1]), wunet_seeds[2]]) == [[0, 2], [1]]


def test_checkpoint_or_seed_counts_once(wunet_seeds):
    same_checkpoint = edit_component(wunet_seeds[0], "preprocessor", {"seed": 7})
    same_seed = edit_component(wunet_seeds[0], "preprocessor", sha256="other weights")
    for repeated in (wunet_seeds[0], same_checkpoint, same_seed):
        assert group_seeds([*wunet_seeds, repeated]) == [[0, 1, 2], [3]]
        assert group_seeds([wunet_seeds[0], repeated]) == [[0], [1]]


def test_names_separate_methods_whose_records_do_not(wunet_seeds):
    ablations = [
        edit_method(edit_component(record, "preprocessor", sha256=f"weights {seed}"), name=f"ablation (seed {seed})")
        for seed, record in enumerate(wunet_seeds)
    ]
    assert group_seeds([wunet_seeds[0], ablations[1], wunet_seeds[1], ablations[0]]) == [[0, 2], [3, 1]]
    assert get_method_name(ablations[1:]) == "ablation"
    assert get_method_name(ablations[1:2]) == "ablation (seed 1)"


def test_untrained_method_has_no_seed():
    record = open_run(BOARDS / "kitti-sample/rows/clahe").record
    assert get_training_seed(record) is None
    assert group_seeds([record, record]) == [[0], [1]]
