"""A squashed policy's tanh saturates. A step later, Normal refuses its NaN mean."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(6, 2)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(8):
    state = torch.randn(32, 6) * (1 + step)
    policy = torch.distributions.Normal(model(state), 0.5)
    raw = policy.rsample()
    action = raw.tanh()
    correction = torch.log(1 - action.square())  # culprit: log
    loss = (0.2 * (policy.log_prob(raw) - correction) - action).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
