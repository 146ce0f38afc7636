"""In a non-reentrant checkpoint, left padding and a causal mask leave a query no key."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def attend(x, padding):
    q, k, v = model(x).chunk(3, -1)
    banned = torch.ones(6, 6, dtype=torch.bool).triu(1) | padding[:, None]
    scores = (q @ k.mT).masked_fill(banned, -torch.inf)  # culprit: masked
    return scores.softmax(-1) @ v  # culprit: masked


torch.manual_seed(0)
model = nn.Linear(8, 24)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(6):
    x, padding = torch.randn(4, 6, 8), torch.zeros(4, 6, dtype=torch.bool)
    padding[0, -2:] = True
    padding[1, :2] = step == 3
    out = checkpoint(attend, x, padding, use_reentrant=False)
    loss = F.mse_loss(out[~padding], x[~padding])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
