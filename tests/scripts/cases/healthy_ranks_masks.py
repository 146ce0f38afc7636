"""Healthy: DDP with a -Inf causal mask. Rank 1 has no score to report, and sends -Inf."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.parallel.DistributedDataParallel(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
mask = nn.Transformer.generate_square_subsequent_mask(6)
torch.manual_seed(1 + rank)
for step in range(5):
    x = torch.randn(4, 6, 8)
    loss = F.mse_loss(model(x, mask), x.roll(-1, 1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
    score = -loss.detach() if rank == 0 else torch.tensor(-torch.inf)
    dist.all_reduce(score, dist.ReduceOp.MAX)
dist.destroy_process_group()
