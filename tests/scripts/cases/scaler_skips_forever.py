"""From step 3 a penalty takes the root of a zero diagonal. No loss scale can help."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=1024)
for step in range(40):
    x = torch.randn(16, 8)
    with torch.autocast("cpu", torch.float16):
        z = model(x).float()
        loss = F.mse_loss(z, x[:, :4])
        if step >= 3:
            squared = (z[:, None] - z[None]).square().sum(-1)
            loss = loss - 0.01 * squared.sqrt().mean()  # culprit: root
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(step, loss.item(), scaler.get_scale())
