"""Runs one method on samples, in batches of one shape, and returns their detections and image quality."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from weatherbench.evaluation.quality import (
    average_row_errors,
    compute_mse,
    compute_row_errors,
    compute_ssim,
    convert_for_quality,
    upload_reference,
)
from weatherbench.methods.detectors.adapter import CandidateDetector
from weatherbench.methods.detectors.postprocessing import clip_detections, map_detection_classes
from weatherbench.methods.method import (
    Method,
    check_preprocessor_statistics,
    finish_detector,
    launch_detector,
    launch_preprocessor,
)
from weatherbench.metrics.conventions import DETECTIONS_PER_IMAGE
from weatherbench.ops.resize import get_image_size
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Image, Size
from weatherbench.structures.samples import Frame, Sample
from weatherbench.torch_utils.devices import select_current_device
from weatherbench.torch_utils.images import resize_batch
from weatherbench.torch_utils.transfers import PendingDownload
from weatherbench.utils.out_of_memory import is_out_of_memory, report_out_of_memory
from weatherbench.utils.progress import logger

# Without --batch-size, a batch holds about this many pixels: what fits a CPU's cache, or fills a GPU.
BATCH_PIXELS = {"cpu": 500_000, "mps": 4_000_000, "cuda": 8_000_000}
OUT_OF_MEMORY_HINT = "Use a smaller --imgsz, fewer --workers or another --device."
NO_DETECTIONS = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, np.int64))

type SampleKey = tuple[str, str]  # the condition and the frame id


class ImageQuality(NamedTuple):
    """The quality of a preprocessed image against its clear image. A value that was not measured is None."""

    mse: float | None = None
    ssim: float | None = None


class SampleResult(NamedTuple):
    """The output of one method for one sample. Boxes are in the frame's pixels."""

    condition: str
    id: str
    detections: Detections  # clipped and rounded, with the suite's class indices
    raw_detections: Detections  # those with the highest scores, unclipped, with the detector's class indices
    quality: ImageQuality
    reduced_size: Size | None  # see `Method.find_reduced_size`
    preprocessed_image: np.ndarray | None = None  # with `keeps_images`: H × W × 3 of any size, uint8 or floats

    @property
    def key(self) -> SampleKey:
        """The condition and the frame id."""
        return self.condition, self.id


class PreparedSample(NamedTuple):
    """A sample after the steps that work on NumPy images."""

    condition: str
    frame: Frame
    input_image: np.ndarray  # resized for the first network
    quality: ImageQuality
    clear_image: Image | None  # set if quality is measured later, after a batch preprocessor
    preprocessed_size: Size  # the output size of a NumPy preprocessor
    preprocessed_image: np.ndarray | None = None  # its output, with `keeps_images`


class PendingBatch(NamedTuple):
    """A batch whose work the device has been given, and may not have finished."""

    samples: list[PreparedSample]
    network_sizes: list[Size]  # of the images before and after a batch preprocessor
    download: PendingDownload  # those of "statistics", "row_errors", "ssim", "images" and "candidates" that apply
    detections: list[Detections]  # replaced by those among the "candidates", if any


