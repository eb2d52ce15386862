"""torchvision's detectors, with the COCO weights that it publishes."""

from typing import Any

from torch import Tensor
from torchvision import models

from weatherbench.errors import UserError, get_by_name
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.detectors.adapter import BuiltInDetector
from weatherbench.methods.detectors.postprocessing import build_detections
from weatherbench.structures.detections import Detections
from weatherbench.structures.images import Size
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings
from weatherbench.torch_utils.weights import count_parameters, hash_weights
from weatherbench.utils.plugins import wrap_external_errors


class TorchvisionDetector(BuiltInDetector):
    """The model resizes and normalizes by itself. It keeps its NMS IoU; `conf` and `max_detections` replace its own."""

    def __init__(self, model: Any, classes: list[str]) -> None:
        super().__init__()
        self.model, self.classes = model, classes
        self.stride = model.transform.size_divisible
        self.default_nms_iou = self._get_head().nms_thresh
        self._candidate_limit = getattr(model, "topk_candidates", None)  # one-stage models
        self._proposal_limits = [  # two-stage models
            (limits, limits["testing"])
            for limits in ((model.rpn._pre_nms_top_n, model.rpn._post_nms_top_n) if hasattr(model, "rpn") else ())
        ]

    def _get_head(self) -> Any:
        return getattr(self.model, "roi_heads", self.model)

    def _raise_candidate_limits(self, max_detections: int) -> None:
        """Scale the limits that apply before NMS in proportion to a `max_detections` above the default."""
        scale = max(max_detections / InferenceSettings().max_detections, 1)
        if self._candidate_limit:
            self.model.topk_candidates = round(self._candidate_limit * scale)
        for limits, original_limit in self._proposal_limits:
            limits["testing"] = max(round(original_limit * scale), max_detections) if scale > 1 else original_limit

    def working_size(self, size: Size) -> Size:
        return size

    def detect(self, images: Tensor, inference: InferenceSettings) -> list[Detections]:
        head = self._get_head()
        head.score_thresh, head.nms_thresh = inference.conf, inference.nms_iou
        head.detections_per_img = inference.max_detections
        self._raise_candidate_limits(inference.max_detections)
        if self.imgsz:
            if self.model.transform.fixed_size:
                raise UserError(f"This detector takes only {self.model.transform.fixed_size}; leave out --imgsz.")
            self.model.transform.min_size, self.model.transform.max_size = (self.imgsz,), self.imgsz
        outputs = self.model(list(images))
        return [build_detections(output["boxes"], output["scores"], output["labels"]) for output in outputs]


def load_torchvision_detector(argument: str) -> LoadedComponent:
    """Load the torchvision detector named `argument`, with its default weights."""
    get_by_name("torchvision detector", argument, dict.fromkeys(models.list_models(models.detection)))
    weights = models.get_model_weights(argument).DEFAULT
    with wrap_external_errors(f"Loading {weights.url}"):
        model = models.get_model(argument, weights=weights)
    info = ComponentInfo(
        name=argument,
        sha256=hash_weights(model),
        parameters=count_parameters(model),
        trained_on="COCO train2017",
        config={
            "weights": str(weights),
            "min_size": model.transform.min_size[-1],
            "max_size": model.transform.max_size,
        },
    )
    return LoadedComponent(TorchvisionDetector(model, weights.meta["categories"]), info)
