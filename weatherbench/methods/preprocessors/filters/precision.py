"""Excludes the filters from half precision, whose 8 or 11 bits cannot represent a curve's knots or a kernel's sum."""

from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor


def force_full_precision[**P](function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Wrap `function` to run with autocast off and its positional tensors in float32, or float64 if any of them is."""

    @wraps(function)
    def call_in_full_precision(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        tensors = [value for value in args if isinstance(value, Tensor)]
        dtype = torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
        promoted_args = [value.to(dtype) if isinstance(value, Tensor) else value for value in args]
        with torch.autocast(tensors[0].device.type, enabled=False):
            return function(*promoted_args, **kwargs)  # type: ignore[arg-type]

    return call_in_full_precision
