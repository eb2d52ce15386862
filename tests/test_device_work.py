"""The counter of synchronizations, on which the tests of the device path rely."""

import numpy as np
import pytest
import torch

from tests.device_work import count_device_work

EXPRESSIONS = {
    "x.sum().item()": 1,
    "bool(x[0])": 1,
    "x.nonzero()": 1,
    "torch.nonzero(x, as_tuple=True)": 1,
    "x[x > 0]": 1,
    "x.unique()": 1,
    "x.tolist()": 1,
    "x.numpy()": 1,
    "x.to('cpu')": 1,
    "x.cpu().double().numpy()": 1,
    "(x.cpu(), x.cpu())": 2,
    "x[[0, 2]]": 1,
    "x.new_tensor([1, 2])": 1,
    "torch.tensor([1, 2], device=x.device).tolist()": 2,
    "torch.from_numpy(np.ones(2)).to(x.device)": 1,
    "torch.ones(2).to(x.device, non_blocking=True).tolist()": 1,
    "torch.ones(2, device=x.device).tolist()": 1,
    "torch.ones(2).to(x.device, non_blocking=True)": 0,
    "torch.empty(2).numpy()": 0,
    "x.to(x.device).to(torch.float64)": 0,
    "torch.where(x > 0, x, 0).sort()": 0,
}


@pytest.mark.parametrize("is_inference_mode", [False, True])
def test_synchronizations_are_counted_once(is_inference_mode):
    actual = {}
    for expression in EXPRESSIONS:
        names = {"x": torch.arange(4.0), "torch": torch, "np": np}
        with torch.inference_mode(is_inference_mode), count_device_work() as work:
            eval(expression, names)
        actual[expression] = work.synchronization_count
    assert actual == EXPRESSIONS


def test_operator_count_includes_the_backward_pass_and_excludes_views():
    weights = torch.ones(4, requires_grad=True)
    with count_device_work() as work:
        loss = weights.view(2, 2).exp().sum()
        assert work.operator_count == 2
        loss.backward()
    assert work.operator_count > 2
