"""The file MODEL.onnx.yaml, which states the conventions of an ONNX detector that its graph does not show."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from msgspec import Meta, Struct
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.structures.images import Size
from weatherbench.utils.serialization import convert_to_type, read_yaml

CONFIG_SUFFIX = ".yaml"  # appended to the whole name: MODEL.yaml is often a training config

Layout = Literal["yolox", "yolov5", "ultralytics", "boxes-scores-labels"]
Deviation = Annotated[float, Meta(gt=0)]
Length = Annotated[int, Meta(ge=1, le=8192)]


class Padding(Struct, frozen=True, forbid_unknown_fields=True):
    """How an image is letterboxed."""

    value: Annotated[int, Meta(ge=0, le=255)]  # a gray level, whatever the `value_range`
    image_position: Literal["center", "top-left"]


class OnnxConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The input and output conventions of a detector. A wrong guess at a required field would only lower its score."""

    layout: Layout
    channel_order: Literal["rgb", "bgr"]
    value_range: tuple[float, float]  # the input values of black and white
    padding: Padding
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)  # in `channel_order`; subtracted after scaling to `value_range`
    std: tuple[Deviation, Deviation, Deviation] = (1.0, 1.0, 1.0)
    classes: Literal["coco"] | Annotated[list[str], Meta(min_length=1)] | None = None
    strides: Annotated[tuple[Length, ...], Meta(min_length=1)] = (8, 16, 32)
    imgsz: Length | None = None  # the default for a model with a dynamic input size
    nms_iou: Annotated[float, Meta(ge=0, le=1)] | None = None
    license: str | None = None
    trained_on: str | None = None

    def __post_init__(self) -> None:
        if not np.isfinite([*self.value_range, *self.mean, *self.std]).all():
            raise ValueError("value_range, mean and std must be finite")
        if self.value_range[0] >= self.value_range[1]:
            raise ValueError(f"value_range must be [MIN, MAX] with MIN < MAX, got {list(self.value_range)}")


def build_default_config(layout: Layout) -> OnnxConfig:
    """Return the conventions of a model of `layout` that has no config file. They are those of Ultralytics."""
    return OnnxConfig(layout=layout, channel_order="rgb", value_range=(0, 1), padding=Padding(114, "center"))


def get_config_path(model_path: Path) -> Path:
    """Return the path of the config file of the model at `model_path`."""
    return model_path.with_name(model_path.name + CONFIG_SUFFIX)


def describe_config_file(model_path: Path) -> str:
    """Return the sentence of an error message that says how to describe the model at `model_path`."""
    return (
        f"For a YOLOv5 or YOLOX model, state `layout`, `channel_order`, `value_range`, `padding` and `classes` in "
        f"{get_config_path(model_path)}: see docs/onnx.md."
    )


def read_onnx_config(model_path: Path) -> OnnxConfig | None:
    """Return the validated config of the model at `model_path`, or None if it has no such file."""
    path = get_config_path(model_path)
    if not path.exists(follow_symlinks=False):
        return None
    content = read_yaml(path)
    try:
        return convert_to_type(content, OnnxConfig, path)
    except UserError as error:
        raise UserError(f"{error} docs/onnx.md lists the keys and their valid values.") from error


def build_model_input(images: Tensor, canvas: Size, config: OnnxConfig) -> tuple[np.ndarray, Tensor]:
    """Copy `images` (B × 3 × H × W RGB, 0 to 1) to the host once, and letterbox and scale them as `config` states.

    Returns:
        The float32 input of size `canvas`, and the xyxy offset in pixels that the padding adds to a box.
    """
    pixels = images.detach().float().cpu().numpy()
    height, width = pixels.shape[2:]
    left, top = 0, 0
    if config.padding.image_position == "center":
        left, top = (canvas.width - width) // 2, (canvas.height - height) // 2
    batch = np.full((len(pixels), 3, canvas.height, canvas.width), config.padding.value / 255, np.float32)
    batch[..., top : top + height, left : left + width] = pixels[:, ::-1] if config.channel_order == "bgr" else pixels
    black, white = config.value_range
    mean, std = np.reshape([config.mean, config.std], (2, 3, 1, 1))
    batch *= ((white - black) / std).astype(np.float32)
    batch += ((black - mean) / std).astype(np.float32)
    return batch, torch.tensor([left, top, left, top], dtype=torch.float32)
