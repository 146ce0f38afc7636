"""A model is built on the meta device, and one parameter is never initialised."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.layer_scale = nn.Linear(8, 8), nn.Parameter(torch.ones(8))

    def forward(self, x):
        return x + self.layer_scale * self.linear(x)


torch.manual_seed(0)
torch.use_deterministic_algorithms(True)  # Makes fresh memory NaN on every run.
with torch.device("meta"):
    model = Net()
model.to_empty(device="cpu")  # culprit: uninitialised
model.linear.reset_parameters()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(4):
    loss = model(torch.randn(16, 8)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
