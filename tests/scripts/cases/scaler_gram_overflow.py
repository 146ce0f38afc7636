"""After harmless scaler overflows, a style loss starts whose Gram matrix overflows f16."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Conv1d(3, 4, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
for step in range(20):
    x = 10 * torch.randn(2, 3, 4096)
    with torch.autocast("cpu", torch.float16):
        features = model(x)
        loss = F.l1_loss(features[:, :3], x)
        if step >= 8:
            gram = features @ features.mT  # culprit: overflow
            loss = loss + (gram / 4096).abs().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(step, loss.item(), scaler.get_scale())
