"""The registry of trainable detector networks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from weatherbench.errors import get_by_name
from weatherbench.methods.detectors.trainable import TrainableDetector
from weatherbench.methods.detectors.ultralytics import ULTRALYTICS_LICENSE
from weatherbench.methods.detectors.yolov3 import YoloV3
from weatherbench.methods.detectors.yolov8 import TrainableUltralyticsDetector
from weatherbench.methods.preprocessors.settings import validate_settings


class DetectorNetworkEntry(NamedTuple):
    """The constructor of a detector network, and the facts about it that training needs."""

    constructor: Callable[..., TrainableDetector]  # takes the class names, and the settings as keyword arguments
    licenses: tuple[str, ...] = ()  # apply to all weights of this network, whatever their training data
    depends_on_size: bool = True  # whether the size of a training config (`--size`) changes its layers
    architecture_setting: str | None = None  # the setting that selects a named architecture

    def get_architecture(self, settings: Mapping[str, Any]) -> str | None:
        """Return the name of the architecture that `settings` selects, or None if it selects none."""
        return settings.get(self.architecture_setting) if self.architecture_setting else None


DETECTOR_NETWORKS = {
    "yolov3": DetectorNetworkEntry(YoloV3),
    "ultralytics": DetectorNetworkEntry(
        TrainableUltralyticsDetector,
        licenses=(ULTRALYTICS_LICENSE,),
        depends_on_size=False,
        architecture_setting="architecture",
    ),
}


def get_detector_network(name: str) -> DetectorNetworkEntry:
    """Return the entry of the network `name`. Raises UserError if there is none."""
    return get_by_name("detector network", name, DETECTOR_NETWORKS)


def complete_detector_settings(name: str, settings: Mapping[str, object]) -> dict[str, Any]:
    """Validate `settings` for the network `name`, and return them with a default for each missing key."""
    return validate_settings(name, get_detector_network(name).constructor, settings)


def build_detector(name: str, settings: Mapping[str, object], classes: Sequence[str]) -> TrainableDetector:
    """Build the network `name` with `settings` for the class names `classes`, with random weights, in training mode."""
    return get_detector_network(name).constructor(classes, **complete_detector_settings(name, settings))
