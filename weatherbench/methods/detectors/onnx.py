"""An ONNX detector, with the output of Ultralytics, YOLOv5 or YOLOX, or with outputs named boxes, scores and labels."""

from collections.abc import Sequence

import numpy as np
import torch
from msgspec import json, structs
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.detectors.adapter import BuiltInDetector
from weatherbench.methods.detectors.onnx_classes import parse_metadata, read_class_names
from weatherbench.methods.detectors.onnx_config import (
    Layout,
    OnnxConfig,
    build_default_config,
    build_model_input,
    describe_config_file,
    get_config_path,
    read_onnx_config,
)
from weatherbench.methods.detectors.onnx_nms import IOU_INPUT, SCORE_INPUT, parameterize_nms
from weatherbench.methods.detectors.onnx_objectness import OBJECTNESS_LAYOUTS, convert_objectness_rows
from weatherbench.methods.detectors.postprocessing import get_padded_size, select_detections
from weatherbench.methods.detectors.ultralytics import RTDETR_HEAD, decode_output, decode_rtdetr_output
from weatherbench.methods.onnx_model import OnnxModel
from weatherbench.metrics.conventions import check_value_ranges
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.plugins import wrap_external_errors

NAMED_OUTPUTS = ("boxes", "scores", "labels")
RTDETR_QUERY_COUNT = 300


