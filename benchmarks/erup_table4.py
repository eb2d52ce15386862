"""Reproduce Table 4 of the ERUP paper: each family of filters is fitted to images that the other has degraded.

SOURCE is a directory that contains VOC2007.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import PIL.Image
import torch
from torch import Tensor

from weatherbench.methods.preprocessors import ia_yolo
from weatherbench.methods.preprocessors.filters.bpw import apply_bpw
from weatherbench.methods.preprocessors.filters.classical import apply_gaussian_blur
from weatherbench.methods.preprocessors.filters.kbl import apply_kbl

BATCH_PIXELS = 1 << 18  # small enough to stay in the CPU cache


class FilterFamily(NamedTuple):
    """`apply` takes images and B × `shape` unbounded values, which tanh maps to the filters' ranges."""

    name: str
    shape: tuple[int, ...]
    apply: Callable[[Tensor, Tensor], Tensor]


PIXEL_WISE = FilterFamily("Pixel-wise", (sum(ia_yolo.PIXEL_WISE_PARAMETER_COUNTS),), ia_yolo.apply_pixel_wise_filters)
LOCAL = FilterFamily(
    "Sharpen + defog",
    (2,),
    lambda images, logits: ia_yolo.apply_sharpen_filter(
        ia_yolo.apply_defog_filter(images, logits[:, :1]), logits[:, 1:]
    ),
)
BPW = FilterFamily("BPW", (3, 4), lambda images, logits: apply_bpw(images, logits.tanh()))
KBL = FilterFamily("KBL", (2, 3, 9, 9), lambda images, logits: apply_kbl(images, logits.tanh()))

# The family that degrades, the one that is fitted, and the paper's initial PSNR, final PSNR and gain.
TABLE_ROWS = [
    (PIXEL_WISE, BPW, (13.90, 22.29, 8.38)),
    (BPW, PIXEL_WISE, (17.62, 27.46, 9.84)),
    (LOCAL, KBL, (12.57, 20.09, 7.52)),
    (KBL, LOCAL, (-8.17, -8.00, 0.17)),
]


def read_images(source: Path, split: str, size: int, limit: int | None) -> Tensor:
    """Return the first `limit` images of `split` under `source`, stretched to N × 3 × `size` × `size`, as uint8."""
    directories = [source, source / "VOC2007", source / "VOCdevkit" / "VOC2007"]
    root = next((directory for directory in directories if (directory / f"ImageSets/Main/{split}.txt").is_file()), None)
    if root is None:
        raise click.ClickException(f"{source} holds no VOC2007/ImageSets/Main/{split}.txt.")
    images = []
    for name in sorted((root / f"ImageSets/Main/{split}.txt").read_text().split())[:limit]:
        with PIL.Image.open(root / "JPEGImages" / f"{name}.jpg") as image:
            images.append(np.asarray(image.convert("RGB").resize((size, size), PIL.Image.Resampling.BILINEAR)))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()


def compute_mse(images: Tensor, targets: Tensor) -> Tensor:
    return (images - targets).square().mean((1, 2, 3))


def compute_psnr(images: Tensor, targets: Tensor) -> Tensor:
    """Return each image's PSNR in dB for a peak of 1, unclamped, as the paper's negative values imply."""
    return -10 * compute_mse(images, targets).log10()


def build_ssim_function(targets: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that computes each image's SSIM to `targets`, with an 11 × 11 window of sigma 1.5."""

    def compute_local_mean(values: Tensor) -> Tensor:
        return apply_gaussian_blur(values, 11, 1.5)

    target_mean = compute_local_mean(targets)
    target_variance = compute_local_mean(targets.square()) - target_mean.square()

    def compute_ssim(images: Tensor) -> Tensor:
        mean = compute_local_mean(images)
        product, square = mean * target_mean, mean.square()
        luminance_term = (2 * product + 0.01**2) / (square + target_mean.square() + 0.01**2)
        covariance = compute_local_mean(images * targets) - product
        variance = compute_local_mean(images.square()) - square
        ssim_map = luminance_term * (2 * covariance + 0.03**2) / (variance + target_variance + 0.03**2)
        return ssim_map.mean((1, 2, 3))

    return compute_ssim


def fit_filters(family: FilterFamily, images: Tensor, targets: Tensor, steps: int, lr: float) -> Tensor:
    """Fit `family` to map `images` to `targets`, and return its output. Each image is fitted independently."""
    logits = torch.zeros(len(images), *family.shape, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=lr)
    compute_ssim = build_ssim_function(targets)
    for _ in range(steps):
        optimizer.zero_grad()
        filtered = family.apply(images, logits)
        (compute_mse(filtered, targets) + 1 - compute_ssim(filtered)).sum().backward()
        optimizer.step()
    return family.apply(images, logits.detach())


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="test")
@click.option("--size", type=click.IntRange(1), default=160, help="The edge length to which images are stretched.")
@click.option("--limit", type=click.IntRange(2), help="Use the first N images.")
@click.option("--steps", type=click.IntRange(0), default=50)
@click.option("--rate", "lr", type=click.FloatRange(0), default=0.01, help="Adam's learning rate.")
@click.option("--one-curve", is_flag=True, help="BPW degrades all three channels with the same curve.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(
    source: Path, split: str, size: int, limit: int | None, steps: int, lr: float, one_curve: bool, seed: int
) -> None:
    pixels = read_images(source, split, size, limit)
    batch_size = max(BATCH_PIXELS // size**2, 1)
    print(f"{len(pixels)} {split} images at {size} × {size}, {steps} steps at {lr}, seed {seed}")
    print("Mean PSNR in dB ± its standard error, with the paper's figure in brackets\n")
    print("| Degraded by | Fitted | Initial | Final | Gain |\n|---|---|---|---|---|")
    for row_index, (degrading_family, fitted_family, published) in enumerate(TABLE_ROWS):
        # Uniform over each parameter's range, once the family has taken the tanh.
        rng = np.random.default_rng([seed, row_index])
        sampled_logits = np.arctanh(rng.uniform(-1, 1, (len(pixels), *degrading_family.shape)))
        if one_curve and degrading_family is BPW:
            sampled_logits[:, 1:] = sampled_logits[:, :1]
        scores = []
        logit_batches = torch.from_numpy(sampled_logits).float().split(batch_size)
        for pixel_batch, logits in zip(pixels.split(batch_size), logit_batches, strict=True):
            images = pixel_batch / 255
            targets = degrading_family.apply(images, logits)
            initial = compute_psnr(images, targets)
            final = compute_psnr(fit_filters(fitted_family, images, targets, steps, lr), targets)
            scores.append(torch.stack([initial, final, final - initial]))
        cells = [
            f"{values.mean():.2f} ± {values.std() / len(values) ** 0.5:.2f} ({published_value:.2f})"
            for values, published_value in zip(torch.cat(scores, dim=1), published, strict=True)
        ]
        print(f"| {degrading_family.name} | {fitted_family.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
