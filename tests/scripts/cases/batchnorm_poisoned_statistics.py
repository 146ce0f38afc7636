"""A bad batch is skipped, but BatchNorm has kept it, so only evaluation gives NaN."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

rows = np.random.default_rng(0).normal(size=(6, 16, 8)).astype("float32")
rows[2, 5, 1] = np.nan  # culprit: data
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step, batch in enumerate(rows):
    x = torch.from_numpy(batch)  # culprit: data
    loss = F.mse_loss(model(x), torch.ones(16, 1))
    if loss.isnan():
        print(step, "skipped")
        continue
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
model.eval()
with torch.no_grad():
    print("validation loss", F.mse_loss(model(torch.randn(16, 8)), torch.ones(16, 1)).item())