class OnnxDetector(BuiltInDetector):
    """Runs `model`, and decodes its output according to `config` and the model's metadata."""

    def __init__(self, model: OnnxModel, config: OnnxConfig) -> None:
        super().__init__()
        self.model, self.config, self.classes = model, config, read_class_names(model, config)
        self.has_named_outputs = config.layout == "boxes-scores-labels"
        self.has_objectness = config.layout in OBJECTNESS_LAYOUTS
        self._check_output_names()
        is_ultralytics = config.layout == "ultralytics"
        self.is_rtdetr = is_ultralytics and _is_rtdetr(model)
        self.has_embedded_nms = is_ultralytics and bool((parse_metadata(model, "args") or {}).get("nms"))
        is_end_to_end = self.is_rtdetr or (is_ultralytics and model.metadata.get("end2end") == "True")
        self.is_postprocessed = self.has_named_outputs or is_end_to_end or self.has_embedded_nms
        self.default_nms_iou = None if self.is_postprocessed else 0.7
        self.stride = 1 if self.has_named_outputs else int(model.metadata.get("stride", max(config.strides)))
        if model.size and config.imgsz not in (None, max(model.size)):
            raise UserError(f"Remove imgsz from {get_config_path(model.path)}: the model takes only {model.size}.")
        exported_imgsz = config.imgsz or parse_metadata(model, "imgsz") or []
        self.imgsz = max(
            model.size or ([exported_imgsz] if isinstance(exported_imgsz, int) else exported_imgsz), default=None
        )
        if self.has_embedded_nms:
            serialized_model, self.default_nms_iou = parameterize_nms(model.path)
            model.replace_graph(serialized_model)
            model.info.config["embedded_nms"] = True  # it keeps one class per box
        if self.is_postprocessed and not self.has_named_outputs:
            self.max_output_rows = self._measure_output_rows()
        if config.nms_iou is not None:
            if self.default_nms_iou is None:
                raise UserError(f"Remove nms_iou from {get_config_path(model.path)}: no NMS is run for this model.")
            self.default_nms_iou = config.nms_iou

    def _check_output_names(self) -> None:
        names = self.model.output_names
        if self.has_named_outputs:
            if not set(NAMED_OUTPUTS) <= set(names):
                raise UserError(f"{self.model.path} must have the outputs {NAMED_OUTPUTS}; it has {names}.")
        # Older YOLOv5 exports append the undecoded output of each level.
        elif (len(names) != 1 and not self.has_objectness) or self.model.metadata.get("task", "detect") != "detect":
            raise UserError(
                f"{self.model.path} must have Ultralytics' one output, or {NAMED_OUTPUTS}; it has {names}. "
                f"{describe_config_file(self.model.path)}"
            )

    def _measure_output_rows(self) -> int | None:
        """Return the `max_det` of the export, which its metadata omits and a dynamic output shape does not show."""
        width, height = self.model.size or Size(self.imgsz or 640, self.imgsz or 640)
        with wrap_external_errors(f"Running {self.model.path}"):
            (output,) = self._run_model(np.zeros((3, height, width), np.float32), InferenceSettings())
        if output.ndim != 3 or (self.is_rtdetr and output.shape[1] >= RTDETR_QUERY_COUNT):
            return None  # one row per query is a property of the architecture, not a limit of the export
        return output.shape[1]

    def working_size(self, size: Size) -> Size:
        if self.model.size and self.imgsz != max(self.model.size):
            raise UserError(f"{self.model.path} takes only {self.model.size}, so --imgsz cannot change it.")
        if self.is_rtdetr and self.imgsz:
            return self.model.size or Size(self.imgsz, self.imgsz)
        return size.fit_within(self.model.size) if self.model.size else super().working_size(size)

    def detect(self, images: Tensor, inference: InferenceSettings) -> list[Detections]:
        canvas = self.model.size or get_padded_size(images, self.stride)
        padded_images, box_offset = build_model_input(images, canvas, self.config)
        return [
            self._decode(self._run_model(image, inference), canvas, box_offset, inference) for image in padded_images
        ]

    def _run_model(self, image: np.ndarray, inference: InferenceSettings) -> list[Tensor]:
        if not self.has_embedded_nms:
            return self.model.run(image)
        thresholds = {SCORE_INPUT: inference.conf, IOU_INPUT: inference.nms_iou}
        return self.model.run(image, {name: np.array([value], np.float32) for name, value in thresholds.items()})

    def _decode(
        self, outputs: list[Tensor], canvas: Size, box_offset: Tensor, inference: InferenceSettings
    ) -> Detections:
        table = self._join_named_outputs(outputs) if self.has_named_outputs else outputs[0][0].float()
        if self.has_objectness:
            table = self._convert_objectness_rows(table, canvas, inference)
        axis, expected_length = (1, 6) if self.is_postprocessed else (0, 4 + len(self.classes))
        if table.ndim != 2 or table.shape[axis] != expected_length:
            raise self._create_shape_error(table, "N × 6" if self.is_postprocessed else f"{expected_length} × N")
        if self.is_postprocessed:
            self._check_detection_rows(table, canvas, inference)
        elif not self.has_objectness:
            self._check_value_ranges(table[:4].T, table[4:])
        if self.is_rtdetr:
            candidates = decode_rtdetr_output(table[None], canvas)
        else:
            candidates = decode_output(table[None], self.is_postprocessed, box_offset, inference)
        return select_detections(candidates[0].numpy(), inference, needs_nms=not self.is_postprocessed)

    def _convert_objectness_rows(self, rows: Tensor, canvas: Size, inference: InferenceSettings) -> Tensor:
        if rows.ndim != 2 or rows.shape[1] != 5 + len(self.classes):
            raise self._create_shape_error(rows, f"N × {5 + len(self.classes)}")
        context = f"The output of {self.model.path}"
        return torch.from_numpy(convert_objectness_rows(rows.numpy(), canvas, self.config, inference.conf, context))

    def _join_named_outputs(self, outputs: list[Tensor]) -> Tensor:
        boxes, scores, labels = (outputs[self.model.output_names.index(name)].float() for name in NAMED_OUTPUTS)
        if boxes.ndim == 3:
            boxes, scores, labels = boxes[0], scores[0], labels[0]
        if boxes.shape != (scores.numel(), 4) or labels.numel() != scores.numel():
            shapes = ", ".join(str(tuple(output.shape)) for output in (boxes, scores, labels))
            raise self._create_output_error(f"{NAMED_OUTPUTS} must have shapes (N, 4), (N,), (N,), got {shapes}")
        return torch.cat([boxes, scores.reshape(-1, 1), labels.reshape(-1, 1)], 1)

    def _check_detection_rows(self, table: Tensor, canvas: Size, inference: InferenceSettings) -> None:
        """Validate `table`, N × (box, score, class). Rows at or below `inference.conf` can be padding."""
        rows = table[table[:, 4] > inference.conf]
        boxes, scores, labels = rows[:, :4], rows[:, 4], rows[:, 5]
        invalid_labels = labels[(labels != labels.round()) | (labels < 0) | (labels >= len(self.classes))]
        if len(invalid_labels):
            raise self._create_output_error(
                f"labels must be integers from 0 to {len(self.classes) - 1}, got {invalid_labels[0]:g}"
            )
        if not self.is_rtdetr:
            self._check_value_ranges(boxes, scores)
        # A box at the border can be inverted by clipping, and any box by Ultralytics' unconstrained regression.
        is_interior = (boxes[:, 2:] > 0) & (boxes[:, :2] < torch.tensor(canvas) - 1)
        if self.has_named_outputs and (is_interior & (boxes[:, 2:] < boxes[:, :2])).any():
            raise self._create_output_error("boxes must be (x1, y1, x2, y2), but one has x2 < x1 or y2 < y1")
        if len(rows) == self.max_output_rows and len(rows) < inference.max_detections:
            raise UserError(
                f"{self.model.path} was exported with max_det={len(rows)}, but the densest image needs a limit of "
                f"{inference.max_detections} detections. Export it again with max_det={inference.max_detections}."
            )

    def _check_value_ranges(self, boxes: Tensor, scores: Tensor) -> None:
        """Check the model's own values: once the padding is subtracted, normalized boxes are not recognizable."""
        check_value_ranges(boxes.numpy(), scores.numpy().ravel(), f"The output of {self.model.path}")

    def _create_shape_error(self, table: Tensor, expected_shape: str) -> UserError:
        return self._create_output_error(
            f"shape {tuple(table.shape)} does not fit {len(self.classes)} classes (expected {expected_shape})"
        )

    def _create_output_error(self, cause: str) -> UserError:
        remedy = "Wrap the model in a Python detector that converts its output."
        if self.has_objectness:
            remedy = f"Correct `layout` or `classes` in {get_config_path(self.model.path)}."
        elif not self.is_postprocessed:
            remedy = describe_config_file(self.model.path)
        elif self.is_rtdetr:
            remedy = "Export it again with the current version of Ultralytics."
        return UserError(f"Invalid output of {self.model.path}: {cause}. {remedy}")


