"""The collation of examples into batches: image pairs for a restorer, and letterboxed images for a detector."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from weatherbench.methods.detectors.trainable import TrainableDetector
from weatherbench.ops.boxes import convert_xywh_to_xyxy
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import LabelMap
from weatherbench.structures.samples import Frame, Sample
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.data.transforms import CropWindow, sample_crop_window

# The ids of independent random streams. They enter the generators' seeds.
AUGMENTATION_STREAM, INPUT_SIZE_STREAM, OFFSET_STREAM = 1, 2, 3

MIN_TARGET_ROWS = 32
PADDING_TARGET = (-1, 0, 0, 0, 1, 1)  # of no image


class TrainingBatch(NamedTuple):
    """One process's input for one step."""

    images: Tensor  # B × H × W × 3 uint8
    clear_images: Tensor | None = None  # the same without weather, for a restoration loss
    targets: Tensor | None = None  # as for `TrainableDetector.compute_loss`
    image_regions: Tensor | None = None  # B × 4 int64: the xyxy of each image on its padded canvas
    has_clear_image: Tensor | None = None  # B bool, for letterboxed `clear_images`: False for real weather

    def pin_memory(self) -> Self:
        """Return a copy in page-locked memory, from which `to` does not block."""
        return self._map_tensors(Tensor.pin_memory)

    def to(self, device: torch.device) -> Self:
        """Return the batch on `device`."""
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self._replace(**{name: function(value) for name, value in self._asdict().items() if value is not None})


BatchFactory = Callable[[range, range], TrainingBatch]
"""Builds a batch from the example indices of a step, and the subset of them that belongs to this process."""


def collect_targets(
    frames: list[Frame], label_map: LabelMap, detector_classes: Sequence[str]
) -> dict[Frame, NDArray[np.float64]]:
    """Return N × (index into `detector_classes`, xyxy) for each of `frames`, with the classes of `label_map`.

    Difficult boxes, neighboring classes and ignore regions are excluded.
    """
    label_map, suite_class_by_name = label_map.adapt_to_detector(detector_classes, {})
    detector_indices: dict[str, int] = {}
    for index, name in enumerate(detector_classes):
        if name in suite_class_by_name:
            detector_indices.setdefault(suite_class_by_name[name], index)
    ground_truth = GroundTruth.from_frames(frames, label_map)
    labels = np.array([detector_indices.get(name, -1) for name in ground_truth.classes])[ground_truth.label]
    targets = np.column_stack([labels, convert_xywh_to_xyxy(ground_truth.xywh)])
    is_target = (ground_truth.kind == AnnotationKind.OBJECT) & (ground_truth.xywh[:, 2:] > 0).all(axis=1)
    frame_offsets = np.searchsorted(ground_truth.image[is_target], np.arange(1, len(ground_truth.frames)))
    return dict(zip(ground_truth.frames, np.split(targets[is_target], frame_offsets), strict=True))


def build_restoration_batches(
    sampler: TrainingSampler, get_input_size: Callable[[Size], Size], stride: int = 1
) -> BatchFactory:
    """Return a factory of batches of degraded and clear images from `sampler`.

    Each frame is resized to `get_input_size(frame.size)`, and cropped to the largest size that all frames of the step
    cover and that is a multiple of `stride`.
    """

    def build_batch(step_indices: range, process_indices: range) -> TrainingBatch:
        sizes = {index: get_input_size(sampler.get_frame(index).size) for index in step_indices}
        width, height = np.min(list(sizes.values()), axis=0) // stride * stride
        images, clear_images = np.empty((2, len(process_indices), height, width, 3), np.uint8)
        for batch_index, example_index in enumerate(process_indices):
            sample, window = _load_example(sampler, example_index)
            size = sizes[example_index]
            generator = np.random.default_rng([sampler.config.seed, OFFSET_STREAM, example_index])
            left, top = generator.integers(np.subtract(size, (width, height)), endpoint=True)
            region = np.s_[top : top + height, left : left + width]
            clear_image = sample.image if sample.clear is None else sample.clear
            images[batch_index] = window.transform_image(sample.image, size)[region]
            clear_images[batch_index] = window.transform_image(clear_image, size)[region]
        return TrainingBatch(torch.from_numpy(images), torch.from_numpy(clear_images))

    return build_batch


def build_detection_batches(
    sampler: TrainingSampler, detector: TrainableDetector, imgsz: int, with_clear_images: bool = False
) -> BatchFactory:
    """Return a factory of batches of images and targets from `sampler`, letterboxed for `detector`.

    The long edge is `imgsz` pixels, unless the config has `multiscale_sizes`. Examples of the target domain have no
    targets. With `with_clear_images`, the clear canvas of an example of real weather holds only padding.
    """
    targets_by_frame = collect_targets(sampler.frames, sampler.suite.plan.labelling, detector.classes)
    long_edges = sampler.config.multiscale_sizes or (imgsz,)

    def build_batch(step_indices: range, process_indices: range) -> TrainingBatch:
        generator = np.random.default_rng([sampler.config.seed, INPUT_SIZE_STREAM, step_indices.start])
        long_edge = long_edges[generator.integers(len(long_edges))]
        sizes = {index: sampler.get_frame(index).size.fit_within(Size(long_edge, long_edge)) for index in step_indices}
        max_size = Size(max(size.width for size in sizes.values()), max(size.height for size in sizes.values()))
        width, height = max_size.round_up_to_stride(detector.stride)
        canvases = np.full((len(process_indices), height, width, 3), detector.padding, np.uint8)
        clear_canvases = canvases.copy() if with_clear_images else None
        batch_targets, image_regions, has_clear_image = [], [], []
        for batch_index, example_index in enumerate(process_indices):
            sample, window = _load_example(sampler, example_index)
            size = sizes[example_index]
            left, top = (width - size.width) // 2, (height - size.height) // 2
            right, bottom = left + size.width, top + size.height
            canvases[batch_index, top:bottom, left:right] = window.transform_image(sample.image, size)
            has_clear_image.append(sample.clear is not None)
            if clear_canvases is not None and sample.clear is not None:
                clear_canvases[batch_index, top:bottom, left:right] = window.transform_image(sample.clear, size)
            if not sampler.is_in_target_domain(example_index):
                targets = window.transform_targets(targets_by_frame[sampler.get_frame(example_index)], size)
                targets[:, 1:] += (left, top, left, top)
                batch_targets.append(np.insert(targets, 0, batch_index, axis=1))
            image_regions.append((left, top, right, bottom))
        return TrainingBatch(
            torch.from_numpy(canvases),
            clear_images=None if clear_canvases is None else torch.from_numpy(clear_canvases),
            targets=_pad_targets(np.concatenate(batch_targets)),
            image_regions=torch.tensor(image_regions),
            has_clear_image=torch.tensor(has_clear_image) if with_clear_images else None,
        )

    return build_batch


def _pad_targets(targets: NDArray[np.float64]) -> Tensor:
    """Pad the rows of `targets` to a power of two, so that a run has few shapes. Each needs its own CUDA graph."""
    row_count = max(1 << (len(targets) - 1).bit_length(), MIN_TARGET_ROWS)
    padding = np.tile(PADDING_TARGET, (row_count - len(targets), 1))
    return torch.from_numpy(np.concatenate([targets, padding])).float()


def _load_example(sampler: TrainingSampler, example_index: int) -> tuple[Sample, CropWindow]:
    generator = np.random.default_rng([sampler.config.seed, AUGMENTATION_STREAM, example_index])
    sample = sampler.load_sample(example_index, generator)
    return sample, sample_crop_window(sample.frame.size, sampler.config, generator)
