"""Safetensors files with a versioned JSON header. Reading one runs no code."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.utils.atomic_write import write_atomic

FORMAT_VERSION = 1


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: object) -> None:
    """Write `tensors` to `path` atomically, with `header` as JSON metadata."""
    text = msgspec.json.encode({"format_version": FORMAT_VERSION, "content": header}).decode()
    # Copies, since safetensors rejects tied weights. One metadata entry, since it writes several in no fixed order.
    copies = {key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()}
    write_atomic(path, save(copies, {"weatherbench": text}))


def has_header(path: Path) -> bool:
    """Return whether the file at `path` is a safetensors file that `write_tensors` wrote."""
    try:
        with safe_open(path, "pt") as file:
            return "weatherbench" in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


class _Envelope(msgspec.Struct):
    format_version: int
    content: msgspec.Raw


def read_tensors[T](path: Path, schema: type[T]) -> tuple[dict[str, Tensor], T]:
    """Return the tensors at `path`, on the CPU, and the file's header decoded as `schema`."""
    try:
        with safe_open(path, "pt") as file:
            if not (text := (file.metadata() or {}).get("weatherbench")):
                raise UserError(f"{path} was not written by weatherbench, so it does not say which network it holds.")
            envelope = msgspec.json.decode(text, type=_Envelope)
            if envelope.format_version > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {envelope.format_version}; "
                    f"this weatherbench reads up to {FORMAT_VERSION}. Upgrade it."
                )
            header = msgspec.json.decode(envelope.content, type=schema)
            # Copied, so that the file is no longer mapped and can be replaced.
            return {key: file.get_tensor(key).clone() for key in file.keys()}, header  # noqa: SIM118
    except (SafetensorError, msgspec.DecodeError, OSError) as error:
        raise UserError(f"{path} is damaged, or is not a weatherbench checkpoint: {error}.") from error


def add_key_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` with `prefix` and a dot before each key."""
    return {f"{prefix}.{key}": value for key, value in tensors.items()}


def select_key_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return those of `tensors` whose keys start with `prefix` and a dot, without that prefix."""
    return {key.removeprefix(f"{prefix}."): value for key, value in tensors.items() if key.startswith(f"{prefix}.")}
