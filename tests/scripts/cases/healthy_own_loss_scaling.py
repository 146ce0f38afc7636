"""Healthy: the script scales its own loss, and skips a step whose gradient norm is not finite."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scale = 2.0**19
for step in range(10):
    x = torch.randn(16, 8)
    with torch.autocast("cpu", torch.float16):
        loss = F.mse_loss(model(x), x[:, :1])
    optimizer.zero_grad()
    (loss * scale).backward()
    for parameter in model.parameters():
        parameter.grad /= scale
    if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
        optimizer.step()
    else:
        scale /= 2
    print(step, loss.item(), scale)
