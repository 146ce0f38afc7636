"""Healthy: per-sample clipping with torch.func divides by a zero norm and clamps the Inf."""

import torch
from torch import nn


def loss_of(parameters, x, weight):
    return weight * (torch.func.functional_call(model, parameters, x) - x[0]).square().sum()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
parameters = {name: value.detach() for name, value in model.named_parameters()}
per_sample = torch.func.vmap(torch.func.grad_and_value(loss_of), (None, 0, 0))
for step in range(5):
    grads, losses = per_sample(parameters, torch.randn(8, 8), (torch.arange(8) < 6).float())
    norms = torch.cat([grad.flatten(1) for grad in grads.values()], 1).norm(dim=1)
    factors = (1 / norms).clamp(max=1)
    for name, grad in grads.items():
        parameters[name] -= 0.01 * torch.tensordot(factors, grad, 1)
    print(step, losses.mean().item())
