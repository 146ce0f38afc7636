"""Healthy: a complex filter trains with a -Inf mask, then the script fails on a wrong key."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
response = nn.Parameter(torch.randn(9, dtype=torch.complex64))
optimizer = torch.optim.Adam([response], lr=1e-2)
history = {"loss": []}
for step in range(5):
    x = torch.randn(8, 16)
    logits = torch.fft.irfft(torch.fft.rfft(x) * response)
    logits = logits.masked_fill(torch.arange(16) >= 12, -torch.inf)
    loss = F.cross_entropy(logits, x[:, :12].argmax(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
    history["loss"].append(loss.item())
print(history["val_loss"])
