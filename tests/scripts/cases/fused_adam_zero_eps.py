"""Fused Adam with eps=0: an embedding that is unfrozen in step 3 has rows with no gradient."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, eps=0.0, fused=True)
for step in range(7):
    model[0].requires_grad_(step >= 3)
    ids = torch.randint(50, (16,))
    loss = F.cross_entropy(model(ids), ids % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # culprit: division
    print(step, loss.item())
