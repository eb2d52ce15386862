"""The losses from which a config chooses for a user's restorer."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.evaluation.quality import compute_ssim
from weatherbench.training.config import LossName

CHARBONNIER_EPSILON = 1e-3

LOSS_FUNCTIONS: Mapping[LossName, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": functional.l1_loss,
    "mse": functional.mse_loss,
    "charbonnier": lambda restored, clear: ((restored - clear).square() + CHARBONNIER_EPSILON**2).sqrt().mean(),
    "ssim": lambda restored, clear: 1 - compute_ssim(restored, clear).mean(),
}


def compute_weighted_losses(restored: Tensor, clear: Tensor, weights: Mapping[LossName, float]) -> dict[str, Tensor]:
    """Return each loss in `weights` times its weight, for `restored` and `clear`, B × 3 × H × W in float32."""
    with torch.autocast(restored.device.type, enabled=False):
        return {name: weight * LOSS_FUNCTIONS[name](restored, clear) for name, weight in weights.items()}
