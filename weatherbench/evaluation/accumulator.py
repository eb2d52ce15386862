"""Collects the results of one method on a suite, and computes scores from them."""

import platform
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from msgspec.structs import replace

from weatherbench.evaluation.engine import SampleKey, SampleResult
from weatherbench.evaluation.leakage import count_leaked_images
from weatherbench.methods.method import Method, raise_detection_cap
from weatherbench.metrics.bootstrap import BootstrapEstimate
from weatherbench.metrics.conventions import check_detection_conventions
from weatherbench.metrics.limits import raise_matching_cap
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.runs.image_scores import ImageScores
from weatherbench.runs.record import CLEAR, Latency, Record, SuiteInfo, build_unscored_conditions, describe_environment
from weatherbench.runs.scores import ConditionMatches, score_record
from weatherbench.runs.store import RunLabels
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.images import Size
from weatherbench.suites.suite import Suite


class ResultAccumulator:
    """The results of `method` on `suite` so far.

    Attributes:
        method: The method to run: `method`, with a detection cap that suffices for the densest frame.
        label_map: The suite's label map, adapted to the detector's classes.
        class_map: The suite's class name for each of the detector's class names that has one.
        class_indices: The suite's index for each of the detector's classes, or −1.
        results: The results by condition and frame id.
    """

    def __init__(self, suite: Suite, method: Method) -> None:
        plan = suite.plan
        self.suite = suite
        self.method = raise_detection_cap(method, plan.frames.values())
        self.label_map, self.class_map = plan.labelling, dict[str, str]()
        class_indices = []
        if detector := method.batch_detector:
            labels = {box.name for frames in plan.frames.values() for frame in frames for box in frame.boxes}
            self.label_map, self.class_map = self.label_map.adapt_to_detector(
                detector.classes, method.info.class_map, labels
            )
            suite_classes = list(self.label_map.classes)
            class_indices = [
                suite_classes.index(self.class_map[name]) if name in self.class_map else -1 for name in detector.classes
            ]
        self.class_indices = np.array(class_indices, np.int64)
        self.results: dict[SampleKey, SampleResult] = {}

    @cached_property
    def labels(self) -> RunLabels:
        """The labels of every condition, as a run stores them."""
        return RunLabels.from_plan(self.suite.plan, self.label_map)

    @cached_property
    def ground_truths(self) -> dict[str, GroundTruth]:
        """The ground truth by condition."""
        return self.labels.build_ground_truths()

    @property
    def environment(self) -> dict[str, str]:
        """The library versions and the device name, as a record stores them."""
        device = self.method.device
        name = f"{device.type} ({platform.machine()})"
        if device.type == "cuda":
            name = ", ".join(dict.fromkeys(map(torch.cuda.get_device_name, (device, *self.method.replica_devices))))
        return describe_environment() | {"torch": str(torch.__version__), "device": name}

    def add_results(self, results: Iterable[SampleResult]) -> None:
        """Add `results`. Each replaces an earlier result for the same sample."""
        self.results.update((result.key, result) for result in results)

    def has_results(self, keys: Iterable[SampleKey]) -> bool:
        """Return whether there is a result for each of `keys`."""
        return all(key in self.results for key in keys)

    def build_predictions(self) -> dict[str, Predictions]:
        """Return the predictions by condition. The result is empty for a method without a detector."""
        if not self.method.batch_detector:
            return {}
        return {condition: self._build_condition_predictions(condition) for condition in self.suite.plan.conditions}

    def build_image_scores(self) -> dict[str, ImageScores]:
        """Return the MSE and SSIM of each image, by condition."""
        image_scores = {}
        for condition in self.suite.plan.conditions:
            qualities = [result.quality for result in self._get_results(condition)]
            image_scores[condition] = ImageScores(
                mse=[quality.mse for quality in qualities if quality.mse is not None],
                ssim=[quality.ssim for quality in qualities if quality.ssim is not None],
            )
        return image_scores

    def estimate_map(self, condition: str, protocol: ScoringProtocol) -> BootstrapEstimate:
        """Return the mAP of `condition` under `protocol`, with its bootstrap samples."""
        ground_truth = self.ground_truths[condition]
        if condition == CLEAR:
            self._check_detector_conventions()
        protocol = raise_matching_cap(protocol, [ground_truth])
        predictions = self._build_condition_predictions(condition)
        return ConditionMatches.from_predictions(ground_truth, predictions, protocol).estimate_map(protocol)

    def compute_record(
        self, predictions: dict[str, Predictions], protocol: ScoringProtocol, latency: Latency
    ) -> Record:
        """Score `predictions`, the result of `build_predictions`, under `protocol`, and return the run's record.

        `latency`, the result of `measure_latency`, is stored in the record as it is.

        Raises:
            UserError: If the detector uses another box format, scale or class numbering than the contract's.
        """
        plan, ground_truths = self.suite.plan, self.ground_truths
        self._check_detector_conventions()
        image_scores = self.build_image_scores()
        record = Record(
            method=replace(
                self.method.info, class_map=self.class_map, preprocessor_size=self._find_preprocessor_size()
            ),
            suite=SuiteInfo.from_plan(plan),
            protocol=raise_matching_cap(protocol, ground_truths.values()),
            conditions={
                condition: image_scores[condition].summarize_into(unscored)
                for condition, unscored in build_unscored_conditions(plan).items()
            },
            partial=plan.partial,
            classes_left_out=self.label_map.substitute_classes,
            test_images_trained_on=count_leaked_images(self.suite, self.method.components),
            latency=latency,
            environment=self.environment,
        )
        return score_record(record, ground_truths, predictions)

    def _get_results(self, condition: str) -> list[SampleResult]:
        """Return the results in the order of the ground truth's frames, which can differ from the plan's."""
        return [self.results[condition, frame.id] for frame in self.ground_truths[condition].frames]

    def _build_condition_predictions(self, condition: str) -> Predictions:
        return Predictions.from_detections([result.detections for result in self._get_results(condition)])

    def _find_preprocessor_size(self) -> Size | None:
        """Return the most frequent `reduced_size`, if any. A tie selects the smallest."""
        counts = Counter(result.reduced_size for result in self.results.values() if result.reduced_size)
        return max(sorted(counts), key=counts.__getitem__, default=None)

    def _check_detector_conventions(self) -> None:
        """Check `clear` alone if the suite has it, since the evidence is strongest there."""
        if self.method.detector is None:
            return
        for condition in [CLEAR] if CLEAR in self.ground_truths else self.ground_truths:
            check_detection_conventions(
                self.ground_truths[condition],
                [result.raw_detections for result in self._get_results(condition)],
                self.class_indices,
                f"The detector {self.method.detector.info.name}",
            )
