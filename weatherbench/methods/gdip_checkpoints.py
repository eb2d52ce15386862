"""Converts the state dicts of GDIP's authors, a filter network with its YOLOv3, to checkpoints."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import (
    Checkpoint,
    ComponentMetadata,
    build_detector_component,
    build_preprocessor_component,
    load_weights_into,
)
from weatherbench.methods.detectors.networks import complete_detector_settings
from weatherbench.methods.preprocessors.networks import complete_preprocessor_settings

DETECTOR_PREFIX = "yolov3."
FILTER_PREFIXES = {"gdip": "gated_dip.", "mgdip": "multi_gdip."}
IMGSZ = 448
# The files store no class names. Keyed by the channel count of an output convolution, 3 · (5 + class count).
CLASSES_BY_CHANNEL_COUNT = {
    30: ("person", "bicycle", "car", "bus", "motorbike"),
    45: ("bicycle", "boat", "bottle", "bus", "car", "cat", "chair", "dog", "motorbike", "person"),
}
HEAD_NAMES = ("gate", "wb", "gamma", "sharpning", "defogging", "contrast", "tone")  # the authors' spelling
GATE_ORDER = [2, 0, 1, 3, 4, 5, 6]  # the identity's gate is their third, and our first

# Substitutions that turn their detector keys into ours, in order. Their levels count from stride 32, and ours from 8.
DETECTOR_KEY_SUBSTITUTIONS = (
    (r"^_Yolov3__backnone\._Darknet53__", "backbone."),
    (r"^_Yolov3__fpn\._FPN_YOLOV3__", "neck."),
    (r"^backbone\.conv\.", "backbone.stem."),
    (r"^backbone\.conv_5_(\d)\.", r"backbone.stages.\1.0."),
    (r"^backbone\.rb_5_0\.", "backbone.stages.0.1."),
    (r"^backbone\.rb_5_(\d)_(\d)\.", lambda match: f"backbone.stages.{match[1]}.{int(match[2]) + 1}."),
    (r"_Residual_block__conv(\d)\.", lambda match: f"units.{int(match[1]) - 1}."),
    (r"^neck\.conv_set_(\d)\.", lambda match: f"branches.{2 - int(match[1])}.trunk."),
    (r"^neck\.conv(\d)_0\.", lambda match: f"branches.{2 - int(match[1])}.head.0."),
    (r"^neck\.conv(\d)_1\._Convolutional__conv\.", lambda match: f"branches.{2 - int(match[1])}.head.1."),
    (r"^neck\.conv(\d)\.", lambda match: f"laterals.{1 - int(match[1])}."),
    (r"_Convolutional__conv\.", "0."),
    (r"_Convolutional__norm\.", "1."),
)


def find_gdip_network(tensors: Mapping[str, Tensor]) -> str | None:
    """Return "gdip" or "mgdip" if `tensors` has the keys of its authors' class for that network, else None."""
    return next(
        (name for name, prefix in FILTER_PREFIXES.items() if any(key.startswith(prefix) for key in tensors)), None
    )


def convert_gdip_checkpoint(network: str, tensors: Mapping[str, Tensor], path: Path) -> Checkpoint:
    """Return the filter `network`, "gdip" or "mgdip", and its detector, with the `tensors` read from `path`."""
    detector_tensors = {_rename_detector_key(key): tensors[key] for key in tensors if key.startswith(DETECTOR_PREFIX)}
    filter_tensors = {
        key.removeprefix(FILTER_PREFIXES[network]): tensor
        for key, tensor in tensors.items()
        if not key.startswith(DETECTOR_PREFIX)
    }
    channel_count = detector_tensors.get("branches.0.head.1.bias", torch.empty(0)).numel()
    if channel_count not in CLASSES_BY_CHANNEL_COUNT:
        raise UserError(
            f"{path} has no YOLOv3 with GDIP's 5 fog classes or 10 low-light classes: its output has {channel_count} "
            "channels, not 30 or 45."
        )
    filter_metadata = ComponentMetadata(
        name=network, network=network, settings=complete_preprocessor_settings(network, {}), imgsz=IMGSZ
    )
    detector_metadata = ComponentMetadata(
        name="yolov3",
        network="yolov3",
        settings=complete_detector_settings("yolov3", {}),
        imgsz=IMGSZ,
        classes=CLASSES_BY_CHANNEL_COUNT[channel_count],
    )
    with torch.random.fork_rng(devices=[]):
        preprocessor = build_preprocessor_component(filter_metadata)
        detector = build_detector_component(detector_metadata)
    try:
        converted_tensors = _convert_filter_tensors(network, filter_tensors)
    except (KeyError, IndexError, RuntimeError) as error:
        raise UserError(f"{path} does not fit {network}: a tensor is missing or of another shape: {error}.") from error
    load_weights_into(preprocessor.module, converted_tensors, path)
    load_weights_into(detector.module, detector_tensors, path)
    return Checkpoint(network, preprocessor, detector)


def _rename_detector_key(key: str) -> str:
    key = key.removeprefix(DETECTOR_PREFIX)
    for pattern, replacement in DETECTOR_KEY_SUBSTITUTIONS:
        key = re.sub(pattern, replacement, key)
    return key


def _convert_filter_tensors(network: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` under our keys, with each block's heads concatenated. Unknown keys are kept, and so rejected."""
    remaining, converted = dict(tensors), {}
    if network == "gdip":
        encoder, block_prefixes = "encoder", {5: ""}  # by the encoder stage that feeds the block
    else:
        encoder, block_prefixes = "vision_encoder", {stage: f"gdip{stage}." for stage in range(1, 6)}
    for kind in ("weight", "bias"):
        for index in range(5):
            converted[f"encoder.convolutions.{index}.{kind}"] = remaining.pop(f"{encoder}.conv_{index + 1}.0.{kind}")
        for index, (stage, prefix) in enumerate(block_prefixes.items()):
            gates, *heads = (remaining.pop(f"{prefix}{name}_module.0.{kind}") for name in HEAD_NAMES)
            converted[f"blocks.{index}.head.0.{kind}"] = remaining.pop(f"{encoder}.linear_proj_{stage}.0.{kind}")
            converted[f"blocks.{index}.head.2.{kind}"] = torch.cat([gates[GATE_ORDER], *heads])
    return converted | remaining
