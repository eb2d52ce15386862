"""The base classes of the built-in detectors."""

from torch import Tensor

from weatherbench.methods.contracts import BatchDetector
from weatherbench.methods.detectors.postprocessing import select_detections
from weatherbench.structures.detections import Detections
from weatherbench.structures.method_info import InferenceSettings


class BuiltInDetector(BatchDetector):
    """A detector that declares the constraints that `load_method` applies to its inference settings."""

    stride = 1  # `imgsz` is rounded up to a multiple of this
    max_output_rows: int | None = None  # a limit on detections per image that is fixed in an exported graph


class CandidateDetector(BuiltInDetector):
    """A detector whose `detect` has a device step and a host step, so that evaluation can overlap them."""

    def compute_candidates(self, images: Tensor, inference: InferenceSettings) -> Tensor:
        """Return B × K × (xyxy, score, class) as float32 on the device of `images`, without waiting for that device.

        The parameters are those of `detect`. Rows at or below `inference.conf` are padding.
        """
        raise NotImplementedError

    def convert_candidates(self, candidates: Tensor, inference: InferenceSettings) -> list[Detections]:
        """Return each image's detections among `candidates`, a host copy of the result of `compute_candidates`."""
        needs_nms = self.default_nms_iou is not None
        return [select_detections(table, inference, needs_nms) for table in candidates.numpy()]

    def detect(self, images: Tensor, inference: InferenceSettings) -> list[Detections]:
        return self.convert_candidates(self.compute_candidates(images, inference).detach().cpu(), inference)
