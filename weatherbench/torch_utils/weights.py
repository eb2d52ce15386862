"""Hashes and parameter counts of modules."""

import hashlib

import torch
from torch import nn


def count_parameters(module: nn.Module) -> int:
    """Return the number of scalar parameters of `module`."""
    return sum(parameter.numel() for parameter in module.parameters())


def hash_weights(module: nn.Module) -> str:
    """Return the SHA-256 of the names and bytes of the tensors in the state dict of `module`."""
    hasher = hashlib.sha256()
    for name, value in module.state_dict().items():
        if isinstance(value, torch.Tensor):
            hasher.update(name.encode())
            hasher.update(value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return hasher.hexdigest()
