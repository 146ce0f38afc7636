"""A pandas mapping misses one category, and the NaN goes in with the features."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

rng = np.random.default_rng(0)
table = pd.DataFrame({"age": rng.random(48), "size": rng.choice(["S", "M", "L"], 48)})
table.loc[27, "size"] = "XL"
table["size"] = table["size"].map({"S": 0, "M": 1, "L": 2})  # culprit: data
features = torch.tensor(table.to_numpy(), dtype=torch.float32)  # culprit: data
torch.manual_seed(0)
targets = torch.randn(48, 1)
targets[::5] = torch.nan
model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step, (x, y) in enumerate(DataLoader(TensorDataset(features, targets), 8)):
    known = y.isfinite()
    loss = F.mse_loss(model(x)[known], y[known])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
