"""Attention in half precision, on inputs that grow until its scores overflow."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.mT
        weights = (scores / 32**0.5).softmax(dim=-1)
        return self.out(weights @ v)


torch.manual_seed(0)
model = Attention()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for step in range(8):
    size = 6**step
    with torch.autocast("cpu", torch.float16):
        loss = (model(size * torch.randn(4, 10, 32)).float() / size).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
