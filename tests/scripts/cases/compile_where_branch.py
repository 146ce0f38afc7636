"""A compiled sinc guards x = 0 with where, but the unused branch still has a gradient."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequency, self.head = nn.Parameter(torch.rand(8) + 1), nn.Linear(8, 1)

    def forward(self, distance):
        x = distance * self.frequency
        return self.head(torch.where(x == 0, 1.0, x.sin() / x))  # culprit: branch


torch.manual_seed(0)
model = torch.compile(Net(), backend="aot_eager")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(6):
    distance = torch.rand(16, 1) + 0.1
    if step == 2:
        distance[5] = 0
    loss = F.mse_loss(model(distance), distance.cos())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
