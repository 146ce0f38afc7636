"""Bugs to plant in a module of a PyTorch model."""

import torch
from torch import nn


def transpose(module: nn.Module) -> None:
    module.weight.data = module.weight.data.transpose(-1, -2).contiguous()


def swap(one: nn.Module, other: nn.Module) -> None:
    one.weight, other.weight = other.weight, one.weight


def leave_unloaded(module: nn.Module) -> None:
    """Random weights of the right size, which ruin all that follows."""
    noise = torch.randn(module.weight.shape, generator=torch.Generator().manual_seed(0))
    module.weight = nn.Parameter(noise * module.weight.detach().std())


def drop_bias(module: nn.Module) -> None:
    module.bias = None
