"""A suite as a map-style data set."""

import pickle

import numpy as np
import pytest

from weatherbench import generate, open_suite


def describe_samples(samples):
    return [(sample.frame, sample.condition, sample.image.tobytes()) for sample in samples]


@pytest.mark.parametrize("is_stored", [False, True])
def test_indexing_follows_iteration_after_pickling(kitti, is_stored):
    options = {"conditions": ["clear", "fog-low"], "limit": 3}
    suite = open_suite("kitti-adverse", kitti, **options)
    if is_stored:
        suite = open_suite(generate("kitti-adverse", kitti, "out", conditions=options["conditions"]), **options)
    expected = describe_samples(suite)
    restored = pickle.loads(pickle.dumps(suite))
    assert describe_samples(restored[index] for index in np.arange(len(suite))) == expected
    assert describe_samples([suite[-1]]) == expected[-1:]
    with pytest.raises(IndexError):
        suite[6]


def test_a_data_loader_with_workers_yields_every_sample(kitti):
    from torch.utils.data import DataLoader

    suite = open_suite("kitti-adverse", kitti, conditions=["clear", "fog-low"])
    loader = DataLoader(suite, batch_size=3, num_workers=1, collate_fn=list, multiprocessing_context="forkserver")
    assert describe_samples(sample for batch in loader for sample in batch) == describe_samples(suite)
