"""Time BPW and KBL against reference implementations of ERUP's equations in torch, and check that they agree.

python benchmarks/filters.py [--threads N] [--repeats N]
"""

import statistics
import timeit
from collections.abc import Callable

import click
import torch
from torch import Tensor
from torch.nn import functional

from weatherbench.methods.preprocessors.filters.bpw import apply_bpw, compute_bpw_knots
from weatherbench.methods.preprocessors.filters.kbl import apply_kbl

Filter = Callable[[Tensor, Tensor], Tensor]

BATCH_SHAPE = (6, 3, 448, 448)
RELATIVE_TOLERANCE = 1e-4  # of the largest value


def apply_reference_bpw(images: Tensor, parameters: Tensor) -> Tensor:
    """Apply Eq. 12 as a sum of clipped ramps, scaled before the clip because torch is faster with constant bounds."""
    knot_x, knot_y = (coordinates[..., None, None] for coordinates in compute_bpw_knots(parameters))
    result = torch.zeros_like(images)
    for j in range(knot_x.shape[2] - 1):
        run, rise = knot_x[:, :, j + 1] - knot_x[:, :, j], knot_y[:, :, j + 1] - knot_y[:, :, j]
        result = result + ((images - knot_x[:, :, j]) / run).clamp(0, 1) * rise
    return result


def apply_reference_kbl(
    images: Tensor, kernels: Tensor, layout: torch.memory_format = torch.contiguous_format
) -> Tensor:
    """Apply Eq. 14 as two grouped convolutions, with one group for each channel of each image."""
    padded = functional.pad(images, 4 * [kernels.shape[-1] // 2], mode="reflect").flatten(0, 1)[None]
    padded = padded.contiguous(memory_format=layout)
    gain, offset = (
        functional.conv2d(padded, kernel.flatten(0, 1)[:, None], groups=padded.shape[1]).reshape(images.shape)
        for kernel in kernels.unbind(1)
    )
    return images * gain + offset + images


def apply_reference_kbl_channels_last(images: Tensor, kernels: Tensor) -> Tensor:
    return apply_reference_kbl(images, kernels, torch.channels_last)


def run_forward_backward(function: Filter, images: Tensor, parameters: Tensor, grad_output: Tensor) -> list[Tensor]:
    """Return the output of `function`, followed by the gradient of each input that requires one."""
    output = function(images, parameters)
    differentiable_inputs = [tensor for tensor in (images, parameters) if tensor.requires_grad]
    if not differentiable_inputs:
        return [output.detach()]
    return [output.detach(), *torch.autograd.grad(output, differentiable_inputs, grad_output)]


def measure_milliseconds(function: Filter, inputs: tuple[Tensor, Tensor, Tensor], repeats: int) -> float:
    """Return the median of `repeats` consecutive calls. Interleaved calls would time the release of another's heap."""
    return 1000 * statistics.median(
        timeit.repeat(lambda: run_forward_backward(function, *inputs), number=1, repeat=repeats)
    )


def compute_relative_error(actual_tensors: list[Tensor], expected_tensors: list[Tensor]) -> float:
    errors = [
        (actual - expected).abs().max() / expected.abs().max()
        for actual, expected in zip(actual_tensors, expected_tensors, strict=True)
    ]
    return torch.stack(errors).max().item()


@click.command(help=__doc__)
@click.option("--threads", type=click.IntRange(1), default=torch.get_num_threads())
@click.option("--repeats", type=click.IntRange(1), default=15)
def main(threads: int, repeats: int) -> None:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    # 8-bit levels without 0 and 255: the slope at a knot is undefined, so implementations may differ there.
    images, grad_output = torch.randint(1, 255, BATCH_SHAPE) / 255, torch.randn(BATCH_SHAPE)
    cases: list[tuple[str, Filter, list[Filter], tuple[int, ...]]] = [
        ("BPW", apply_bpw, [apply_reference_bpw], (3, 4)),
        # The faster of the two memory layouts is reported.
        ("KBL", apply_kbl, [apply_reference_kbl, apply_reference_kbl_channels_last], (2, 3, 9, 9)),
    ]
    print(f"Batch {BATCH_SHAPE}, float32, torch {torch.__version__}, {threads} threads, median of {repeats}\n")
    print("| Filter | Gradients | Plain, ms | Ours, ms | Speed-up | Largest relative difference |")
    print("|---|---|---|---|---|---|")
    for name, apply_filter, references, shape in cases:
        parameters = 2 * torch.rand(BATCH_SHAPE[0], *shape) - 1
        for gradients in ("image and parameters", "parameters", "none"):
            images.requires_grad_("image" in gradients)
            parameters.requires_grad_("parameters" in gradients)
            inputs = (images, parameters, grad_output)
            error = max(
                compute_relative_error(
                    run_forward_backward(apply_filter, *inputs), run_forward_backward(reference, *inputs)
                )
                for reference in references
            )
            filter_ms = measure_milliseconds(apply_filter, inputs, repeats)
            reference_ms = min(measure_milliseconds(reference, inputs, repeats) for reference in references)
            speedup = reference_ms / filter_ms
            print(f"| {name} | {gradients} | {reference_ms:.1f} | {filter_ms:.1f} | {speedup:.1f}× | {error:.0e} |")
            if not error <= RELATIVE_TOLERANCE:
                raise click.ClickException(f"{name} differs from the reference implementation by {error:.1e}.")


if __name__ == "__main__":
    main()
