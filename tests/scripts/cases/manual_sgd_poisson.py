"""Poisson regression with hand-written SGD. A rate that went through a ReLU reaches 0."""

import torch

torch.manual_seed(0)
x = torch.rand(64, 4)
counts = torch.poisson(4 * x[:, 0] ** 4)
weight = torch.zeros(4, requires_grad=True)
bias = torch.tensor(2.0, requires_grad=True)
for step in range(15):
    rate = (x @ weight + bias).relu()
    log_rate = rate.log()  # culprit: log
    loss = (rate - counts * log_rate).mean()
    loss.backward()
    with torch.no_grad():
        for parameter in (weight, bias):
            parameter -= 0.4 * parameter.grad
            parameter.grad = None
    print(step, loss.item())
