"""A DataLoader worker takes the log spectrum of a silent clip."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class Clips(torch.utils.data.Dataset):
    def __init__(self):
        self.waves = torch.randn(48, 14)
        self.waves[29] = 0

    def __len__(self):
        return len(self.waves)

    def __getitem__(self, index):
        power = torch.fft.rfft(self.waves[index]).abs().square()
        return power.log10(), index % 2  # culprit: log


if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step, (x, y) in enumerate(DataLoader(Clips(), 8, num_workers=2)):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(step, loss.item())
