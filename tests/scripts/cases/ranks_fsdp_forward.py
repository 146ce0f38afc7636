"""FSDP2: attention pooling on rank 0 meets a bag with no items."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard


class Pool(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.head = nn.Linear(8, 2), nn.Linear(8, 2)

    def forward(self, x, absent):
        scores = self.score(x).masked_fill(absent, -torch.inf)  # culprit: masked, rank 0
        weights = scores.softmax(1)  # culprit: masked, rank 0
        return self.head(weights.mT @ x).mean(1)


os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = Pool()
for module in (model.score, model.head, model):
    fully_shard(module, mesh=dist.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
torch.manual_seed(1 + rank)
for step in range(6):
    sizes = torch.randint(1, 6, (4, 1, 1))
    if (step, rank) == (3, 0):
        sizes[2] = 0
    logits = model(torch.randn(4, 5, 8), torch.arange(5)[:, None] >= sizes)
    loss = F.cross_entropy(logits, torch.randint(2, (4,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
dist.destroy_process_group()
