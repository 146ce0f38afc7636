"""Tiny models and their data, for the training runs."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

VOCABULARY = 16


def mlp(inputs=8, outputs=4, activation=nn.ReLU, width=32):
    layers = [nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def cnn():
    def stage(inputs):
        return nn.Conv2d(inputs, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()

    return nn.Sequential(*stage(1), *stage(8), nn.Flatten(), nn.Linear(8 * 6 * 6, 4))


def transformer(norm_first=True):
    blocks = [
        nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True, norm_first=norm_first)
        for _ in range(2)
    ]
    return nn.Sequential(nn.Embedding(VOCABULARY, 32), *blocks, nn.Linear(32, VOCABULARY))


class Recurrent(nn.Module):
    def __init__(self, cell=nn.LSTM, **options):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.rnn = cell(16, 32, batch_first=True, **options)
        self.head = nn.Linear(32, VOCABULARY)

    def forward(self, ids):
        return self.head(self.rnn(self.embed(ids))[0])


class Scores(nn.Module):
    def forward(self, q, k):
        return q @ k.mT / q.shape[-1] ** 0.5


class Attention(nn.Module):
    """One causal block with its scores in view, which can also decode from a cache."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 32)
        self.norm, self.last_norm = nn.LayerNorm(32), nn.LayerNorm(32)
        self.q, self.k, self.v = (nn.Linear(32, 32) for _ in range(3))
        self.scores, self.softmax = Scores(), nn.Softmax(-1)
        self.head = nn.Linear(32, VOCABULARY)

    def forward(self, ids, cache=None):
        x = self.embed(ids)
        h = self.norm(x)
        k, v = self.k(h), self.v(h)
        if cache is not None:
            k, v = cache[:] = [torch.cat(pair, 1) for pair in zip(cache, (k, v), strict=True)]
        scores = self.scores(self.q(h), k)
        if cache is None:
            scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -1e4)
        return self.head(self.last_norm(x + self.softmax(scores) @ v))


class Lora(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.lora_A = nn.Linear(base.in_features, 4, bias=False)
        self.lora_B = nn.Linear(4, base.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x):
        return self.base(x) + self.lora_B(self.lora_A(x))


class Gated(nn.Module):
    """A residual branch behind a gate that starts near zero, as in LayerScale and ReZero."""

    def __init__(self, gate):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32))
        self.gate = nn.Parameter(torch.full((32,), gate))
        self.out = nn.Identity()

    def forward(self, x):
        return x + self.out(self.gate * self.branch(x))


def gated(gate):
    return nn.Sequential(nn.Linear(8, 32), Gated(gate), Gated(gate), nn.Linear(32, 4))


def regression(model, scale=1.0, target_scale=1.0, size=16):
    x = torch.randn(size, 8)
    return mse_loss(model(x * scale), (x[:, :4] * x[:, 4:].tanh() + x[:, 4:]) * target_scale)


def classification(model, size=16, margin=0.0):
    x = torch.randn(size, 8)
    labels = x[:, :4].argmax(1)
    x[range(size), labels] += margin
    return cross_entropy(model(x), labels)


def images(model, scale=1.0):
    labels = torch.randint(4, (8,))
    x = torch.rand(8, 1, 6, 6)
    x[range(8), 0, labels] += 0.5
    return cross_entropy(model(x * scale), labels)


def tokens(model, length=6, reduction="mean"):
    ids = torch.randint(VOCABULARY, (8, length))
    target = ids.cummax(1).values
    return cross_entropy(model(ids).flatten(0, 1).float(), target.flatten(), reduction=reduction)
