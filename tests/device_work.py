"""Counts the operators in a block of code, and the points at which the host would wait for a GPU. It needs no GPU.

On the CPU, each tensor is attributed to the host or to a simulated device. A tensor is on the host if it comes from
NumPy, from a factory without `device=`, from a download, or only from other host tensors. Every other tensor is on the
device, as is each one that existed before the block. Only the calling thread is observed.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

# Operators that return a Python value, or a tensor whose shape depends on values.
DATA_DEPENDENT_OPERATORS = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"),
    *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
}
INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
READ_METHODS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
DATA_FACTORIES = (torch.tensor, torch.as_tensor, torch.asarray)


@dataclass
class DeviceWork:
    """The counts of one block. A blocking upload is a synchronization too: CUDA waits for the stream's earlier work."""

    operator_count: int = 0  # without views
    synchronizations: Counter[str] = field(default_factory=Counter)  # by operator or method name; uploads as "upload"
    uploaded_bytes: Counter[torch.dtype] = field(default_factory=Counter)  # by `Tensor.to`, blocking or not

    @property
    def synchronization_count(self):
        return self.synchronizations.total()


class _HostTensors:
    def __init__(self):
        self._tensors = WeakIdKeyDictionary()

    def __contains__(self, tensor):
        return tensor.is_cpu and tensor in self._tensors

    def add(self, outputs):
        self._tensors.update((tensor, True) for tensor in _list_tensors(outputs))

    def discard(self, outputs):
        for tensor in _list_tensors(outputs):
            self._tensors.pop(tensor, None)


def _list_tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _uses_default_device(function):
    """Return whether `function` is a factory within `with device:`."""
    return _device.CURRENT_DEVICE is not None and function in _device._device_constructors()


class _OperatorMode(TorchDispatchMode):
    def __init__(self, work, host_tensors):
        super().__init__()
        self.work, self.host_tensors = work, host_tensors

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__
        outputs = operator(*args, **kwargs)
        if operator.namespace == "prim":  # a fake tensor's `device`
            return outputs
        if not operator.is_view:
            self.work.operator_count += 1
        if name == "lift_fresh" or all(tensor in self.host_tensors for tensor in _list_tensors((args, kwargs))):
            self.host_tensors.add(outputs)
        elif name in DATA_DEPENDENT_OPERATORS:
            self.work.synchronizations[name] += 1
        elif name in INDEXING_OPERATORS:
            indices = _list_tensors(args[1])
            if any(index.dtype == torch.bool for index in indices):
                self.work.synchronizations[name] += 1
            elif any(index in self.host_tensors and index.ndim for index in indices):
                self.work.synchronizations["upload"] += 1
        elif name == "repeat_interleave" and isinstance(args[-1], Tensor) and kwargs.get("output_size") is None:
            self.work.synchronizations[name] += 1
        return outputs


class _TransferMode(TorchFunctionMode):
    def __init__(self, work, host_tensors):
        super().__init__()
        self.work, self.host_tensors = work, host_tensors

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        outputs = function(*args, **kwargs)
        if function in (Tensor.to, Tensor.cpu):
            return self._record_transfer(function, args, kwargs, outputs)
        if function in READ_METHODS and args[0] not in self.host_tensors:
            self.work.synchronizations[function.__name__] += 1
        elif function is Tensor.copy_ and (args[0] in self.host_tensors) != (args[1] in self.host_tensors):
            if not (kwargs.get("non_blocking") or any(args[2:])):
                self.work.synchronizations["copy_"] += 1
        elif function is Tensor.type_as and args[0] in self.host_tensors and args[1] not in self.host_tensors:
            self.work.synchronizations["upload"] += 1
            outputs = outputs.view_as(outputs)
            self.host_tensors.discard(outputs)
        elif function is Tensor.new_tensor or kwargs.get("device") is not None or _uses_default_device(function):
            if function is Tensor.new_tensor and args[0] in self.host_tensors:
                return outputs
            is_from_host = function in DATA_FACTORIES and (
                not isinstance(args[0], Tensor) or args[0] in self.host_tensors
            )
            if function is Tensor.new_tensor or is_from_host:
                self.work.synchronizations["upload"] += 1
            self.host_tensors.discard(outputs)
        return outputs

    def _record_transfer(self, function, args, kwargs, output):
        """The string "cpu" names the host. A `torch.device` names the device, even if it is the CPU."""
        source = args[0]
        target = "cpu" if function is Tensor.cpu else kwargs.get("device", next(iter(args[1:]), None))
        is_to_host = isinstance(target, str) and target == "cpu"
        if not isinstance(target, str | torch.device | Tensor):
            return output
        if isinstance(target, Tensor):
            is_to_host = target in self.host_tensors
        if is_to_host == (source in self.host_tensors):
            return output
        output = output.view_as(output)  # on the CPU, `to` returns `source` itself
        if is_to_host:  # also if it is non-blocking: the host must wait before it reads the copy
            self.work.synchronizations["cpu"] += 1
            self.host_tensors.add(output)
        else:
            self.work.uploaded_bytes[source.dtype] += source.numel() * source.element_size()
            if "non_blocking" not in kwargs:  # its value can depend on the device, which is simulated here
                self.work.synchronizations["upload"] += 1
            self.host_tensors.discard(output)
        return output


@contextmanager
def count_device_work(host_tensors=()):
    """Yield a `DeviceWork` that counts the work in the block. `host_tensors` are existing tensors on the host."""
    work, tracked_tensors = DeviceWork(), _HostTensors()
    tracked_tensors.add(host_tensors)
    with _TransferMode(work, tracked_tensors), _OperatorMode(work, tracked_tensors):
        yield work
