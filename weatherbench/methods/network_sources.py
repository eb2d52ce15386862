"""Loads and identifies the code of a user's network: a file, a module, an entry point or a Python object."""

import copy
import inspect
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import nn

from weatherbench.errors import UserError, build_unknown_name_error, get_by_name
from weatherbench.methods.network_specs import find_registered_networks
from weatherbench.utils.dependencies import mark_hashed_sources
from weatherbench.utils.hashing import hash_bytes, hash_json
from weatherbench.utils.plugins import LoadedPlugin, load_entry_point, load_plugin, plugin_modules, wrap_external_errors
from weatherbench.utils.serialization import read_bytes
from weatherbench.utils.source_files import list_imported_files
from weatherbench.utils.specs import Spec, parse_spec

OBJECT_PREFIX = "python-object"  # of the spec `python-object-ID:NAME`, which is valid in one process


class NetworkCode(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a checkpoint stores about the code of a user's network. Nothing in it is ever imported."""

    sha256: str  # of its source files
    object_id: str = ""  # random, for a Python object, whose behavior its source files do not determine
    has_own_loss: bool = False  # whether it was trained with its `compute_loss`


@dataclass(frozen=True)
class NetworkSource:
    """A class, factory or instance that the user has named."""

    target: Any
    name: str  # without the user's directories
    code: NetworkCode
    spec: str  # from which `load_network_source` loads it again
    directory: Path | None = None  # of the modules that it may import

    def validate_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Check `settings` against the target's signature, and return them as a checkpoint will store them."""
        if isinstance(self.target, nn.Module):
            if settings:
                raise UserError(f"{self.name} is an instance, so it takes no settings, got {', '.join(settings)}.")
            return {}
        signature = inspect.signature(self.target)
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            for key in settings:
                if key not in signature.parameters:
                    raise build_unknown_name_error(f"{self.name} setting", key, signature.parameters)
        try:
            signature.bind(**settings)
            return msgspec.json.decode(msgspec.json.encode(settings))
        except TypeError as error:
            raise UserError(f"Invalid settings of {self.name}: {error}.") from error

    def build_module(self, settings: Mapping[str, Any]) -> nn.Module:
        """Return a new module on the CPU: a copy of an instance, or the result of calling with `settings`."""
        arguments = self.validate_settings(settings)
        plugin_modules.activate_directory(self.directory)
        with wrap_external_errors(self.name):
            module = copy.deepcopy(self.target) if isinstance(self.target, nn.Module) else self.target(**arguments)
            if not isinstance(module, nn.Module):
                raise UserError(f"{self.name} must give a torch.nn.Module, got {type(module).__name__}.")
            for key, value in module.state_dict().items():
                if not isinstance(value, torch.Tensor):
                    raise UserError(f"The state dict of {self.name} must hold only tensors, but {key} is not one.")
            return module.cpu()


_object_sources: dict[str, NetworkSource] = {}  # by spec
_imported_hashes: dict[Path, str] = {}  # of each source file, when a network last imported it


def register_network_object(target: Any) -> str:
    """Return a spec for `target`, a module, class or factory. Each call returns another, valid in this process."""
    name = getattr(target, "__name__", type(target).__name__)
    _check_callable(target, name)
    description = [repr(target)] if isinstance(target, nn.Module) else []
    with suppress(OSError, TypeError):  # code from an interactive session may have no source
        description.append(inspect.getsource(type(target) if isinstance(target, nn.Module) else target))
    if isinstance(target, nn.Module):  # `repr` omits attributes such as a residual scale
        attributes = (item for module in target.modules() for item in vars(module).items() if item[0] != "training")
        description += [f"{key}={value}" for key, value in attributes if isinstance(value, int | float | str)]
    code = NetworkCode(hash_json(description), object_id=secrets.token_hex(8))
    spec = str(Spec(f"{OBJECT_PREFIX}-{code.object_id}", name))
    _object_sources[spec] = NetworkSource(target, str(Spec(OBJECT_PREFIX, name)), code, spec)
    return spec


def load_network_source(spec: str, directory: Path | None = None) -> NetworkSource:
    """Import the network `spec`. `directory`, by default the working directory, is where `module:object` is found."""
    if spec in _object_sources:
        return _object_sources[spec]
    parsed_spec = parse_spec(spec)
    if parsed_spec.name.startswith(OBJECT_PREFIX) and not parsed_spec.is_python_file:
        raise UserError(f"{parsed_spec.argument} was an object of another Python process.")
    with torch.random.fork_rng(devices=[]):  # research code often seeds torch when it is imported
        torch.default_generator.manual_seed(0)  # an instance must have the same initial weights in every process
        with mark_hashed_sources():
            _unload_edited_modules()
        if parsed_spec.argument is None and not parsed_spec.is_python_file:
            plugin = load_entry_point(get_by_name("network", spec, find_registered_networks()))
        else:
            plugin = load_plugin(spec, directory)
    _check_callable(plugin.target, plugin.name)
    with mark_hashed_sources():
        hashes = {file: hash_bytes(read_bytes(file)) for file in _list_source_files(plugin)}
    _imported_hashes.update(hashes)
    if parsed_spec.is_python_file:
        spec = str(parsed_spec._replace(name=str(plugin.module.__file__)))
    return NetworkSource(plugin.target, plugin.name, NetworkCode(hash_json(*hashes.values())), spec, plugin.directory)


def _list_source_files(plugin: LoadedPlugin) -> list[Path]:
    """Return the file of `plugin`, and those that it imports from its own directory or installed package."""
    if not (file := getattr(plugin.module, "__file__", None)):
        return []
    path, module_parts = Path(file), plugin.module.__name__.split(".")
    root = path.parents[len(module_parts) - (path.stem != "__init__")]
    return list_imported_files(path, root, None if root == plugin.directory else module_parts[0])


def _check_callable(target: object, name: str) -> None:
    if not callable(target):
        raise UserError(f"{name} must be a torch.nn.Module, its class or a factory, got {type(target).__name__}.")


def _unload_edited_modules() -> None:
    """Make Python import the files of networks anew if one has changed, so that a hash describes the code that runs."""
    edited_paths = [
        path for path, sha256 in _imported_hashes.items() if path.is_file() and hash_bytes(read_bytes(path)) != sha256
    ]
    for path in edited_paths:  # the bytecode cache misses an edit within a second
        with suppress(OSError):
            Path(cache_from_source(str(path))).unlink()
    if edited_paths:
        plugin_modules.unload_files(set(map(str, _imported_hashes)))
        _imported_hashes.clear()
