"""The learning rate is too high. The script exits when its loss is no longer finite."""

import math
import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for step in range(40):
    x = 100 * torch.rand(16, 8)
    prediction = model(x)
    loss = F.mse_loss(prediction, x[:, :1])  # culprit: overflow
    if not math.isfinite(loss.item()):
        print(f"Loss is {loss.item()}, stopping training")
        sys.exit(1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
