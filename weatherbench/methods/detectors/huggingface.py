"""Object detectors of Hugging Face Transformers."""

import inspect
import math
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.detectors.adapter import BuiltInDetector
from weatherbench.methods.detectors.postprocessing import build_detections
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings
from weatherbench.torch_utils.huggingface import load_pretrained
from weatherbench.torch_utils.transfers import PendingDownload
from weatherbench.torch_utils.weights import count_parameters, hash_weights

# A quarter faster on a CPU. Another model may need contiguous feature maps.
CHANNELS_LAST_MODEL_TYPES = ("detr", "conditional_detr", "rt_detr")


class TransformersDetector(BuiltInDetector):
    """The model's own processor resizes, normalizes and pads. These models predict sets, and need no NMS."""

    default_nms_iou = None

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model, self.processor = model, processor
        self.classes = [model.config.id2label.get(index, "") for index in range(max(model.config.id2label) + 1)]
        self.size_options = _drop_unset(processor.size)
        self.stride = _get_stride(model.config)
        self.pad_size = _drop_unset(processor.pad_size) if processor.do_pad and processor.pad_size else None
        self._takes_top_k = "top_k" in inspect.signature(processor.post_process_object_detection).parameters

    def working_size(self, size: Size) -> Size:
        return size

    def detect(self, images: Tensor, inference: InferenceSettings) -> list[Detections]:
        resize_options: dict[str, dict[str, int]] = {}
        if self.imgsz:
            resize_options["size"] = dict.fromkeys(self.size_options, self.imgsz)
        if self.imgsz and self.pad_size:
            resize_options["pad_size"] = {"height": self.imgsz, "width": self.imgsz}
        inputs = self.processor(
            list(images.clamp(0, 1)),
            do_rescale=False,
            input_data_format="channels_first",
            return_tensors="pt",
            **resize_options,
        )
        # No pixel_mask, as in Transformers' fine-tuning script: boxes are then normalized to the padded size.
        outputs = self.model(pixel_values=inputs["pixel_values"].to(images.device))
        tensors = {"logits": outputs.logits.float(), "boxes": outputs.pred_boxes.float()}
        if (pixel_mask := inputs.get("pixel_mask")) is not None:
            unpadded_size = torch.stack([pixel_mask[0, :, 0].sum(), pixel_mask[0, 0].sum()])
            tensors["unpadded_size"] = unpadded_size.to(images.device, torch.float32)
        tensors = PendingDownload(tensors).wait_for_tensors()  # the processor's selection would wait for each image
        outputs.logits, outputs.pred_boxes = tensors["logits"], tensors["boxes"]
        if outputs.logits.isnan().any():  # a threshold would drop them silently
            raise UserError("The Transformers detector returned NaN. If its precision is float16, use float32.")
        height, width = map(float, images.shape[2:])
        if pixel_mask is not None:
            unpadded_height, unpadded_width = tensors["unpadded_size"].tolist()
            height *= pixel_mask.shape[1] / unpadded_height
            width *= pixel_mask.shape[2] / unpadded_width
        top_k_option = {"top_k": inference.max_detections} if self._takes_top_k else {}
        outputs_by_image = self.processor.post_process_object_detection(
            outputs, threshold=inference.conf, target_sizes=[(height, width)] * len(images), **top_k_option
        )
        return [build_detections(output["boxes"], output["scores"], output["labels"]) for output in outputs_by_image]


def _drop_unset(size: Any) -> dict[str, int]:
    return {key: value for key, value in dict(size).items() if value}


def _get_stride(config: Any) -> int:
    """Return the number that must divide the input size of a model with `config`; 1 if it takes any size."""
    if feature_strides := getattr(config, "feat_strides", None):  # RT-DETR and its successors
        return max(feature_strides)
    backbone_config = getattr(config, "backbone_config", None) or config
    patch_size = getattr(backbone_config, "patch_size", 1)
    # LW-DETR and RF-DETR split the patches into a square grid of attention windows.
    windows_per_edge = getattr(backbone_config, "num_windows_side", getattr(backbone_config, "num_windows", 1))
    return (patch_size if isinstance(patch_size, int) else math.lcm(*patch_size)) * windows_per_edge


def load_huggingface_detector(argument: str) -> LoadedComponent:
    """Load the detector at `argument`: a repository id on the Hugging Face Hub, or a directory."""
    name, processor, model = load_pretrained(argument, "AutoModelForObjectDetection", "detector")
    detector = TransformersDetector(model, processor)
    info = ComponentInfo(
        name=name,
        sha256=hash_weights(model),
        parameters=count_parameters(model),
        config={"size": detector.size_options, "pad_size": detector.pad_size, "transformers": version("transformers")},
    )
    if model.config.model_type in CHANNELS_LAST_MODEL_TYPES:
        model.to(memory_format=torch.channels_last)
    return LoadedComponent(detector, info)
