"""The Muon optimizer (Jordan et al., 2024) for convolution kernels.

`timm.optim.Muon` reaches the same loss per step, but always orthogonalizes in bfloat16, which is many times slower on
CPUs without bfloat16 instructions: see benchmarks/muon.py. `torch.optim.Muon` accepts only 2-D parameters.
"""

import math
from typing import Any

import torch
from torch import Tensor

NESTEROV_MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
KERNEL_LR_SCALE = 2.5  # the spectral norm of a kernel's update, divided by `lr`
MIN_KERNEL_DIMENSION = 8  # of a flattened kernel


class Muon(torch.optim.AdamW):
    """Updates kernels along their orthogonalized momentum, and all other parameters with AdamW."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add `param_group`, and select its kernels by their initial values."""
        super().add_param_group(param_group)
        for kernel in filter(is_muon_kernel, param_group["params"]):
            # `AdamW.load_state_dict` requires `step`.
            self.state[kernel].update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient. `closure` is ignored.

        As in torch's fused optimizers, nothing changes if the attribute `found_inf` is a nonzero tensor.
        """
        found_inf = getattr(self, "found_inf", None)
        is_skipped = None if found_inf is None else found_inf.bool()
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and "momentum" in self.state[parameter]:
                    self._update_kernel(parameter, group["lr"], group["weight_decay"], is_skipped)
                    parameter.grad = None  # AdamW skips parameters without a gradient
        super().step()

    def _update_kernel(self, kernel: Any, lr: float, weight_decay: float, is_skipped: Tensor | None) -> None:
        momentum = self.state[kernel]["momentum"]
        new_momentum = momentum.lerp(kernel.grad, 1 - NESTEROV_MOMENTUM)
        update = kernel.grad.lerp(new_momentum, NESTEROV_MOMENTUM).movedim(1, -1)
        direction = orthogonalize_matrix(update.flatten(1))
        step_size = lr * KERNEL_LR_SCALE * math.sqrt(max(direction.shape[0] / direction.shape[1], 1))
        new_kernel = kernel * (1 - lr * weight_decay)
        new_kernel.movedim(1, -1).sub_(direction.reshape(update.shape), alpha=step_size)
        for tensor, new_value in ((momentum, new_momentum), (kernel, new_kernel)):
            tensor.copy_(new_value if is_skipped is None else torch.where(is_skipped, tensor, new_value))


def is_muon_kernel(parameter: Tensor) -> bool:
    """Return whether Muon updates the untrained `parameter`: not a bias, a narrow kernel or a zero-initialized one."""
    return parameter.ndim > 1 and min(parameter.flatten(1).shape) >= MIN_KERNEL_DIMENSION and bool(parameter.any())


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with the same singular vectors and singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
