"""Sparse tables, threads and chunks, which only large inputs need, change no bit of a result."""

import json

import numpy as np
import pytest

from weatherbench.metrics import class_ranges, predictions
from weatherbench.metrics.bootstrap import RESAMPLE_COUNT, SEED, get_resample_weights
from weatherbench.metrics.predictions import Predictions, write_predictions
from weatherbench.metrics.protocols import find_protocol
from weatherbench.runs.scores import ConditionMatches
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.object_counts import ObjectCounts
from weatherbench.structures.samples import Annotation, Frame


@pytest.fixture
def case():
    """Return 30 frames with objects of 6 of 8 classes, and 900 detections with tied scores."""
    rng, names = np.random.default_rng(0), list("abcdefgh")
    frames = []
    for index in range(30):
        boxes = tuple(Annotation(names[label], (0, 0, 50, 50)) for label in rng.integers(1, 7, 4))
        frames.append(Frame(str(index), index, Size(99, 99), "", boxes))
    ground_truth = GroundTruth.from_frames(frames, LabelMap(classes=dict.fromkeys(names, ClassRule())))
    xywh = rng.uniform([0, 0, 40, 40], [15, 15, 50, 50], (900, 4))
    return ground_truth, Predictions(
        rng.integers(30, size=900), rng.integers(7, size=900), rng.random(900).round(1), xywh
    )


@pytest.mark.parametrize("name", ["coco", "voc", "kitti"])
def test_scores_do_not_depend_on_class_ranges(case, monkeypatch, name):
    protocol = find_protocol(name)
    expected = ConditionMatches.from_predictions(*case, protocol).estimate_map(protocol)
    monkeypatch.setattr(class_ranges, "ROWS_PER_TASK", 200)
    actual = ConditionMatches.from_predictions(*case, protocol).estimate_map(protocol)
    assert actual.value == expected.value > 0
    assert np.array_equal(actual.resampled, expected.resampled)


def test_results_file_does_not_depend_on_chunk_size(case, monkeypatch, tmp_path):
    ground_truth, table = case
    write_predictions(tmp_path / "whole.json", table, ground_truth)
    monkeypatch.setattr(predictions, "WRITE_CHUNK_ROWS", 7)
    write_predictions(tmp_path / "chunked.json", table, ground_truth)
    data = (tmp_path / "chunked.json").read_bytes()
    assert data == (tmp_path / "whole.json").read_bytes()
    assert [row["bbox"] for row in json.loads(data)] == table.xywh.tolist()


def test_resample_weights_follow_one_random_stream():
    samples = (np.random.default_rng(SEED).random((RESAMPLE_COUNT, 37)) * 37).astype(np.int64)
    expected = np.array([np.bincount(row, minlength=37) for row in samples]).T
    assert np.array_equal(get_resample_weights(np.arange(37)), expected)


@pytest.mark.parametrize("labels", [None, range(0, 300, 2)])
def test_sparse_counts_equal_the_dense_table(labels):
    table = np.random.default_rng(0).poisson(0.2, (500, 300))
    counts, group = ObjectCounts.from_dense(table), np.arange(500) // 7
    if labels:
        table, counts = table[:, list(labels)], counts.select_classes(labels)
    assert np.array_equal(counts.to_dense(), table)
    assert np.array_equal(counts.sum_by_image(), table.sum(axis=1))
    assert np.array_equal(counts.sum_class_fractions(), (table / table.sum(axis=0)).sum(axis=1))
    assert counts.count_groups_by_class(group).tolist() == [len(set(group[column > 0])) for column in table.T]
