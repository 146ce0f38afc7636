"""A custom Swish has a stable forward pass, but its backward pass overflows exp."""

import torch
import torch.nn.functional as F
from torch import nn


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        e = torch.exp(-x)  # culprit: overflow
        return grad * (1 + e + x * e) / (1 + e) ** 2


torch.manual_seed(0)
model = nn.ModuleList([nn.Linear(8, 16), nn.Linear(16, 1)])
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(6):
    x = torch.randn(16, 8)
    if step == 3:
        x[2, 5] = 999
    hidden = Swish.apply(model[0](x))  # culprit: overflow
    loss = F.l1_loss(model[1](hidden), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
