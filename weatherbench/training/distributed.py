"""The setup of Accelerate, and batch normalization across CPU processes."""

from collections.abc import Callable
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from weatherbench.errors import UserError

MIXED_PRECISION_MODES = {"float32": "no", "float16": "fp16", "bfloat16": "bf16"}


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolve `precision` for `device`. `auto` selects mixed precision if the device supports it natively."""
    if precision == "float16" and device.type == "cpu":
        raise UserError("precision float16 needs a GPU. Use --precision bfloat16 or float32.")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "float32"


def start_accelerator(device: torch.device, precision: str, allow_unused_parameters: bool = False) -> Accelerator:
    """Return an `Accelerator` for `device` and `precision`, which is a result of `choose_precision`.

    `allow_unused_parameters` lets several processes train a network in which some parameters get no gradient.
    """
    # Accelerate's state is global: without a reset, a process keeps the device and precision of its first run.
    AcceleratorState._reset_state(reset_partial_state=True)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=MIXED_PRECISION_MODES[precision],
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=allow_unused_parameters)],
    )


class _AllReduceSum(torch.autograd.Function):
    """The differentiable sum of a tensor over all processes."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _AllReduceSum.forward(context, gradients[0])


def _apply_sync_batch_norm(
    features: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Compute `functional.batch_norm` over all processes."""
    axes = [0, *range(2, features.ndim)]
    value_count = int(_AllReduceSum.apply(torch.tensor(features.numel() // features.shape[1])))
    mean = _AllReduceSum.apply(features.float().sum(axes, keepdim=True)) / value_count
    centered = features - mean
    variance = _AllReduceSum.apply(centered.square().sum(axes, keepdim=True)) / value_count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().flatten(), momentum)
        running_var.lerp_(variance.detach().flatten() * value_count / (value_count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight.view_as(mean))
    return (centered * scale + (0 if bias is None else bias.view_as(mean))).to(features.dtype)


class CpuSyncBatchNorm(TorchFunctionMode):
    """A context in which batch norm computes its statistics over the batches of all processes.

    It replaces `torch.nn.SyncBatchNorm`, which rejects CPU tensors.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return _apply_sync_batch_norm(*args, **kwargs)
        return func(*args, **(kwargs or {}))
