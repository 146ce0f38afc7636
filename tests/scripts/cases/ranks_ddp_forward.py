"""DDP: rank 1 takes the log of a depth that the sensor reported as 0."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
torch.manual_seed(1 + rank)
for step in range(6):
    x, depth = torch.randn(16, 8), torch.rand(16, 1) + 0.5
    if (step, rank) == (3, 1):
        depth[4] = 0
    target = depth.log()  # culprit: log, rank 1
    loss = F.mse_loss(model(x), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
dist.destroy_process_group()
