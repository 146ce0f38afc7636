"""Lightning: statistics pooling takes the root of a silent clip's variance."""

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Speaker(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv1d(2, 8, 3, bias=False), nn.Linear(16, 4)

    def training_step(self, batch, step):
        h = self.conv(batch[0])
        variance = h.square().mean(-1) - h.mean(-1).square()
        spread = variance.sqrt()  # culprit: root
        loss = F.cross_entropy(self.head(torch.cat([h.mean(-1), spread], 1)), batch[1])
        print(step, loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


torch.manual_seed(0)
clips = torch.randn(24, 2, 20)
clips[10] = 0
trainer = L.Trainer(max_epochs=1, accelerator="cpu", barebones=True, gradient_clip_val=1.0)
trainer.fit(Speaker(), DataLoader(TensorDataset(clips, torch.randint(4, (24,))), 4))
