"""The class names of an ONNX detector, and the parsing of its metadata."""

import ast
from contextlib import suppress
from typing import Any

import yaml

from weatherbench.errors import UserError
from weatherbench.methods.detectors.onnx_config import OnnxConfig, describe_config_file
from weatherbench.methods.onnx_model import OnnxModel
from weatherbench.utils.plugins import wrap_external_errors
from weatherbench.utils.serialization import read_lines

COCO_CLASSES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush",
)  # fmt: skip


def parse_metadata(model: OnnxModel, key: str) -> Any:
    """Return the metadata value of `key`, or None. Ultralytics writes a Python repr; other tools write JSON or YAML."""
    text = model.metadata.get(key, "None")
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    with wrap_external_errors(f"Parsing the metadata {key!r} of {model.path}"):
        return yaml.safe_load(text)


def read_class_names(model: OnnxModel, config: OnnxConfig) -> list[str]:
    """Return the class names in `config`, else those in the metadata of `model`, else those in MODEL.txt."""
    if config.classes:
        return list(COCO_CLASSES if config.classes == "coco" else config.classes)
    names = parse_metadata(model, "names")
    if isinstance(names, dict):
        names_by_index = {int(index): str(name) for index, name in names.items()}
        return [names_by_index.get(index, "") for index in range(max(names_by_index) + 1)]
    if isinstance(names, list):
        return [str(name) for name in names]
    class_file = model.path.with_suffix(".txt")
    if class_file.exists():
        return [line for _, line in read_lines(class_file)]
    raise UserError(
        f"{model.path} has no list of `names` in its metadata. Put its classes in {class_file}, one a line. "
        f"{describe_config_file(model.path)}"
    )
