"""YOLOv8, and Ultralytics' other stock detectors, trained through Ultralytics' own model."""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from weatherbench.errors import UserError
from weatherbench.methods.detectors.fusion import fuse_layers
from weatherbench.methods.detectors.postprocessing import build_xyxy_vector
from weatherbench.methods.detectors.trainable import TrainableDetector
from weatherbench.methods.detectors.ultralytics import (
    ULTRALYTICS_PAD_VALUE,
    UltralyticsDetector,
    build_anchors,
    compute_head_inputs,
    import_ultralytics,
    read_ultralytics_model,
)
from weatherbench.methods.detectors.yolov8_loss import (
    ONE_TO_MANY_BRANCH,
    ONE_TO_ONE_BRANCH,
    SINGLE_BRANCH,
    CellGrid,
    compute_yolov8_loss,
)
from weatherbench.utils.serialization import read_yaml


class TrainableUltralyticsDetector(UltralyticsDetector, TrainableDetector):
    """A stock `architecture`, selected by name: Ultralytics evaluates code in a YAML, so no file may supply one."""

    padding = round(ULTRALYTICS_PAD_VALUE * 255)

    def __init__(self, classes: Sequence[str], *, architecture: str = "yolov8n") -> None:
        tasks = import_ultralytics()
        model = tasks.DetectionModel(_read_model_config(architecture) | {"nc": len(classes)}, verbose=False)
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.1  # at Ultralytics' 0.03, the initial statistics still degrade a run of 150 steps
        super().__init__(model.to(memory_format=torch.channels_last), list(classes), 640)

    def compute_loss(self, canvases: Tensor, targets: Tensor) -> dict[str, Tensor]:
        features = compute_head_inputs(self.model, canvases)
        head = self.model.model[-1]
        one_to_many_logits = head.forward_head(features, **head.one2many)
        if getattr(head, "one2one_cv2", None) is None:
            outputs = [(one_to_many_logits, SINGLE_BRANCH)]
        else:
            # In training, the one-to-one branch does not update the backbone.
            inputs = [level.detach() for level in features] if head.training else features
            one_to_one_logits = head.forward_head(inputs, **head.one2one)
            outputs = [(one_to_many_logits, ONE_TO_MANY_BRANCH), (one_to_one_logits, ONE_TO_ONE_BRANCH)]
        centers, strides = build_anchors(features, self.level_strides)
        canvas_size = build_xyxy_vector(canvases.shape[3], canvases.shape[2], canvases.device)
        grid = CellGrid(centers.T, strides.T, self.level_strides[1], canvas_size)
        with torch.autocast(targets.device.type, enabled=False):
            losses = [
                compute_yolov8_loss(logits["boxes"].float(), logits["scores"].float(), grid, targets, branch)
                for logits, branch in outputs
            ]
        return {name: torch.stack([terms[name] for terms in losses]).sum() for name in losses[0]}

    def extract_features(self, images: Tensor) -> list[Tensor]:
        early_features = self.model.model[:3](images.contiguous(memory_format=torch.channels_last))
        return [early_features, self.model.model[3:5](early_features)]

    def fuse_layers(self) -> None:
        fuse_layers(self.model)


def _read_model_config(architecture: str) -> dict[str, Any]:
    """Read the YAML from Ultralytics' package, since its lookup by name prefers a file in the working directory."""
    if match := re.fullmatch(r"(yolov?\d+)([nsmlx])", architecture):
        for path in Path(str(import_module("ultralytics.cfg").__file__)).parent.glob("models/*/*"):
            if path.name in (f"{match[1]}.yaml", f"{architecture}.yaml"):
                return read_yaml(path) | {"scale": match[2]}
    raise UserError(f"{architecture!r} is none of Ultralytics' stock detectors, such as yolov8n, yolov8s or yolo11n.")


def import_ultralytics_checkpoint(file: str) -> tuple[TrainableUltralyticsDetector, str]:
    """Return the detector in the Ultralytics .pt `file`, and the name of its architecture."""
    source_model, imgsz = read_ultralytics_model(file)
    family = re.match(r"yolov?\d+", Path(str(source_model.yaml.get("yaml_file"))).stem)
    class_names = [str(source_model.names[index]) for index in range(len(source_model.names))]
    test_image = torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64)
    source_shapes = {key: value.shape for key, value in source_model.state_dict().items()}
    for scale in source_model.yaml.get("scale") or "nsmlx":  # older files do not record a scale
        architecture = f"{family[0] if family else 'yolov8'}{scale}"
        detector = TrainableUltralyticsDetector(class_names, architecture=architecture).eval()
        if source_shapes == {key: value.shape for key, value in detector.model.state_dict().items()}:
            detector.model.load_state_dict(source_model.state_dict())
            detector.imgsz = imgsz
            with torch.no_grad():
                actual, expected = detector.model(test_image)[0], source_model(test_image)[0]
            if actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-2):
                return detector, architecture
    raise UserError(f"{file} is not an unfused stock Ultralytics detector, so it can be scored but not trained with.")
