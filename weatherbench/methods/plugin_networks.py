"""Builds a user's network as a checkpoint's component: untrained, from a checkpoint, or from a plain state dict."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from msgspec import UNSET
from msgspec.structs import replace
from torch import Tensor, nn

from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import CheckpointComponent, ComponentMetadata, load_weights_into
from weatherbench.methods.components import NO_WEIGHTS
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.network_sources import NetworkSource, load_network_source
from weatherbench.methods.preprocessors.plugin_network import PluginNetwork, StoredNetwork
from weatherbench.methods.provenance import UNTRAINED_PROVENANCE, Provenance
from weatherbench.methods.trusted_networks import is_trained_network, load_trusted_source
from weatherbench.structures.images import Size
from weatherbench.torch_utils.state_dicts import WRAPPER_PREFIX, load_model_weights
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.utils.hashing import derive_seed
from weatherbench.utils.progress import logger

type PreprocessorComponent = CheckpointComponent[BatchPreprocessor]


def build_plugin_component(
    source: NetworkSource, name: str, settings: Mapping[str, Any], imgsz: int | None
) -> PreprocessorComponent:
    """Build the network of `source` with `settings`, as the preprocessor `name` for inputs of long edge `imgsz`."""
    network = PluginNetwork(source.build_module(settings), source.name, source.directory)
    network.canvas = Size(imgsz, imgsz) if imgsz else None
    provenance = _get_declared_provenance(network.module)
    # An instance may have been trained before. A constructor's weights count as new unless it says otherwise.
    is_instance = isinstance(source.target, nn.Module)
    if provenance.trained_on == NO_WEIGHTS or (provenance.trained_on is None and not is_instance):
        provenance = replace(UNTRAINED_PROVENANCE, licences=provenance.licences)
    metadata = ComponentMetadata(
        name=name,
        network=source.name,
        settings=source.validate_settings(settings),
        imgsz=imgsz,
        origin=provenance,
        code=source.code,
    )
    return CheckpointComponent(network, metadata)


def attach_network_code(component: PreprocessorComponent, source: NetworkSource | None = None) -> PreprocessorComponent:
    """Return `component`, read from a checkpoint, ready to run. One with a built-in network is returned as it is.

    A user's network runs the code of `source`, or by default the code that the user has trained it with.
    """
    metadata = component.metadata
    if not isinstance(component.module, StoredNetwork) or metadata.code is UNSET:
        return component
    source = source or load_trusted_source(metadata)
    if source.code.sha256 != metadata.code.sha256:
        if not (source.code.object_id or metadata.code.object_id):
            logger.warning("%s differs from the code that %s was trained with.", source.name, metadata.name)
        metadata = replace(metadata, code=replace(metadata.code, sha256=source.code.sha256))
    settings = {} if isinstance(source.target, nn.Module) else metadata.settings
    with torch.random.fork_rng(devices=[]):
        # The seed of training, so that random tensors outside the state dict get the same values again.
        torch.default_generator.manual_seed(derive_seed(metadata.training.get("seed", 0), "preprocessor"))
        network = build_plugin_component(source, metadata.name, settings, metadata.imgsz).module
    load_weights_into(network, component.module.tensors, f"The checkpoint of {metadata.name}")
    return CheckpointComponent(network, metadata)


def load_state_dict_component(source: NetworkSource, settings: Mapping[str, Any], path: Path) -> PreprocessorComponent:
    """Return the network of `source`, built with `settings`, with the plain state dict in the file at `path`."""
    tensors = load_model_weights(path)
    with torch.random.fork_rng(devices=[]):
        component = build_plugin_component(source, source.name, settings, None)
    network = component.module
    assert isinstance(network, PluginNetwork)
    network.follows_detector_size = False  # as for any plug-in, the input has the frame's size
    load_weights_into(network.module, _match_wrapper_prefixes(tensors, network.module), path)
    return CheckpointComponent(network, replace(component.metadata, origin=_get_declared_provenance(network.module)))


def reject_random_weights(spec: str) -> None:
    """Raise UserError if the user has trained the class `spec`, which as a plug-in would run with random weights."""
    if not is_trained_network(spec) or not isinstance((source := load_network_source(spec)).target, type):
        return
    with torch.random.fork_rng(devices=[]):
        # Through `PluginNetwork`, which initializes lazy layers.
        weight_hashes = {hash_weights(build_plugin_component(source, spec, {}, None).module) for _ in range(2)}
    if len(weight_hashes) > 1:
        raise UserError(
            f"{source.name} alone has random weights, and untrained ones are never scored. For those that you have "
            "trained, use --method NAME, or add --preprocessor-weights CHECKPOINT."
        )


def _match_wrapper_prefixes(tensors: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """Return `tensors` under the keys of `module`, where they differ only in `WRAPPER_PREFIX`."""
    expected_keys = module.state_dict().keys()
    if tensors.keys() == expected_keys:
        return tensors
    keys_by_suffix = {WRAPPER_PREFIX.sub("", key): key for key in expected_keys}
    return {keys_by_suffix.get(WRAPPER_PREFIX.sub("", key), key): tensor for key, tensor in tensors.items()}


def _get_declared_provenance(module: nn.Module) -> Provenance:
    trained_on, license_name = getattr(module, "trained_on", None), getattr(module, "licence", None)
    return Provenance(
        trained_on=trained_on if isinstance(trained_on, str) else None,
        licences=(license_name,) if isinstance(license_name, str) else (),
    )