def _is_rtdetr(model: OnnxModel) -> bool:
    if "head" in model.metadata:
        return model.metadata["head"] == RTDETR_HEAD
    return "rtdetr" in model.metadata.get("description", "").lower().replace("-", "").partition(" model")[0]


def _describe_detector(info: ComponentInfo, config: OnnxConfig, classes: Sequence[str]) -> ComponentInfo:
    """Return `info` with `config`. The hash covers it too, since the same graph scores differently with another."""
    conventions = json.decode(json.encode(structs.replace(config, classes=None, license=None, trained_on=None)))
    return structs.replace(
        info,
        sha256=hash_json(info.sha256, conventions, classes),
        licence=config.license or info.licence,
        trained_on=config.trained_on,
        config=info.config | conventions | {"model_sha256": info.sha256},
    )


def load_onnx_detector(argument: str, device: torch.device, require_device: bool) -> LoadedComponent:
    """Load the ONNX file at `argument` as a detector. `device` and `require_device` are as for `OnnxModel`."""
    model = OnnxModel(argument, device, require_device)
    config = read_onnx_config(model.path)
    default_layout: Layout = "boxes-scores-labels" if set(NAMED_OUTPUTS) <= set(model.output_names) else "ultralytics"
    detector = OnnxDetector(model, config or build_default_config(default_layout))
    if config:
        model.info = _describe_detector(model.info, config, detector.classes)
    return model.wrap_component(detector)
