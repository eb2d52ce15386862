"""The registry of trainable preprocessor networks.

To add a network, write its module and add an entry to `PREPROCESSOR_NETWORKS`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from weatherbench.errors import build_unknown_name_error
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.network_specs import find_registered_networks
from weatherbench.methods.preprocessors.clearview import Clearview
from weatherbench.methods.preprocessors.erup import Erup
from weatherbench.methods.preprocessors.gdip import Gdip, MultiLevelGdip
from weatherbench.methods.preprocessors.ia_yolo import IaYolo
from weatherbench.methods.preprocessors.settings import validate_settings
from weatherbench.methods.preprocessors.wunet import WUNet
from weatherbench.methods.preprocessors.wunet_fast import FastWUNet
from weatherbench.methods.preprocessors.zero_dce import ZeroDce


class ObjectiveKind(Enum):
    """The loss that trains a preprocessor network."""

    DETECTION = auto()
    """The loss of the detector that follows the network, whose `forward(canvases, regions)` must ignore the padding."""

    RESTORATION = auto()
    """The network's `compute_loss(degraded, clear)`, a scalar. Training needs no detector."""

    GUIDED_RESTORATION = auto()
    """The network's `compute_guided_loss(degraded, clear, extract_features)`, named terms, with a frozen detector."""


@dataclass(frozen=True, kw_only=True)
class NetworkEntry:
    """The metadata of a preprocessor network.

    Attributes:
        network_class: The module class. Its keyword-only constructor parameters are the network's settings.
        objective: The loss that trains the network.
        needs_clear_images: Whether the loss reads the clear image of each sample, which real weather does not have.
    """

    network_class: type[BatchPreprocessor]
    objective: ObjectiveKind
    needs_clear_images: bool


PREPROCESSOR_NETWORKS: Mapping[str, NetworkEntry] = {
    "erup": NetworkEntry(network_class=Erup, objective=ObjectiveKind.DETECTION, needs_clear_images=False),
    "ia-yolo": NetworkEntry(network_class=IaYolo, objective=ObjectiveKind.DETECTION, needs_clear_images=False),
    "gdip": NetworkEntry(network_class=Gdip, objective=ObjectiveKind.DETECTION, needs_clear_images=False),
    "mgdip": NetworkEntry(network_class=MultiLevelGdip, objective=ObjectiveKind.DETECTION, needs_clear_images=False),
    "wunet": NetworkEntry(network_class=WUNet, objective=ObjectiveKind.RESTORATION, needs_clear_images=True),
    "wunet-fast": NetworkEntry(
        network_class=FastWUNet, objective=ObjectiveKind.GUIDED_RESTORATION, needs_clear_images=True
    ),
    "clearview": NetworkEntry(network_class=Clearview, objective=ObjectiveKind.RESTORATION, needs_clear_images=True),
    "zero-dce": NetworkEntry(network_class=ZeroDce, objective=ObjectiveKind.RESTORATION, needs_clear_images=False),
}


def get_network_entry(name: str) -> NetworkEntry:
    """Return the registry entry of the preprocessor network `name`. An unknown `name` raises `UserError`."""
    if name not in PREPROCESSOR_NETWORKS:
        valid_names = [*PREPROCESSOR_NETWORKS, *find_registered_networks(), "file.py:Class"]
        raise build_unknown_name_error("preprocessor network", name, valid_names)
    return PREPROCESSOR_NETWORKS[name]


def is_builtin_network(module: object) -> bool:
    """Return whether the exact class of `module` is registered. A plug-in's subclass of such a class is not."""
    return any(type(module) is entry.network_class for entry in PREPROCESSOR_NETWORKS.values())


def complete_preprocessor_settings(name: str, settings: Mapping[str, object]) -> dict[str, Any]:
    """Validate `settings` for the network `name`, and return them with the default of each omitted setting."""
    return validate_settings(name, get_network_entry(name).network_class, settings)


def build_network(name: str, settings: Mapping[str, object]) -> BatchPreprocessor:
    """Build a preprocessor network with freshly initialized weights, in training mode.

    Args:
        name: A key of `PREPROCESSOR_NETWORKS`, such as "erup".
        settings: Keyword arguments of the network's constructor. Omitted settings take the paper's values.

    Raises:
        UserError: If `name` or a setting is unknown, or a setting's value is invalid.
    """
    return get_network_entry(name).network_class(**complete_preprocessor_settings(name, settings))
