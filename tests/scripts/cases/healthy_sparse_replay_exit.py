"""Healthy: sparse gradients, a half-filled torch.empty buffer, and exit status 3."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)  # Makes fresh memory NaN on every run.
model = nn.Embedding(50, 8, sparse=True)
optimizer = torch.optim.SparseAdam(model.parameters(), lr=1e-2)
replay = torch.empty(100, 8)
for step in range(5):
    filled = 10 * (step + 1)
    replay[filled - 10 : filled] = torch.randn(10, 8)
    ids = torch.randint(filled, (16,))
    loss = F.mse_loss(model(ids), replay[ids])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
sys.exit(3)
