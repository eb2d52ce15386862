"""Remembers the code that the user has trained, which is all that a checkpoint can cause to be imported."""

from pathlib import Path

from msgspec import Struct

from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import ComponentMetadata
from weatherbench.methods.network_sources import NetworkSource, load_network_source
from weatherbench.utils.hashing import hash_json
from weatherbench.utils.paths import get_home_directory
from weatherbench.utils.serialization import read_json, write_json
from weatherbench.utils.specs import parse_spec


class _TrustedNetwork(Struct):
    spec: str
    directory: str | None


def trust_network(metadata: ComponentMetadata, source: NetworkSource) -> None:
    """Let checkpoints with the network, code and settings of `metadata` load `source`."""
    directory = str(source.directory) if source.directory else None
    write_json(_get_pointer_path(metadata), _TrustedNetwork(source.spec, directory))


def load_trusted_source(metadata: ComponentMetadata) -> NetworkSource:
    """Return the code that the user has trained the network of `metadata` with. Raises UserError if there is none."""
    hint = "name the code: --preprocessor file.py:Class --preprocessor-weights CHECKPOINT"
    if not (pointer_path := _get_pointer_path(metadata)).exists():
        raise UserError(
            f"The preprocessor {metadata.name!r} needs the network {metadata.network!r}, which you have not trained "
            f"here. A checkpoint never imports code by itself. If you have that code and trust it, {hint}."
        )
    pointer = read_json(pointer_path, _TrustedNetwork)
    try:
        source = load_network_source(pointer.spec, Path(pointer.directory) if pointer.directory else None)
    except UserError as error:
        raise UserError(f"Cannot load the network of {metadata.name}: {error} To use its weights, {hint}.") from error
    assert metadata.code
    if source.code.sha256 != metadata.code.sha256:
        raise UserError(
            f"{pointer.spec}, or a file that it imports, has changed since {metadata.name} was trained. "
            f"Train it again. To run the old weights with the new code, {hint}."
        )
    return source


def is_trained_network(spec: str) -> bool:
    """Return whether the user has trained the network `spec`, in any version and with any settings."""
    parsed_spec = parse_spec(spec)
    if parsed_spec.is_python_file:
        spec = str(parsed_spec._replace(name=str(Path(parsed_spec.name).resolve())))
    return any(read_json(path, _TrustedNetwork).spec == spec for path in _get_pointer_directory().glob("*.json"))


def _get_pointer_directory() -> Path:
    return get_home_directory() / "networks"


def _get_pointer_path(metadata: ComponentMetadata) -> Path:
    # The settings are part of the key, so that a stranger's file cannot choose the arguments of the user's code.
    key = hash_json(metadata.network, metadata.code, metadata.settings)
    return _get_pointer_directory() / f"{key}.json"
