"""Ultralytics' YOLO and RT-DETR detectors."""

import copy
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import cv2
import torch
from torch import Tensor

from weatherbench.errors import UserError, import_extra
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.detectors.adapter import CandidateDetector
from weatherbench.methods.detectors.fusion import fuse_layers
from weatherbench.methods.detectors.postprocessing import (
    build_xyxy_vector,
    get_padded_size,
    pad_to_canvas,
    select_candidates,
)
from weatherbench.ops.boxes import convert_cxcywh_to_xyxy
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings
from weatherbench.torch_utils.weights import count_parameters, hash_weights
from weatherbench.utils.hashing import hash_bytes
from weatherbench.utils.paths import get_home_directory, require_file
from weatherbench.utils.plugins import wrap_external_errors
from weatherbench.utils.serialization import read_bytes

ULTRALYTICS_PAD_VALUE = 114 / 255
ULTRALYTICS_LICENSE = "AGPL-3.0 (Ultralytics)"
RTDETR_HEAD = "RTDETRDecoder"


def import_ultralytics() -> ModuleType:
    """Import `ultralytics.nn.tasks` with safe loading, and without telemetry, installs or changed thread counts."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", ULTRALYTICS_SAFE_LOAD="1")
    os.environ.setdefault("YOLO_VERBOSE", "false")
    with suppress(OSError):  # it writes a settings file when imported
        (directory := get_home_directory() / "ultralytics").mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("YOLO_CONFIG_DIR", str(directory))
    opencv_thread_count = cv2.getNumThreads()
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    with redirect_stdout(sys.stderr):
        tasks = import_extra("ultralytics.nn.tasks", "ultralytics")
    cv2.setNumThreads(opencv_thread_count)
    return tasks


class UltralyticsDetector(CandidateDetector):
    """Ultralytics' YOLO. It letterboxes like `yolo predict`, and allows several classes per box like `yolo val`."""

    def __init__(self, model: Any, classes: list[str], imgsz: int) -> None:
        super().__init__()
        self.model, self.classes, self.imgsz = model, classes, imgsz
        self.level_strides: list[float] = model.model[-1].stride.tolist()
        self.stride = int(model.stride.max())
        self.default_nms_iou = None if model.model[-1].end2end else 0.7

    def compute_candidates(self, images: Tensor, inference: InferenceSettings) -> Tensor:
        padded_images, box_offset = pad_to_canvas(images, get_padded_size(images, self.stride), ULTRALYTICS_PAD_VALUE)
        head = copy.copy(self.model.model[-1])  # it caches anchors for the last shape, which threads must not share
        head.max_det = inference.max_detections
        decode = head._inference

        def decode_in_float32(head_outputs: dict[str, Any]) -> Tensor:
            """Half precision is too coarse for pixel coordinates."""
            float_outputs = {"boxes": head_outputs["boxes"].float(), "scores": head_outputs["scores"].float()}
            with torch.autocast(images.device.type, enabled=False):
                return decode(float_outputs | {"feats": [level[:, :1].float() for level in head_outputs["feats"]]})

        head._inference = decode_in_float32
        features = compute_head_inputs(self.model, padded_images)
        head.anchors, head.strides = build_anchors(features, self.level_strides)
        head.shape, head.dynamic = features[0].narrow(1, 0, 1).shape, False  # marks the anchor cache as current
        tables, _ = head(features)
        del head._inference  # a cycle, which would keep its tensors until the next garbage collection
        return decode_output(tables, head.end2end, box_offset, inference)


class RtDetrDetector(CandidateDetector):
    """Ultralytics' RT-DETR. As in `yolo predict`, the image is stretched to a square and no NMS is applied."""

    default_nms_iou = None
    stride = 32
    imgsz: int

    def __init__(self, model: Any, classes: list[str], imgsz: int) -> None:
        super().__init__()
        self.model, self.classes, self.imgsz = model, classes, imgsz

    def working_size(self, size: Size) -> Size:
        return Size(self.imgsz, self.imgsz)

    def compute_candidates(self, images: Tensor, inference: InferenceSettings) -> Tensor:
        head = copy.copy(self.model.model[-1])  # threads must not share its anchor cache
        with images.device:  # the model otherwise creates its grids on the host, and waits to upload each
            features = compute_head_inputs(self.model, images)
            with torch.autocast(images.device.type, enabled=False):  # half precision is too coarse for coordinates
                tables, _ = head([level.float() for level in features])
        input_size = Size(images.shape[3], images.shape[2])
        return decode_rtdetr_output(tables, input_size)


def compute_head_inputs(model: Any, images: Tensor) -> list[Tensor]:
    """Run every layer of `model` except the last on `images`, and return the feature maps that the last one takes."""
    outputs: list[Any] = [images.contiguous(memory_format=torch.channels_last)]
    for layer in model.model[:-1]:
        inputs = _select_layer_inputs(layer, outputs)
        outputs.append(layer(inputs[0] if isinstance(layer.f, int) else inputs))
    return _select_layer_inputs(model.model[-1], outputs)


