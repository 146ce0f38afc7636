"""Healthy: a frozen encoder gives NaN for wholly padded rows, which are then dropped."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.MultiheadAttention(8, 2, batch_first=True).eval()
model = nn.Linear(8, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(5):
    x, lengths = torch.randn(4, 6, 8), torch.tensor([6, 3, 0, 4])
    with torch.no_grad():
        hidden, _ = encoder(x, x, x, key_padding_mask=torch.arange(6) >= lengths[:, None])
    real = lengths > 0
    loss = F.mse_loss(model(hidden[real]), x[real][..., :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
