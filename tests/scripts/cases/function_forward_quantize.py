"""A straight-through quantizer divides by the range of a row that is all zero."""

import torch
import torch.nn.functional as F
from torch import nn


class Quantize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        scale = x.abs().amax(-1, keepdim=True) / 127
        levels = x / scale  # culprit: division
        return levels.round() * scale

    @staticmethod
    def backward(ctx, grad):
        return grad


torch.manual_seed(0)
model = nn.ModuleList([nn.Linear(8, 6), nn.Linear(6, 1)])
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(15):
    x = torch.randn(8, 8)
    loss = F.mse_loss(model[1](Quantize.apply(model[0](x).relu())), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
