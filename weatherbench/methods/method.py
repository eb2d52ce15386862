"""A preprocessor and a detector, ready to run."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from msgspec import structs
from numpy.typing import NDArray
from torch import Tensor

from weatherbench.datasets.image_inputs import INPUT_CONDITION, ImageInput, build_unlabeled_frame, load_image
from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.contracts import BatchDetector, BatchPreprocessor
from weatherbench.methods.detectors.adapter import CandidateDetector
from weatherbench.methods.detectors.postprocessing import clip_detections, map_detection_classes
from weatherbench.methods.outputs import (
    MAX_FLOAT_MEAN,
    SIGNED_PIXEL_THRESHOLD,
    check_pixel_mean,
    check_signed_fraction,
    convert_detections,
)
from weatherbench.methods.preprocessors.networks import is_builtin_network
from weatherbench.metrics.limits import compute_detection_cap
from weatherbench.ops.boxes import scale_boxes
from weatherbench.ops.resize import get_image_size, resize_image
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Image, Size
from weatherbench.structures.method_info import InferenceSettings, MethodInfo
from weatherbench.structures.samples import Frame, Sample
from weatherbench.torch_utils.images import convert_batch_to_images, resize_batch
from weatherbench.torch_utils.transfers import upload_images
from weatherbench.utils.formatting import describe_value
from weatherbench.utils.plugins import plugin_modules, wrap_external_errors


@dataclass(frozen=True)
class Method:
    """An optional preprocessor and an optional detector on one device.

    An image passes `apply_sample_preprocessor`, `resize_input`, `upload_batch`, `apply_batch_preprocessor` and
    `detect`, in that order. A step without a component returns its input.
    """

    info: MethodInfo
    preprocessor: LoadedComponent | None
    detector: LoadedComponent | None
    device: torch.device
    arguments: dict[str, Any]  # with which `load_method` builds it again in another process
    replica_devices: tuple[torch.device, ...] = ()  # further devices, to which an evaluation copies the networks

    @property
    def batch_preprocessor(self) -> BatchPreprocessor | None:
        """The preprocessor, if it is a torch module."""
        model = self.preprocessor.model if self.preprocessor else None
        return model if isinstance(model, BatchPreprocessor) else None

    @property
    def batch_detector(self) -> BatchDetector | None:
        """The detector's module, if any."""
        model = self.detector.model if self.detector else None
        return model if isinstance(model, BatchDetector) else None

    @property
    def components(self) -> list[LoadedComponent]:
        """The components that are present, in the order in which they run."""
        return [component for component in (self.preprocessor, self.detector) if component]

    @property
    def inference(self) -> InferenceSettings:
        """The detector's thresholds, input size and precision."""
        return self.info.inference or InferenceSettings()

    @property
    def classes(self) -> list[str]:
        """The class names that the labels of `method(image)` index: the detector's, renamed by `class_map`."""
        return list(dict.fromkeys(_rename_classes(self)))

    def __call__(self, image: ImageInput) -> Detections:
        """Return the detections in `image`, in its pixels and in descending order of score.

        Labels index `classes`. Scores go down to the `conf` of `load_method`, which by default is very low.

        Args:
            image: The path of an image file, a PIL image, or an RGB uint8 array of shape (height, width, 3). An EXIF
                orientation is applied first.
        """
        if self.batch_detector is None:
            raise UserError(f"The method {self.info.name} has no detector. `predict` writes its preprocessed images.")
        pixels = load_image(image)
        size = get_image_size(pixels)
        sample = Sample(build_unlabeled_frame("image", size), INPUT_CONDITION, pixels, None)
        batch = self.upload_batch([self.resize_input(self.apply_sample_preprocessor(sample), size)])
        (detections,) = self.detect(self.apply_batch_preprocessor(batch), size)
        return map_detection_classes(detections, build_class_indices(self), self.inference.nms_iou)

    def apply_sample_preprocessor(self, sample: Sample) -> np.ndarray:
        """Return the image of `sample` after a NumPy preprocessor: H × W × 3, uint8 or float32 from 0 to 1."""
        if self.preprocessor is None or self.batch_preprocessor:
            return sample.image
        context = f"The preprocessor {self.preprocessor.info.name}, on {sample.condition}/{sample.frame.id},"
        plugin_modules.activate_directory(self.preprocessor.plugin_directory)
        with wrap_external_errors(context):
            image = self.preprocessor.model(sample)
        has_valid_shape = isinstance(image, np.ndarray) and image.shape[2:] == (3,) and image.size
        if not has_valid_shape or not (image.dtype == np.uint8 or image.dtype.kind == "f"):
            raise UserError(f"{context} must return H × W × 3 of uint8 or floats, not {describe_value(image)}.")
        if image.dtype != np.uint8:
            check_pixel_mean(float(image.mean(dtype=np.float64)), context)
        return np.ascontiguousarray(image, np.uint8 if image.dtype == np.uint8 else np.float32)

    def resize_input(self, image: np.ndarray, size: Size) -> np.ndarray:
        """Resize `image`, from a frame of `size`, to the input size of the first network."""
        input_size = self.preprocessor.input_size if self.preprocessor else None
        if input_size == "source":
            return image
        model = self.batch_preprocessor or self.batch_detector
        if self.batch_preprocessor and (input_size == "detector" or self.batch_preprocessor.follows_detector_size):
            model = self.batch_detector or model
        return resize_image(image, _get_working_size(model, size)) if model else image

    def find_reduced_size(self, sizes: Iterable[Size], frame_size: Size) -> Size | None:
        """Return the smallest of `sizes` that drops detail which the detector would see in a frame of `frame_size`.

        `sizes` are those of one image on its way through the preprocessor. The result is None if none drops detail.
        """
        if self.preprocessor is None or self.batch_detector is None:
            return None
        # One pixel allows for rounding.
        min_width, min_height = np.minimum(frame_size, _get_working_size(self.batch_detector, frame_size)) - 1
        return min((size for size in sizes if size.width < min_width or size.height < min_height), default=None)

    def upload_batch(self, images: list[np.ndarray]) -> Tensor:
        """Return `images`, H × W × 3 of one shape and dtype, as B × 3 × H × W floats on the device, channels last."""
        batch = upload_images(images, self.device).permute(0, 3, 1, 2)
        return batch if batch.is_floating_point() else batch.float().div_(255)

    def apply_batch_preprocessor(self, batch: Tensor) -> Tensor:
        """Return `batch`, B × 3 × H × W floats, after a torch preprocessor."""
        if self.batch_preprocessor is None:
            return batch
        images, statistics = launch_preprocessor(self, batch)
        check_preprocessor_statistics(self, statistics.tolist())
        return images

    def detect(self, batch: Tensor, size: Size) -> list[Detections]:
        """Return the result of `detect_unclipped` for `batch`, with each box clipped to a frame of `size`."""
        return [clip_detections(detections, size) for detections in self.detect_unclipped(batch, size)]

    @torch.inference_mode()
    def detect_unclipped(self, batch: Tensor, size: Size) -> list[Detections]:
        """Return the detections of each image in `batch`, scaled to a frame of `size`, in descending order of score."""
        if self.detector is None or self.batch_detector is None:
            return []
        context = f"The detector {self.detector.info.name}"
        plugin_modules.activate_directory(self.detector.plugin_directory)
        input_size = _get_working_size(self.batch_detector, size)
        with _enter_component(self, context):
            outputs = self.batch_detector.detect(resize_batch(batch, input_size), self.inference)
        if not isinstance(outputs, list | tuple) or len(outputs) != len(batch):
            actual = f"{len(outputs)} items" if isinstance(outputs, list | tuple) else type(outputs).__name__
            raise UserError(
                f"{context} must return a list with one item for each of {len(batch)} images, not {actual}."
            )
        return _convert_outputs(self, outputs, input_size, size)

    def preprocess(self, sample: Sample) -> Image:
        """Return the preprocessor's output for `sample` as a uint8 image of the frame's size, for display."""
        image = self.apply_sample_preprocessor(sample)
        if self.batch_preprocessor:
            image = self.resize_input(image, sample.frame.size)
        batch = self.apply_batch_preprocessor(self.upload_batch([image]))
        return convert_batch_to_images(resize_batch(batch, sample.frame.size))[0]


