import copy

import pytest
import torch
from torch import nn

from weatherbench.training.muon import KERNEL_LR_SCALE, Muon, orthogonalize_matrix


@pytest.mark.parametrize("shape", [(16, 72), (48, 12)])
def test_orthogonalization_preserves_singular_vectors_and_normalizes_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    singular_values = left.T @ orthogonalize_matrix(matrix) @ right.T
    assert (
        torch.allclose(singular_values, singular_values.diag().diag(), atol=1e-4)
        and (singular_values.diag() - 1).abs().max() < 0.35
    )


def test_kernel_updates_match_torch_muon_and_bias_updates_match_adamw():
    torch.manual_seed(0)
    convolution = nn.Conv2d(8, 16, 3).to(memory_format=torch.channels_last)
    initial_matrix, bias = convolution.weight.detach().flatten(1).clone(), copy.deepcopy(convolution.bias)
    matrix = nn.Parameter(initial_matrix.clone())
    optimizers = [
        Muon(convolution.parameters(), 0.01, weight_decay=0),
        torch.optim.Muon([matrix], 0.01 * KERNEL_LR_SCALE, weight_decay=0),
        torch.optim.AdamW([bias], 0.01, weight_decay=0),
    ]
    for _ in range(4):
        convolution.weight.grad, convolution.bias.grad = torch.randn_like(convolution.weight), torch.randn_like(bias)
        matrix.grad, bias.grad = convolution.weight.grad.flatten(1).clone(), convolution.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (convolution.weight.flatten(1) - matrix).norm() < 0.05 * (
        matrix - initial_matrix
    ).norm()  # torch's Muon rounds to bfloat16
    assert torch.equal(convolution.bias, bias)
