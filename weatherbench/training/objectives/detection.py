"""The objective of a detector, and of a preprocessor that learns through one."""

from collections.abc import Sequence
from itertools import batched
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from weatherbench.evaluation.engine import InferenceEngine, PreparedSample
from weatherbench.methods.checkpoints import Checkpoint
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.detectors.trainable import TrainableDetector
from weatherbench.methods.method import Method, raise_detection_cap
from weatherbench.methods.preprocessors.canvas import apply_inside
from weatherbench.metrics.average_precision import average_over_classes, compute_per_class_ap
from weatherbench.metrics.limits import raise_matching_cap
from weatherbench.metrics.matcher import match_primary_variant
from weatherbench.metrics.predictions import Predictions
from weatherbench.metrics.protocols import find_protocol
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings, MethodInfo
from weatherbench.structures.samples import Frame, Sample
from weatherbench.training.config import TrainingConfig
from weatherbench.training.data.batches import (
    BatchFactory,
    TrainingBatch,
    build_detection_batches,
)
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.freezing import freeze_detector
from weatherbench.training.objectives.base import MAX_VAL_LOADER_THREADS, Objective, convert_images
from weatherbench.utils.executors import map_in_threads
from weatherbench.utils.progress import logger

VAL_CHUNK_SIZE = 32  # the frames that one thread loads, and that the inference engine groups into batches


class DetectionObjective(Objective):
    """The loss of `detector` on the output of the optional `preprocessor`.

    `eval_mode_layers` names the modules of the detector that stay in eval mode, as `freeze_detector` returns them.
    `pixel_loss_weight` weights the MSE between the preprocessor's output and each example's clear image, if any.
    """

    metric_name = "mAP50"
    higher_is_better = True
    is_restoration = False
    uses_detector = True

    def __init__(
        self,
        preprocessor: BatchPreprocessor | None,
        detector: TrainableDetector,
        eval_mode_layers: Sequence[str] = (),
        pixel_loss_weight: float | None = None,
    ) -> None:
        super().__init__()
        self.preprocessor, self.detector, self.eval_mode_layers = preprocessor, detector, eval_mode_layers
        self.pixel_loss_weight = pixel_loss_weight

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, config: TrainingConfig) -> Self:
        assert checkpoint.detector
        preprocessor = checkpoint.preprocessor.module if checkpoint.preprocessor else None
        eval_mode_layers = freeze_detector(checkpoint.detector, config)
        return cls(preprocessor, checkpoint.detector.module, eval_mode_layers, config.pixel_loss_weight)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.eval_mode_layers:  # by name, since synchronized batch norm replaces the modules
            self.detector.get_submodule(name).eval()
        return self

    def forward(self, batch: TrainingBatch) -> dict[str, Tensor]:
        assert batch.targets is not None and batch.image_regions is not None
        canvases = convert_images(batch.images)
        if self.preprocessor:
            canvases = apply_inside(self.preprocessor, canvases, batch.image_regions)
        losses = self.detector.compute_loss(canvases, batch.targets)
        if self.pixel_loss_weight and batch.clear_images is not None and batch.has_clear_image is not None:
            errors = functional.mse_loss(canvases.float(), convert_images(batch.clear_images), reduction="none")
            pixel_loss = (errors.mean((1, 2, 3)) * batch.has_clear_image).mean()
            return losses | {"pixels": self.pixel_loss_weight * pixel_loss}
        return losses

    def create_batch_factory(self, sampler: TrainingSampler) -> BatchFactory:
        assert self.detector.imgsz
        with_clear_images = bool(self.pixel_loss_weight) and sampler.has_image_pairs()
        if self.pixel_loss_weight and not with_clear_images:
            logger.info("`pixel_loss_weight` is not used: it needs synthetic weather.")
        return build_detection_batches(sampler, self.detector, self.detector.imgsz, with_clear_images)

    def validate(self, sampler: TrainingSampler) -> float:
        """Return the primary metric of the recipe's protocol, with the same inference steps as `eval`."""
        plan = sampler.suite.plan
        method = raise_detection_cap(self._build_method(), [sampler.val_frames])
        label_map, suite_class_by_name = plan.labelling.adapt_to_detector(self.detector.classes, {})
        ground_truth = GroundTruth.from_frames(sampler.val_frames, label_map)
        protocol = raise_matching_cap(find_protocol(plan.protocol), [ground_truth])
        indices_by_name = {name: ground_truth.classes.index(target) for name, target in suite_class_by_name.items()}
        class_indices = np.array([indices_by_name.get(name, -1) for name in self.detector.classes])
        engine = InferenceEngine(method, class_indices, quality_size=None, with_ssim=False, batch_size=None)

        def prepare_frames(frames: Sequence[Frame]) -> list[PreparedSample]:
            # Without a clear image, the engine measures no image quality.
            samples = (Sample(frame, "validation", sampler.load_val_sample(frame).image, None) for frame in frames)
            return [prepared for sample in samples for prepared in engine.prepare_samples([sample])]

        chunks = map_in_threads(prepare_frames, batched(ground_truth.frames, VAL_CHUNK_SIZE), MAX_VAL_LOADER_THREADS)
        frame_detections = []
        for chunk in chunks:
            # The engine reorders samples, and the ids of two sources can be equal: `condition` carries the index.
            results = engine.run_batches(sample._replace(condition=str(index)) for index, sample in enumerate(chunk))
            frame_detections += [result.detections for result in sorted(results, key=lambda item: int(item.condition))]
        matches = match_primary_variant(ground_truth, Predictions.from_detections(frame_detections), protocol)
        return float(average_over_classes(compute_per_class_ap(matches, protocol.recall_points)))

    def _build_method(self) -> Method:
        component_info = ComponentInfo(name="in training")
        inference = InferenceSettings(nms_iou=self.detector.default_nms_iou)
        method_info = MethodInfo(name=component_info.name, inference=inference)
        preprocessor = LoadedComponent(self.preprocessor, component_info) if self.preprocessor else None
        return Method(method_info, preprocessor, LoadedComponent(self.detector, component_info), self.device, {})
