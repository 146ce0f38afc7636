"""Healthy: a packed LSTM with CTC, where zero_infinity drops a target that is too long."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.ModuleList([nn.LSTM(4, 8, bidirectional=True), nn.Linear(16, 6)])
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
frames, letters = torch.tensor([10, 8, 3]), torch.tensor([4, 3, 5])
for step in range(5):
    packed = nn.utils.rnn.pack_padded_sequence(torch.randn(10, 3, 4), frames)
    hidden, _ = nn.utils.rnn.pad_packed_sequence(model[0](packed)[0])
    log_p = model[1](hidden).log_softmax(-1)
    loss = F.ctc_loss(log_p, torch.randint(1, 6, (3, 5)), frames, letters, zero_infinity=True)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
