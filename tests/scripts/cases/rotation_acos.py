"""A geodesic loss takes the arc cosine of a dot product that leaves [-1, 1] as training goes on."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for step in range(12):
    target = F.normalize(torch.randn(16, 4), dim=-1)
    cosine = (model(target) * target).sum(-1)
    loss = torch.acos(cosine).mean()  # culprit: other
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
