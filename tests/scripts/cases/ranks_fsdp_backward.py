"""FSDP2: on rank 1, the unused branch of a hand-written ELU overflows."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4))
for module in (*model, model):
    fully_shard(module, mesh=dist.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
torch.manual_seed(1 + rank)
for step in range(6):
    x = torch.randn(16, 8) * (255 if (step, rank) == (3, 1) else 1)
    h = model(x)
    out = torch.where(h > 0, h, h.exp() - 1)  # culprit: branch, rank 1
    loss = F.l1_loss(out, x[:, :4])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
dist.destroy_process_group()
