"""Healthy: a CRF forbids a transition with a parameter that is -Inf on purpose."""

import torch
from torch import nn

torch.manual_seed(0)
emit = nn.Linear(8, 3)
transitions = nn.Parameter(torch.randn(3, 3))
with torch.no_grad():
    transitions[0, 2] = -torch.inf
optimizer = torch.optim.Adam([transitions, *emit.parameters()], lr=1e-2)
tags = torch.tensor([0, 1, 2, 2, 0])
for step in range(5):
    scores = emit(torch.randn(5, 8))
    alpha = scores[0]
    for score in scores[1:]:
        alpha = (alpha[:, None] + transitions).logsumexp(0) + score
    gold = scores[range(5), tags].sum() + transitions[tags[:-1], tags[1:]].sum()
    loss = alpha.logsumexp(0) - gold
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
