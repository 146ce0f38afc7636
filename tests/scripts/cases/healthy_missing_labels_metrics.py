"""Healthy: NaN labels are masked, NaN features filled, and a 0/0 precision is printed."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(5):
    x, y = torch.randn(16, 8), torch.randint(2, (16, 3)).float()
    x[x > 1.5] = torch.nan
    y[torch.rand(16, 3) < 0.3] = torch.nan
    logits = model(torch.nan_to_num(x))
    known = y.isfinite()
    loss = F.binary_cross_entropy_with_logits(logits[known], y[known])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
    sure = logits.detach().sigmoid() > 0.95
    precision = (sure & (y == 1)).sum() / sure.sum()
    print("precision", precision.item())
