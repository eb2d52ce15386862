"""The image quality of each image, and its means in a record. Importing this needs no torch."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from weatherbench.runs.record import ConditionResult

MAX_PSNR = 100.0  # dB; what one image that equals its reference counts as in a mean


class ImageScores(Struct, frozen=True, omit_defaults=True):
    """One condition's values, in the order of its labels' frames. A list is empty where it was not measured."""

    mse: list[float] = []
    ssim: list[float] = []

    def summarize_into(self, result: ConditionResult) -> ConditionResult:
        """Return `result` with the mean MSE, PSNR and SSIM of these images."""
        return replace(
            result, mse=_compute_mean(self.mse), psnr=compute_mean_psnr(self.mse), ssim=_compute_mean(self.ssim)
        )


def compute_mean_psnr(mse_values: Sequence[float]) -> float | None:
    """Return the mean PSNR in dB of images with `mse_values` on a scale of 0 to 1, or None if all values are 0."""
    psnr_values = [min(-10 * math.log10(mse), MAX_PSNR) if mse else MAX_PSNR for mse in mse_values]
    return _compute_mean(psnr_values) if any(mse_values) else None


def _compute_mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None
