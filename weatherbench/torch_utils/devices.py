"""Resolution of the `device` argument, and what depends on the type of a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch

from weatherbench.errors import UserError, build_unknown_name_error


def resolve_device(name: str) -> torch.device:
    """Return the device called `name`: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`. On CUDA, TF32 is disabled."""
    availability_checks: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = next(device_type for device_type, is_available in availability_checks.items() if is_available())
    device_type, _, index = name.partition(":")
    if device_type not in availability_checks or (index and not index.isdecimal()):
        raise build_unknown_name_error("device", name, ["auto", *availability_checks])
    if not availability_checks[device_type]() or (
        device_type == "cuda" and int(index or 0) >= torch.cuda.device_count()
    ):
        raise UserError(f"The device {name} is not available to torch {torch.__version__} here. Use --device cpu.")
    if device_type == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # float32 must mean float32; cuDNN's default keeps 10 bits
    return torch.device(name)


def resolve_devices(names: str) -> list[torch.device]:
    """Return the devices in `names`: one name as for `resolve_device`, or several of one type, separated by commas."""
    devices = [resolve_device(name.strip()) for name in names.split(",")]
    if len({device.type for device in devices}) > 1:
        raise UserError(f"device must list devices of one type, such as cuda:0,cuda:1, got {names}.")
    return devices if len(devices) == 1 else list(map(resolve_device_index, devices))


def resolve_device_index(device: torch.device) -> torch.device:
    """Return `device` with its index. A bare `cuda` is the current GPU, which each thread sets for itself."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def select_current_device(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which a bare `cuda` means `device` in the calling thread."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def uses_cpu_kernels(tensor: torch.Tensor) -> bool:
    """Return whether `tensor` takes the CPU's faster variant of a step, which would make a GPU wait for the host."""
    return tensor.is_cpu
