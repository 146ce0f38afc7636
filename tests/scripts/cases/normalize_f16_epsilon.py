"""F.normalize's epsilon of 1e-12 is 0 in f16, and one item has no features."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(8, 8, bias=False).half()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(6):
    items = torch.randn(8, 8).half()
    if step == 3:
        items[6] = 0
    z = F.normalize(model(items), dim=-1)  # culprit: epsilon
    loss = F.cross_entropy(z @ items.T, torch.arange(8))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