def _select_layer_inputs(layer: Any, outputs: list[Any]) -> list[Any]:
    source_indices = [layer.f] if isinstance(layer.f, int) else layer.f
    return [outputs[index if index < 0 else index + 1] for index in source_indices]


def build_anchors(features: list[Tensor], strides: list[float]) -> tuple[Tensor, Tensor]:
    """Return the cell centers (2 × N) and strides (1 × N) of the levels in `features`.

    Ultralytics' `make_anchors` gives the same values, but waits for the device three times for each level.
    """
    centers, cell_strides = [], []
    for level, stride in zip(features, strides, strict=True):
        y, x = (torch.arange(length, dtype=torch.float32, device=level.device) + 0.5 for length in level.shape[2:])
        centers.append(torch.stack(torch.meshgrid(x, y, indexing="xy")).flatten(1))
        cell_strides.append(x.new_full((1, len(x) * len(y)), stride))
    return torch.cat(centers, 1), torch.cat(cell_strides, 1)


def decode_rtdetr_output(tables: Tensor, input_size: Size) -> Tensor:
    """Convert `tables`, B × N × (normalized cxcywh, score, class), to candidates in the pixels of `input_size`."""
    xyxy = convert_cxcywh_to_xyxy(tables[..., :4]) * build_xyxy_vector(*input_size, tables.device)
    return torch.cat([xyxy, tables[..., 4:]], 2)


def decode_output(tables: Tensor, is_postprocessed: bool, box_offset: Tensor, inference: InferenceSettings) -> Tensor:
    """Convert the output of a YOLO head to candidates, B × K × (xyxy, score, class).

    Args:
        tables: B × N × (xyxy, score, class) if `is_postprocessed`, else B × (cxcywh and a score for each class) × N.
        is_postprocessed: Whether the model has selected its detections, by NMS or an end-to-end head.
        box_offset: The xyxy offset of the padding in pixels, which is subtracted.
        inference: The score threshold and the maximum detection count.
    """
    if is_postprocessed:
        return torch.cat([tables[..., :4] - box_offset, tables[..., 4:]], 2)
    rows = tables.transpose(1, 2)
    return select_candidates(convert_cxcywh_to_xyxy(rows[..., :4]) - box_offset, rows[..., 4:], inference)


def read_ultralytics_model(file: str) -> tuple[Any, int]:
    """Return the unfused float32 model in the .pt `file`, and its training imgsz. No code in the file is run."""
    path = require_file(file, "Ultralytics checkpoint")  # Ultralytics would try to download it
    tasks = import_ultralytics()
    # Ultralytics' path resolver deletes apostrophes, renames YOLOv5 files, and queries GitHub if the result is missing.
    with (
        wrap_external_errors(f"Loading {file}"),
        patch("ultralytics.utils.downloads.attempt_download_asset", os.fspath),
    ):
        checkpoint, _ = tasks.torch_safe_load(str(path.absolute()), safe_only=True)
        model = (checkpoint.get("ema") or checkpoint["model"]).float().eval()
    if (head_type := _get_head_type(model)) not in ("Detect", "v10Detect", RTDETR_HEAD):
        raise UserError(f"{file} is not a YOLO or RT-DETR detector: its head is a {head_type}.")
    if head_type != RTDETR_HEAD:
        model.end2end = False  # as `yolo predict` does: use the one-to-many head, unless fusion removed it
    imgsz = (checkpoint.get("train_args") or {}).get("imgsz", 640)
    return model, imgsz if isinstance(imgsz, int) else max(imgsz)


def _get_head_type(model: Any) -> str:
    return type(model.model[-1]).__name__


def _derive_detector_name(path: Path) -> str:
    """Ultralytics saves every run as RUN/weights/best.pt."""
    directory = path.resolve().parent
    is_in_run_directory = directory.name == "weights" and path.stem in ("best", "last")
    return f"{directory.parent.name}-{path.stem}" if is_in_run_directory else path.stem


def load_ultralytics_detector(argument: str) -> LoadedComponent:
    """Load the Ultralytics .pt file at `argument`, with its layers fused."""
    model, imgsz = read_ultralytics_model(argument)
    path = require_file(argument, "Ultralytics checkpoint")
    class_names = [str(model.names[index]) for index in range(len(model.names))]
    detector_class = RtDetrDetector if _get_head_type(model) == RTDETR_HEAD else UltralyticsDetector
    detector = detector_class(model, class_names, imgsz)
    info = ComponentInfo(
        name=_derive_detector_name(path),
        sha256=hash_weights(detector),  # before fusion, so that it equals the hash in checkpoints trained with it
        parameters=count_parameters(model),
        licence=ULTRALYTICS_LICENSE,
        config={"file_sha256": hash_bytes(read_bytes(path))},
    )
    fuse_layers(model)
    return LoadedComponent(detector, info)
