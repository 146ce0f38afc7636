"""One row of a loaded embedding is damaged. Its token first occurs in step 3."""

import io

import torch
import torch.nn.functional as F
from torch import nn


def damaged_checkpoint(model):
    """Returns a saved model in which one float is overwritten with 0xFF bytes."""
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    value = model[0].weight[19, 2].detach().numpy().tobytes()
    return io.BytesIO(file.getvalue().replace(value, b"\xff" * 4))


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 2))
file = damaged_checkpoint(model)
model.load_state_dict(torch.load(file))  # culprit: data
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(6):
    ids = torch.arange(8) + min(4 * step, 12)
    loss = F.cross_entropy(model(ids), ids % 2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
