"""Foreach RMSprop in f16: eps rounds to 0 once a layer with small gradients is unfrozen."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)).half()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3, foreach=True)
for step in range(6):
    model[0].requires_grad_(step >= 2)
    x = torch.randn(32, 8).half()
    loss = F.mse_loss(model(x), x[:, :1] + 2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # culprit: epsilon
    print(step, loss.item())
