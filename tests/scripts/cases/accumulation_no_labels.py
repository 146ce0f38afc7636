"""With gradient accumulation, all targets of one micro-batch are missing."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
x, y = torch.randn(16, 4, 8), torch.randn(16, 4, 1)
y[::3, 0] = torch.nan
y[9] = torch.nan
for micro in range(16):
    known = ~y[micro].isnan()
    errors = model(x[micro])[known] - y[micro][known]
    loss = errors.square().sum() / known.sum()  # culprit: division
    (loss / 4).backward()
    print(micro, loss.item())
    if micro % 4 == 3:
        optimizer.step()
        optimizer.zero_grad()
