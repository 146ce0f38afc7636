"""The script asserts that its loss is finite. One box has its corners swapped."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
boxes = torch.rand(6, 8, 4) + torch.tensor([0, 0, 2, 2])
boxes[4, 3] = boxes[4, 3].roll(2)
for step, batch in enumerate(boxes):
    sizes = batch[:, 2:] - batch[:, :2]
    target = torch.log(sizes / 2)  # culprit: log
    loss = F.smooth_l1_loss(model(torch.randn(8, 8)), target)
    assert torch.isfinite(loss), f"loss is {loss.item()} in step {step}"
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
