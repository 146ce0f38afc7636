"""Training is fine. The validation loss is NaN: its last batch has one row, and no std."""

import torch
import torch.nn.functional as F
from torch import nn


def criterion(x):
    centred = x - x.mean(0)
    spread = x.std(0)  # culprit: division
    return F.mse_loss(model(centred / (spread + 1e-5)), x[:, :1])


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
held_out = torch.randn(33, 8)
for step in range(6):
    loss = criterion(torch.randn(16, 8))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
    if step % 3 == 2:
        with torch.no_grad():
            val_loss = torch.stack([criterion(x) for x in held_out.split(16)]).mean()
        print("validation loss", val_loss.item())
