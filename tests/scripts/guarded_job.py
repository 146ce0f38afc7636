"""A training job for the guard's tests. Step 3 has a fault of the given kind."""

import sys

import torch
from torch import nn

fault, folder = sys.argv[1:]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
model.append(nn.Linear(1, 2, bias=False))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
torch.save(model.state_dict(), f"{folder}/checkpoint.pt")


def batches(step):
    for micro in range(2):
        x, target = torch.randn(6 + step, 4), torch.rand(6 + step, 2) + 1
        if (step, micro) == (3, 1):
            x[0, 0] = torch.nan if fault == "input" else 0
            target[0] = 0 if fault == "gradient" else 1
        yield x, target


def train():
    for step in range(5):
        if (step, fault) == (3, "update"):
            optimizer.param_groups[0]["lr"] = float("inf")
        for x, target in batches(step):
            distance = (model(x) * target).square().sum(1).sqrt()
            loss = distance.mean()
            loss.backward()
            print(loss.item().hex())
        optimizer.step()
        optimizer.zero_grad()
        torch.save(model.state_dict(), f"{folder}/checkpoint.pt")
        torch.save(optimizer.state_dict()["state"], f"{folder}/optimizer.pt")


try:
    train()
finally:
    torch.save(model.state_dict(), f"{folder}/last.pt")
