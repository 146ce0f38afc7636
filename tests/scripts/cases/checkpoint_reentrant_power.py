"""In a reentrant checkpoint, a spectrum's magnitude is compressed where it is 0."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def block(x):
    magnitude = (x * gain).abs()
    compressed = magnitude**0.3  # culprit: root
    return model(compressed)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
gain = nn.Parameter(torch.ones(8))
optimizer = torch.optim.Adam([gain, *model.parameters()])
for step in range(6):
    x = torch.randn(16, 8)
    if step == 3:
        x[-1, 4:] = 0
    loss = checkpoint(block, x.requires_grad_(), use_reentrant=True).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
