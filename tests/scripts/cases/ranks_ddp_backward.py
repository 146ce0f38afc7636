"""DDP: rank 1 takes the root of a zero flow. The all-reduce spreads its NaN gradient."""

import os

import torch
import torch.distributed as dist
from torch import nn

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(nn.Linear(8, 2, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + rank)
for step in range(6):
    motion = torch.randn(16, 8)
    if (step, rank) == (2, 1):
        motion[7] = 0
    error = model(motion) - motion[:, :2]
    loss = error.square().sum(-1).sqrt().mean()  # culprit: root, rank 1
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
dist.destroy_process_group()
