"""Reads weights from safetensors, or from `torch.save` in its zip or legacy format, without executing their code."""

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, TypeGuard

import torch
from safetensors import SafetensorError
from safetensors.torch import load as load_safetensors
from torch import Tensor

from weatherbench.errors import UserError
from weatherbench.utils.serialization import read_bytes

ZIP_SIGNATURE = b"PK\x03\x04"
LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
MODEL_KEYS = ("model", "state_dict", "model_state_dict", "params")  # under which training scripts save a model
WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # of the keys of `DataParallel` and `torch.compile`
MAX_MODULE_COUNT = 10_000
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def load_model_weights(path: Path) -> dict[str, Tensor]:
    """Return the tensors of the model in the file at `path` by name, without a `WRAPPER_PREFIX` that all have.

    It is a .safetensors file, or holds a state dict or a whole pickled module, alone or under one of `MODEL_KEYS` of a
    dict. The classes and functions that it references are neither imported nor called.
    """
    content = read_bytes(path)
    try:
        tensors = load_safetensors(content) if path.suffix == ".safetensors" else _unpickle_tensors(content, path)
    except SafetensorError as error:
        raise UserError(f"{path} is not a valid safetensors file: {error}.") from error
    if all(map(WRAPPER_PREFIX.match, tensors)):
        return {WRAPPER_PREFIX.sub("", name): tensor for name, tensor in tensors.items()}
    return tensors


def _unpickle_tensors(content: bytes, path: Path) -> dict[str, Tensor]:
    try:
        model = _load_zip_format(content) if content.startswith(ZIP_SIGNATURE) else _load_legacy_format(content)
        if isinstance(model, dict):
            # Such a key can also hold the model's name, its hyperparameters, or one of its tensors.
            model = next(filter(_is_model, map(model.get, MODEL_KEYS)), model)
        if isinstance(model, _Placeholder):
            model = _collect_module_tensors(model)
    except Exception as error:  # a corrupt pickle can raise nearly any exception
        raise UserError(
            f"{path} is corrupt, or holds more than weights. Save it again with torch.save(model.state_dict(), path)."
        ) from error
    if not _is_state_dict(model):
        raise UserError(
            f"{path} is not a plain state dict, a mapping from names to tensors: it holds more than weights."
        )
    return dict(model)


def _is_state_dict(value: object) -> TypeGuard[dict[str, Tensor]]:
    return isinstance(value, dict) and all(
        isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in value.items()
    )


def _is_model(value: object) -> bool:
    """Return whether `value` is a pickled `nn.Module` or a non-empty state dict."""
    if isinstance(value, _Placeholder):
        return isinstance(value.state, dict) and "_modules" in value.state
    return _is_state_dict(value) and bool(value)


class _TensorUnpickler(pickle.Unpickler):
    """Resolves the globals of a state dict, and any other to a `_Placeholder`.

    Tensors are views of `storages`, which the caller then fills.
    """

    def __init__(self, stream: io.BytesIO, file_size: int) -> None:
        super().__init__(stream, encoding="utf-8")
        self.storages: dict[str, Tensor] = {}
        self.unallocated_bytes = file_size

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "builtins" | "__builtin__", "set":
                return set
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: torch.as_strided(storage, shape, strides, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in STORAGE_DTYPES:
                return STORAGE_DTYPES[name]
        return type("Placeholder", (_Placeholder,), {})  # a new class, since a pickle can set its attributes

    def persistent_load(self, persistent_id: Any) -> Any:
        if persistent_id[0] == "module":  # the legacy format stores ("module", class, source path, source text)
            return persistent_id[1]
        _, dtype, key, _, element_count, *view_metadata = persistent_id  # only the legacy format has view metadata
        if any(view_metadata):
            raise pickle.UnpicklingError(f"Storage {key} is a view of another storage, which is not supported.")
        if key not in self.storages:
            self.unallocated_bytes -= element_count * dtype.itemsize
            if self.unallocated_bytes < 0:
                raise pickle.UnpicklingError(f"Storage {key} of {element_count} elements exceeds the file size.")
            self.storages[key] = torch.empty(element_count, dtype=dtype)
        return self.storages[key]


class _Placeholder:
    """Replaces an instance of any class, or the result of any function, and keeps only its pickled state."""

    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __call__(self, *arguments: object) -> "_Placeholder":
        return _Placeholder()

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def append(self, item: object) -> None:
        """Discard `item`. The unpickler calls this to fill a deque or a subclass of list."""

    def __setstate__(self, state: object) -> None:
        self.state = state


def _collect_module_tensors(root: _Placeholder) -> dict[str, Tensor]:
    """Return the parameters and buffers of the pickled `nn.Module` `root` and its descendants, by state dict key."""
    tensors = {}
    pending = [("", root)]
    for _ in range(MAX_MODULE_COUNT):
        prefix, module = pending.pop()
        non_persistent_names = module.state.get("_non_persistent_buffers_set", ())  # absent before torch 1.6
        for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items():
            if tensor is not None and name not in non_persistent_names:
                tensors[prefix + name] = tensor
        pending += [(f"{prefix}{name}.", child) for name, child in module.state["_modules"].items() if child]
        if not pending:
            return tensors
    raise pickle.UnpicklingError(f"The model has more than {MAX_MODULE_COUNT} modules, or contains itself.")


def _load_zip_format(content: bytes) -> object:
    """Parse an archive of the pickle NAME/data.pkl and the raw values of each storage in NAME/data/KEY."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > len(content):
            raise pickle.UnpicklingError("The archive is compressed, which torch.save never does.")
        directory = archive.namelist()[0].partition("/")[0]
        unpickler = _TensorUnpickler(io.BytesIO(archive.read(f"{directory}/data.pkl")), len(content))
        loaded = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.view(torch.uint8).numpy().data[:] = archive.read(f"{directory}/data/{key}")
    return loaded


def _load_legacy_format(content: bytes) -> object:
    """Parse the format of torch before 1.6, which torch 2.16 rejects under `weights_only=True`.

    It has five pickles: magic number, protocol version, system information, the object, and the storage keys. Each
    storage follows as a little-endian int64 element count and its raw values.
    """
    stream = io.BytesIO(content)

    def create_unpickler() -> _TensorUnpickler:
        return _TensorUnpickler(stream, len(content))

    if create_unpickler().load() != LEGACY_MAGIC_NUMBER:
        raise pickle.UnpicklingError("Invalid magic number.")
    for _ in ("protocol version", "system information"):
        create_unpickler().load()
    unpickler = create_unpickler()
    loaded = unpickler.load()
    storage_keys = create_unpickler().load()
    if sorted(storage_keys) != sorted(unpickler.storages):
        raise pickle.UnpicklingError("The list of storage keys does not match the storages that tensors reference.")
    for key in storage_keys:
        storage = unpickler.storages[key]
        element_count = int.from_bytes(stream.read(8), "little")
        if element_count != len(storage) or stream.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
            raise pickle.UnpicklingError(f"Storage {key} does not have {len(storage)} elements.")
    return loaded
