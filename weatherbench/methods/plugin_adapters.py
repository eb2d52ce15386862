"""Adapts a plug-in or a Python object to the preprocessor or detector interface."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from weatherbench.errors import UserError
from weatherbench.methods.components import NO_WEIGHTS, LoadedComponent
from weatherbench.methods.contracts import BatchDetector, BatchPreprocessor, Detector
from weatherbench.methods.outputs import SIGNED_PIXEL_THRESHOLD, check_signed_fraction, convert_detections
from weatherbench.ops.resize import get_image_size
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings
from weatherbench.torch_utils.images import convert_batch_to_images
from weatherbench.torch_utils.weights import count_parameters, hash_weights
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.plugins import load_plugin, wrap_external_errors


class _ModulePreprocessor(BatchPreprocessor):
    """Runs an arbitrary `nn.Module` as a preprocessor."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        return self.module(images.contiguous())


class _SingleImageDetector(BatchDetector):
    """Calls a `Detector` on each image of a batch."""

    default_nms_iou = None

    def __init__(self, detector: Detector, name: str) -> None:
        super().__init__()
        self.classes, self.name = detector.classes, name
        self._detect_image = detector.__call__  # not a submodule, so that it selects its own device

    def detect(self, images: Tensor, inference: InferenceSettings) -> list[Detections]:
        return [
            self._validate_output(self._detect_image(image), get_image_size(image))
            for image in convert_batch_to_images(images)
        ]

    def _validate_output(self, output: object, size: Size) -> Detections:
        context = f"The detector {self.name}"
        detections = convert_detections(output, self.classes, context)
        top_left, bottom_right = detections.xyxy[:, :2], detections.xyxy[:, 2:]
        # Clipping one edge of a box that lies in the padding inverts it, which is no error of format.
        if ((bottom_right < top_left) & (bottom_right > 0) & (top_left < np.subtract(size, 1))).any():
            raise UserError(f"{context} returned a box of negative size. Boxes are left, top, right, bottom.")
        return detections


def load_plugin_preprocessor(spec: object) -> LoadedComponent:
    """Load `spec` as a preprocessor: `file.py:object`, `module:object`, or a callable or its class."""
    target, component = _load_target(spec)
    if isinstance(target, nn.Module):
        return (
            component
            if isinstance(target, BatchPreprocessor)
            else replace(component, model=_ModulePreprocessor(target), rejects_signed_output=True)
        )
    return replace(component, model=lambda sample: _copy_output(target(sample.image.copy())))


def load_plugin_detector(spec: object) -> LoadedComponent:
    """Load `spec` as a detector: `file.py:object`, `module:object`, or a callable or its class."""
    target, component = _load_target(spec)
    with wrap_external_errors(name := component.info.name):
        classes = getattr(target, "classes", None)
    if (
        not isinstance(classes, list | tuple)
        or not classes
        or not all(isinstance(class_name, str) for class_name in classes)
    ):
        raise UserError(f"The detector {name} needs an attribute `classes`, the list of its class names.")
    if isinstance(target, nn.Module):
        with wrap_external_errors(name):
            target.eval()
    if isinstance(target, BatchDetector):
        return component
    return replace(component, model=_SingleImageDetector(target, name), runs_on_host=True)


def _copy_output(image: Any) -> Any:
    """Copy `image`, since a plug-in may return a buffer that it overwrites in the next call."""
    if not isinstance(image, np.ndarray):
        return image
    if image.dtype != np.uint8 and image.size:
        check_signed_fraction(np.count_nonzero(image < SIGNED_PIXEL_THRESHOLD) / image.size)
    return image.copy()


def _load_target(spec: Any) -> tuple[Any, LoadedComponent]:
    """Return the callable of `spec` and its component. A class is instantiated."""
    if isinstance(spec, str):
        target, name, source_hash, directory, _ = load_plugin(spec)
    else:
        target, name, source_hash, directory = spec, _get_object_name(spec), None, None
    if isinstance(target, type):
        with wrap_external_errors(name):
            target = target()
    if not callable(target):
        raise UserError(f"{name} is a {type(target).__name__}, which cannot be called on an image.")
    with wrap_external_errors(name):  # a property may raise, and a module may lack its `super().__init__()`
        attribute_values = [target, *getattr(target, "__dict__", {}).values()]
        modules = nn.ModuleList(value for value in attribute_values if isinstance(value, torch.nn.Module))
        sha256 = hash_json(source_hash, hash_weights(modules)) if source_hash and modules else source_hash
        parameter_count = count_parameters(modules) if modules else None
        trained_on = _get_string_attribute(target, "trained_on")
        license_name = _get_string_attribute(target, "licence")
        is_thread_safe = getattr(target, "thread_safe", False) is True
    info = ComponentInfo(
        name=name,
        sha256=sha256,
        parameters=parameter_count,
        licence=license_name,
        trained_on=trained_on,
    )
    keys = frozenset[str]() if trained_on == NO_WEIGHTS else None
    return target, LoadedComponent(target, info, keys, thread_safe=is_thread_safe, plugin_directory=directory)


def _get_string_attribute(target: object, name: str) -> str | None:
    value = getattr(target, name, None)
    return value if isinstance(value, str) else None


def _get_object_name(target: object) -> str:
    return getattr(target, "__name__", type(target).__name__)
