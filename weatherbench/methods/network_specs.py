"""Tells the names of users' networks from built-in names. This module does not import torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from weatherbench.registry.components import PREPROCESSORS
from weatherbench.registry.resources import list_config_files
from weatherbench.utils.entry_points import find_entry_points
from weatherbench.utils.specs import parse_spec

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def find_registered_networks() -> Mapping[str, "EntryPoint"]:
    """Return the networks that installed packages register, by name."""
    return find_entry_points("networks", _list_built_in_names())


def is_plugin_network(network: str) -> bool:
    """Return whether `network` is `file.py:object`, `module:object`, or a name that a package registers."""
    parsed_spec = parse_spec(network)
    if parsed_spec.argument is not None or parsed_spec.is_python_file:
        return True
    return network not in _list_built_in_names() and network in find_registered_networks()


def get_object_name(network: str) -> str:
    """Return the name of the class, factory or entry point in the spec `network`."""
    return parse_spec(network).argument or network


def _list_built_in_names() -> list[str]:
    return ["none", *PREPROCESSORS, *list_config_files()]  # each built-in network has a config of its name
