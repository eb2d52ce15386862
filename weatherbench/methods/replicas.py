"""Copies of a method for the further devices of one machine."""

import copy
from dataclasses import replace

import torch
from torch import nn

from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.method import Method
from weatherbench.torch_utils.devices import resolve_device_index
from weatherbench.utils.plugins import plugin_modules, wrap_external_errors


def build_replicas(method: Method, count: int) -> list[Method]:
    """Return `count` methods that each run on one of the devices of `method`, which repeat if there are fewer.

    Each device has an explicit index, so any thread may run its replica.
    """
    replicas = [replace(method, device=resolve_device_index(method.device))]
    for device in method.replica_devices[: count - 1]:
        preprocessor = _copy_component(method.preprocessor, device)
        detector = _copy_component(method.detector, device)
        replicas.append(replace(method, preprocessor=preprocessor, detector=detector, device=device))
    return [replicas[index % len(replicas)] for index in range(count)]


def has_device_weights(component: LoadedComponent) -> bool:
    """Return whether `component` has torch weights that follow `--device`. An ONNX session, for one, has none."""
    return isinstance(component.model, nn.Module) and bool([*component.model.parameters(), *component.model.buffers()])


def _copy_component(component: LoadedComponent | None, device: torch.device) -> LoadedComponent | None:
    if component is None or not isinstance(component.model, nn.Module) or not has_device_weights(component):
        return component
    plugin_modules.activate_directory(component.plugin_directory)
    with wrap_external_errors(f"Copying {component.info.name} to {device}"):
        return replace(component, model=copy.deepcopy(component.model).to(device))
