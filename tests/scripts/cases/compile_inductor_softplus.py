"""Under the default torch.compile, a hand-written softplus overflows on an unscaled batch."""

import torch
from torch import nn


@torch.compile
def logistic_loss(logits, signs):
    odds = torch.exp(-signs * logits)  # culprit: overflow
    return torch.log(1 + odds).mean()


torch.manual_seed(0)
model = nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(6):
    x = torch.randn(16, 8) * (255 if step == 3 else 1)
    loss = logistic_loss(model(x), x[:, :1].sign())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