def build_class_indices(method: Method) -> NDArray[np.int64]:
    """Return the index into `method.classes` of each of the detector's classes."""
    indices = {name: index for index, name in enumerate(method.classes)}
    return np.array([indices[name] for name in _rename_classes(method)], np.int64)


def _rename_classes(method: Method) -> list[str]:
    names, class_map = method.batch_detector.classes if method.batch_detector else [], method.info.class_map
    if names and (unknown_names := class_map.keys() - set(names)):
        raise build_unknown_name_error("detector class in --class-map:", min(unknown_names), names)
    return [class_map.get(name, name) for name in names]


@torch.inference_mode()
def launch_preprocessor(method: Method, batch: Tensor) -> tuple[Tensor, Tensor]:
    """Run the torch preprocessor of `method` on `batch`, B × 3 × H × W floats, without waiting for the device.

    Returns:
        The float32 images, and their statistics, which the caller must pass to `check_preprocessor_statistics`.
    """
    assert method.preprocessor
    assert method.batch_preprocessor
    context = f"The preprocessor {method.preprocessor.info.name}"
    plugin_modules.activate_directory(method.preprocessor.plugin_directory)
    with _enter_component(method, context):
        output = method.batch_preprocessor(batch)
    if not isinstance(output, Tensor) or output.ndim != 4 or output.shape[:2] != batch.shape[:2]:
        actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise UserError(f"{context} must return a tensor of shape ({len(batch)}, 3, H, W), not {actual}.")
    if not output.numel() or output.is_complex() or output.is_meta or output.layout != torch.strided:
        actual = f"{output.dtype} of shape {tuple(output.shape)}, {output.layout}, on {output.device}"
        raise UserError(f"{context} must return a dense, non-empty tensor of floats, not {actual}.")
    images = output.float()
    signed_fraction = images.new_zeros(())
    if method.preprocessor.rejects_signed_output:
        signed_fraction = torch.count_nonzero(images < SIGNED_PIXEL_THRESHOLD).float() / images.numel()
    return images, torch.stack([images.mean(), signed_fraction])


