"""Teacher and student ban the same token from step 2, and their log ratio is Inf - Inf."""

import torch
from torch import nn

torch.manual_seed(0)
teacher, model = nn.Linear(8, 10), nn.Linear(8, 10)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(5):
    x = torch.randn(16, 8)
    banned = torch.arange(10) >= (10 if step < 2 else 9)
    logits = torch.stack([teacher(x).detach(), model(x)])
    logits = logits.masked_fill(banned, -torch.inf)  # culprit: inf-inf
    log_p, log_q = logits.log_softmax(-1)
    log_ratio = log_p - log_q  # culprit: inf-inf
    loss = (log_p.exp() * log_ratio).sum(-1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
