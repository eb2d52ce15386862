"""The journal's encoding of results."""

from pathlib import Path

import numpy as np

from weatherbench import Detections, load_method, open_suite
from weatherbench.evaluation.accumulator import ResultAccumulator
from weatherbench.evaluation.engine import NO_DETECTIONS, ImageQuality, SampleResult
from weatherbench.evaluation.store import ResultStore
from weatherbench.methods.detectors.postprocessing import map_detection_classes
from weatherbench.structures.images import Size


def test_journal_round_trip_is_exact(kitti):
    generator = np.random.default_rng(0)
    xyxy = np.sort(generator.uniform(0, 16_384, (10_000, 4)), axis=1)
    raw_detections = Detections(xyxy, generator.random(10_000), generator.integers(0, 3, 10_000))
    detections = map_detection_classes(raw_detections, np.array([2, -1, 0]), None)
    expected = [
        SampleResult("clear", "a", detections, raw_detections, ImageQuality(0.1, 0.9), Size(80, 40)),
        SampleResult("clear", "b", NO_DETECTIONS, NO_DETECTIONS, ImageQuality(), None),
    ]
    accumulator = ResultAccumulator(open_suite("clear", kitti), load_method(detector="none"))
    Path("run").mkdir()
    store = ResultStore(accumulator, with_ssim=True, directory=Path("run"))
    store.append_results(expected, {})
    np.testing.assert_equal(store.read_results(), expected)
