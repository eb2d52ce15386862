"""Monocular depth estimators: a metric Hugging Face Transformers model, or a user's function."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weatherbench.errors import UserError
from weatherbench.ops.canary import build_canary_image
from weatherbench.structures.images import Image
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.plugins import load_plugin, wrap_external_errors
from weatherbench.utils.specs import parse_spec

METRIC_MODEL_TYPES = ("depth_pro", "glpn", "zoedepth")
MIN_DEPTH_RANGE = 40  # meters; indoor models end at 10 to 20, and outdoor models at 80 or more


@dataclass(frozen=True)
class DepthEstimator:
    """A thread-safe callable that maps an RGB image to depth in meters. `sha256` identifies its behavior."""

    name: str
    sha256: str
    function: Callable[[Image], Any]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, image: Image) -> np.ndarray:
        with self._lock, wrap_external_errors(f"The depth model {self.name}"):
            return np.array(self.function(image.copy()), np.float32)


def load_estimator(spec: str) -> DepthEstimator:
    """Load the estimator that `spec` names: `hf:REPO_ID` or `file.py:function`."""
    name, repository = parse_spec(spec)
    if name == "hf" and repository is not None:
        return _load_transformers_estimator(repository)
    plugin = load_plugin(spec)
    estimator = DepthEstimator(plugin.name, plugin.sha256, plugin.target)
    # A function can read weights that no hash covers, so its output for the canary image is part of its identity.
    canary_depths = np.resize(estimator(build_canary_image()), 2**16).clip(0, 1e6)
    block_means = [f"{block.mean():.3g}" for block in np.array_split(canary_depths, 8)]
    return replace(estimator, sha256=hash_json(plugin.sha256, plugin.name, block_means))


def _get_max_depth(config: Any) -> float:
    """Return the largest depth in meters that a model with `config` predicts; infinity if it declares no limit."""
    if config.model_type == "zoedepth":
        return max(head["max_depth"] for head in config.bin_configurations)
    return getattr(config, "max_depth", None) or np.inf


def _load_transformers_estimator(repository: str) -> DepthEstimator:
    import torch

    from weatherbench.torch_utils.huggingface import load_pretrained
    from weatherbench.torch_utils.weights import hash_weights

    name, processor, model = load_pretrained(repository, "AutoModelForDepthEstimation", "depth model")
    declares_metric_depth = getattr(model.config, "depth_estimation_type", "") == "metric"
    if model.config.model_type not in METRIC_MODEL_TYPES and not declares_metric_depth:
        raise UserError(f"hf:{repository} predicts relative depth. Fog needs a model that predicts meters.")
    if (max_depth := _get_max_depth(model.config)) < MIN_DEPTH_RANGE:
        raise UserError(
            f"hf:{repository} is an indoor depth model: its max_depth is {max_depth:g} m, so distant objects would get "
            f"too little fog. Use an outdoor model with a max_depth of at least {MIN_DEPTH_RANGE} m."
        )

    @torch.inference_mode()
    def estimate_depth(image: Image) -> Any:
        outputs = model(**processor(image, input_data_format="channels_last", return_tensors="pt"))
        options = {"source_sizes": [image.shape[:2]]} if model.config.model_type == "zoedepth" else {}
        (prediction,) = processor.post_process_depth_estimation(outputs, target_sizes=[image.shape[:2]], **options)
        return prediction["predicted_depth"].numpy()

    return DepthEstimator(name, hash_weights(model), estimate_depth)
