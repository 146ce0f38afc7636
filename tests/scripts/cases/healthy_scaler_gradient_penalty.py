"""Healthy: a scaled gradient penalty overflows, with its loss, until the scale settles."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)
for step in range(14):
    x = torch.randn(16, 8)
    with torch.autocast("cpu", torch.float16):
        fit = F.mse_loss(model(x), x[:, :1])
    grads = torch.autograd.grad(scaler.scale(fit), list(model.parameters()), create_graph=True)
    penalty = sum((grad / scaler.get_scale()).square().sum() for grad in grads)
    loss = fit + 0.1 * penalty
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    print(step, loss.item(), scaler.get_scale())
