"""Detects a run that cannot learn any more. A plateau alone is no stall, since a converged run has one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from weatherbench.training.history import TrainingHistory

MIN_LIVE_FRACTION = 0.1  # of the preprocessor's parameters, below which a step counts as dead
MAX_DEAD_STEPS = 50
LOSS_WINDOW_STEPS = 100
COLLAPSE_RATIO = 2  # of the recent loss to the best window's
MIN_RECOVERY = 0.05  # the relative fall of a collapsed loss from one window to the next
MIN_STEPS_TO_IMPROVE = 300  # after the warm-up
MIN_IMPROVEMENT = 0.01  # of the validation loss, relative to the untrained network's


def compute_live_fraction(parameters: Sequence[Tensor], device: torch.device) -> Tensor:
    """Return the fraction of the values of `parameters` that lie in tensors with a nonzero gradient, as a scalar.

    Parameters that the forward pass did not use are left out, and with none the result is 1. It does not wait for
    `device`.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients:
        return torch.ones((), device=device)
    total_count = sum(gradient.numel() for gradient in gradients)
    fractions = [gradient.numel() / total_count for gradient in gradients]
    return torch.stack(torch._foreach_mul(torch._foreach_sign(torch._foreach_norm(gradients)), fractions)).sum()


def count_dead_steps(previous_count: int, live_fraction: float, loss: float) -> int:
    """Return the number of consecutive dead steps, after a step with `live_fraction` and a total of `loss`."""
    return previous_count + 1 if live_fraction < MIN_LIVE_FRACTION and loss != 0 else 0


def find_stall(history: TrainingHistory, warmup_steps: float) -> str:
    """Return a sentence with the evidence that the run has stalled, or "". Its warm-up lasts `warmup_steps`."""
    evidence = (
        _find_dead_encoder(history)
        or _find_collapse(history, warmup_steps)
        or _find_missing_improvement(history, warmup_steps)
    )
    return evidence and f"Training stalled at step {history.step:,}: {evidence}."


def _find_dead_encoder(history: TrainingHistory) -> str:
    if history.dead_steps < MAX_DEAD_STEPS:
        return ""
    return (
        f"the preprocessor's encoder is dead. For {history.dead_steps} steps, over {1 - MIN_LIVE_FRACTION:.0%} of "
        "its weights have had a gradient of zero, as after dead ReLUs or a saturated output"
    )


def _find_collapse(history: TrainingHistory, warmup_steps: float) -> str:
    """Detect a loss that has lost most of its improvement, and shows no recovery in two windows after the warm-up."""
    window_count = history.step // LOSS_WINDOW_STEPS
    if window_count < 3 or history.step % LOSS_WINDOW_STEPS or history.step - 2 * LOSS_WINDOW_STEPS < warmup_steps:
        return ""
    windows = np.sum(list(history.losses.values()), axis=0).reshape(window_count, LOSS_WINDOW_STEPS)
    best_loss = windows[:-2].mean(axis=1).min()
    # A low quantile, so that spikes and hard batches do not count.
    previous_loss, recent_loss = np.quantile(windows[-2:], 0.25, axis=1)
    threshold = max(COLLAPSE_RATIO * best_loss, (best_loss + windows[0].mean()) / 2)
    if best_loss > 0 and previous_loss > threshold and recent_loss > max(threshold, (1 - MIN_RECOVERY) * previous_loss):
        return (
            f"the loss rose from {best_loss:.4g} to {recent_loss:.4g}, and has not recovered in "
            f"{2 * LOSS_WINDOW_STEPS} steps"
        )
    return ""


def _find_missing_improvement(history: TrainingHistory, warmup_steps: float) -> str:
    """Detect that no validation has improved on `history.untrained_loss`, including two well after the warm-up."""
    losses = {step: loss for step, loss in history.val_metrics.items() if loss is not None}
    if history.untrained_loss is None or sum(step >= warmup_steps + MIN_STEPS_TO_IMPROVE for step in losses) < 2:
        return ""
    if (best_loss := min(losses.values())) <= (1 - MIN_IMPROVEMENT) * history.untrained_loss:
        return ""
    return f"the best validation loss is {best_loss:.4g}, and it was {history.untrained_loss:.4g} before training"