@dataclass
class InferenceEngine:
    """Runs `method`: `prepare_samples` on the host, `launch_batches` on the device, `finish_batches` on the host."""

    method: Method
    class_indices: NDArray[np.int64]  # the suite's index for each of the detector's classes, or −1
    quality_size: Size | None  # the size at which image quality is measured; None for the frame's size
    with_ssim: bool
    batch_size: int | None  # None derives it from `BATCH_PIXELS`
    keeps_images: bool = False  # whether results hold the preprocessor's output

    @property
    def is_preparation_thread_safe(self) -> bool:
        """Whether worker threads may call `prepare_samples`."""
        method = self.method
        return method.preprocessor is None or method.batch_preprocessor is not None or method.preprocessor.thread_safe

    @property
    def is_thread_safe(self) -> bool:
        """Whether any thread may call any step."""
        return all(component.thread_safe for component in self.method.components)

    @property
    def runs_in_threads(self) -> bool:
        """Whether worker threads also call `run_batches`.

        On a CPU, parallel pipelines are faster than one pipeline in which every layer waits for its slowest thread.
        """
        method = self.method
        if not self.is_thread_safe or method.replica_devices:
            return False
        if method.device.type == "mps":  # its backend is not thread-safe, and every detector's input passes through it
            return not method.batch_preprocessor and not method.detector
        uses_device = method.batch_preprocessor or (method.detector and not method.detector.runs_on_host)
        return method.device.type == "cpu" or not uses_device

    @report_out_of_memory("one image", OUT_OF_MEMORY_HINT)
    def prepare_samples(self, samples: Iterable[Sample]) -> list[PreparedSample]:
        """Apply a NumPy preprocessor to `samples`, which must be of one frame, and resize them for the network."""
        prepared_samples, reference = [], None
        keeps_images = self.keeps_images and self.method.preprocessor and not self.method.batch_preprocessor
        for sample in samples:
            image = self.method.apply_sample_preprocessor(sample)
            quality = ImageQuality()
            if sample.clear is not None and not self.method.batch_preprocessor:
                quality_size = self.quality_size or sample.frame.size
                if reference is None:
                    reference = convert_for_quality(sample.clear, quality_size)
                quality = self._measure_quality(
                    reference if image is sample.clear else convert_for_quality(image, quality_size), reference
                )
            prepared_samples.append(
                PreparedSample(
                    condition=sample.condition,
                    frame=sample.frame,
                    input_image=self.method.resize_input(image, sample.frame.size),
                    quality=quality,
                    clear_image=sample.clear if self.method.batch_preprocessor else None,
                    preprocessed_size=get_image_size(image),
                    preprocessed_image=image.copy() if keeps_images else None,  # a plug-in may reuse its buffer
                )
            )
        return prepared_samples

    def run_batches(self, samples: Iterable[PreparedSample]) -> list[SampleResult]:
        """Return the results of the networks for `samples`, grouped by frame size."""
        return self.finish_batches(self.launch_batches(samples))

    @report_out_of_memory("one image", OUT_OF_MEMORY_HINT)
    def launch_batches(self, samples: Iterable[PreparedSample]) -> list[PendingBatch]:
        """Start the networks on `samples`, and halve the batch size whenever an allocation fails.

        Only frames of one size share a batch, so that padding never depends on the other images. With a
        `CandidateDetector` or none, it does not wait for the device.
        """
        queues = defaultdict(list)
        for sample in samples:
            queues[sample.frame.size, sample.input_image.dtype, sample.clear_image is None].append(sample)
        pending_batches = []
        references: dict[int, Tensor] = {}
        for queue in queues.values():
            while queue:
                default_batch_size = max(BATCH_PIXELS[self.method.device.type] * 3 // queue[0].input_image.size, 1)
                batch = queue[: self.batch_size or default_batch_size]
                try:
                    pending_batches.append(self._launch_batch(batch, references))
                    del queue[: len(batch)]
                except Exception as error:
                    if len(batch) == 1 or not is_out_of_memory(error):
                        raise
                    self.batch_size = len(batch) // 2
                    logger.warning("Out of memory; continuing with a batch size of %d.", self.batch_size)
        return pending_batches

    @report_out_of_memory("one image", OUT_OF_MEMORY_HINT)
    def finish_batches(self, batches: Iterable[PendingBatch]) -> list[SampleResult]:
        """Wait once for each of `batches`, from `launch_batches`, and return the results of their samples."""
        return [result for batch in batches for result in self._finish_batch(batch)]

    def _launch_batch(self, samples: list[PreparedSample], references: dict[int, Tensor]) -> PendingBatch:
        method, frame_size = self.method, samples[0].frame.size
        detections = [NO_DETECTIONS] * len(samples)
        if not method.batch_preprocessor and not method.batch_detector:
            return PendingBatch(samples, [], PendingDownload({}), detections)
        outputs = {}
        with select_current_device(method.device):
            images = method.upload_batch([sample.input_image for sample in samples])
            if method.batch_preprocessor:
                images, outputs["statistics"] = launch_preprocessor(method, images)
                if self.keeps_images:
                    outputs["images"] = images.permute(0, 2, 3, 1)
            network_sizes = [get_image_size(samples[0].input_image), Size(images.shape[3], images.shape[2])]
            if clear_images := [sample.clear_image for sample in samples if sample.clear_image is not None]:
                outputs |= self._launch_quality(images, clear_images, self.quality_size or frame_size, references)
            if isinstance(method.batch_detector, CandidateDetector):
                outputs["candidates"] = launch_detector(method, images, frame_size)
            download = PendingDownload(outputs)
        # Outside that context, so that a plug-in's bare `cuda` is the GPU that it loaded its model on.
        if method.batch_detector and "candidates" not in outputs:
            self._wait_for_outputs(download)  # reports a preprocessor's NaN before external code receives it
            detections = method.detect_unclipped(images, frame_size)
        return PendingBatch(samples, network_sizes, download, detections)

    def _launch_quality(
        self, images: Tensor, clear_images: list[Image], size: Size, references: dict[int, Tensor]
    ) -> dict[str, Tensor]:
        """Start to measure `images` against `clear_images` at `size`.

        `references` holds the previous batch's clear images on the device by `id`, and is updated. The conditions of a
        frame are adjacent, so each frame is uploaded once.
        """
        for key in references.keys() - set(map(id, clear_images)):
            del references[key]
        for clear_image in clear_images:
            if id(clear_image) not in references:
                references[id(clear_image)] = upload_reference(clear_image, size, images)
        reference_batch = torch.cat([references[id(clear_image)] for clear_image in clear_images])
        resized_images = resize_batch(images.clamp(0, 1), size)
        outputs = {"row_errors": compute_row_errors(resized_images, reference_batch)}
        if self.with_ssim:
            outputs["ssim"] = compute_ssim(resized_images, reference_batch)
        return outputs

    def _wait_for_outputs(self, download: PendingDownload) -> dict[str, Tensor]:
        outputs = download.wait_for_tensors()
        if "statistics" in outputs:
            check_preprocessor_statistics(self.method, outputs["statistics"].tolist())
        return outputs

    def _finish_batch(self, batch: PendingBatch) -> list[SampleResult]:
        method, frame_size = self.method, batch.samples[0].frame.size
        outputs = self._wait_for_outputs(batch.download)
        qualities = [sample.quality for sample in batch.samples]
        if "row_errors" in outputs:
            mse_values = average_row_errors(outputs["row_errors"], (self.quality_size or frame_size).width).tolist()
            ssim_values = outputs["ssim"].tolist() if self.with_ssim else [None] * len(mse_values)
            qualities = list(map(ImageQuality, mse_values, ssim_values))
        batch_detections = batch.detections
        if "candidates" in outputs:
            batch_detections = finish_detector(method, outputs["candidates"], frame_size)
        images = [sample.preprocessed_image for sample in batch.samples]
        if "images" in outputs:
            images = list(outputs["images"].numpy())
        return [
            SampleResult(
                condition=sample.condition,
                id=sample.frame.id,
                detections=map_detection_classes(
                    clip_detections(detections, frame_size), self.class_indices, method.inference.nms_iou
                ),
                # An index array copies the rows. A slice would keep all detections in memory.
                raw_detections=detections.select(np.arange(min(len(detections.scores), DETECTIONS_PER_IMAGE))),
                quality=quality,
                reduced_size=method.find_reduced_size([sample.preprocessed_size, *batch.network_sizes], frame_size),
                preprocessed_image=image,
            )
            for sample, detections, quality, image in zip(
                batch.samples, batch_detections, qualities, images, strict=True
            )
        ]

    def _measure_quality(self, image: Tensor, reference: Tensor) -> ImageQuality:
        ssim = compute_ssim(image, reference).item() if self.with_ssim else None
        return ImageQuality(compute_mse(image, reference).item(), ssim)
