"""The compilation of a training objective with `torch.compile`."""

from collections.abc import Callable

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from weatherbench.errors import UserError
from weatherbench.training.data.batches import TrainingBatch

BACKEND = "inductor"


def compile_model(model: nn.Module, accelerator: Accelerator) -> Callable[[TrainingBatch], dict[str, Tensor]]:
    """Return a compiled version of `model`, an objective that `accelerator` has prepared, with the same parameters.

    The graph contains the networks and the loss, forward and backward. The optimizer stays outside, so that a new
    learning rate causes no recompilation. A new image size causes one for each axis, which then becomes dynamic.
    """
    # All runs of a process share the code of `forward`, and so its limit on recompilations.
    torch.compiler.reset()
    uses_cuda_graphs = accelerator.device.type == "cuda" and accelerator.num_processes == 1
    compiled_model = torch.compile(model, backend=BACKEND, mode="reduce-overhead" if uses_cuda_graphs else None)

    def compute_losses(batch: TrainingBatch) -> dict[str, Tensor]:
        if batch.targets is not None:
            torch._dynamo.maybe_mark_dynamic(batch.targets, 0)
        try:
            return compiled_model(batch)
        except torch._dynamo.exc.TorchDynamoException as error:
            reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            raise UserError(f"torch.compile failed: {reason}. Train with --no-compile.") from error

    return compute_losses