def check_preprocessor_statistics(method: Method, statistics: Sequence[float]) -> None:
    """Raise a `UserError` if `statistics`, from `launch_preprocessor` for `method`, show NaN or a wrong scale."""
    assert method.preprocessor
    assert method.batch_preprocessor
    mean, signed_fraction = statistics
    check_signed_fraction(signed_fraction)
    # The built-in filters do not clamp, so their output can exceed 1 by any amount.
    max_mean = np.inf if is_builtin_network(method.batch_preprocessor) else MAX_FLOAT_MEAN
    check_pixel_mean(mean, f"The preprocessor {method.preprocessor.info.name}", max_mean)


@torch.inference_mode()
def launch_detector(method: Method, batch: Tensor, frame_size: Size) -> Tensor:
    """Return the candidates of the `CandidateDetector` of `method` for `batch`, without waiting for the device.

    `batch` is B × 3 × H × W floats, from frames of `frame_size`. With `finish_detector`, it equals `detect_unclipped`.
    """
    detector = method.batch_detector
    assert method.detector
    assert isinstance(detector, CandidateDetector)
    input_size = _get_working_size(detector, frame_size)
    with _enter_component(method, f"The detector {method.detector.info.name}"):
        return detector.compute_candidates(resize_batch(batch, input_size), method.inference)


def finish_detector(method: Method, candidates: Tensor, frame_size: Size) -> list[Detections]:
    """Return each image's detections among `candidates`, a host copy of the result of `launch_detector`."""
    detector = method.batch_detector
    assert isinstance(detector, CandidateDetector)
    outputs = detector.convert_candidates(candidates, method.inference)
    return _convert_outputs(method, outputs, _get_working_size(detector, frame_size), frame_size)


def _convert_outputs(method: Method, outputs: Sequence[object], input_size: Size, frame_size: Size) -> list[Detections]:
    """Validate, sort and threshold the detector's `outputs`, and scale them from `input_size` to `frame_size`."""
    assert method.detector
    assert method.batch_detector
    context = f"The detector {method.detector.info.name}"
    with wrap_external_errors(context):  # converting an object of the plug-in's runs its code
        converted = [convert_detections(output, method.batch_detector.classes, context) for output in outputs]
    results = []
    for detections in converted:
        order = np.argsort(-detections.scores, kind="stable")[: method.inference.max_detections]
        selected = detections.select(order[detections.scores[order] > method.inference.conf])
        results.append(selected._replace(xyxy=scale_boxes(selected.xyxy, input_size, frame_size)))
    return results


@contextmanager
def _enter_component(method: Method, context: str) -> Iterator[None]:
    """Set the precision of `method` in the calling thread, and attribute errors to the component `context`."""
    precision = method.inference.precision
    dtype = None if precision == "float32" else getattr(torch, precision)
    with wrap_external_errors(context), torch.autocast(method.device.type, dtype, enabled=dtype is not None):
        yield


def raise_detection_cap(method: Method, frame_lists: Iterable[Iterable[Frame]]) -> Method:
    """Return `method` with a `max_detections` that allows for every labeled box of the densest frame.

    Args:
        method: It is returned as it is if its cap suffices.
        frame_lists: The frames that it will run on, such as `plan.frames.values()`.
    """
    box_count = max((len(frame.boxes) for frames in frame_lists for frame in frames), default=0)
    cap = compute_detection_cap(method.inference.max_detections, box_count)
    if method.batch_detector is None or cap == method.inference.max_detections:
        return method
    inference = structs.replace(method.inference, max_detections=cap)
    return replace(method, info=structs.replace(method.info, inference=inference))


def _get_working_size(model: BatchPreprocessor | BatchDetector, frame_size: Size) -> Size:
    context = f"{type(model).__name__}.working_size"
    with wrap_external_errors(context):
        size = model.working_size(frame_size)
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not is_pair or not all(isinstance(length, int | np.integer) and length > 0 for length in size):
        raise UserError(f"{context} must return (width, height) as positive integers, got {size!r}.")
    return Size(*map(int, size))
