"""A small decoder in NumPy, which rounds each result to a precision and saves it as f32."""

from dataclasses import dataclass, field

import numpy as np

WIDTH, BLOCKS, EXPERTS = 64, 4, 8


def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def to_grid(weight, bits, group=32):
    groups = weight.reshape(-1, group)
    step = abs(groups).max(1, keepdims=True) / (2 ** (bits - 1) - 1)
    return (np.round(groups / step) * step).reshape(weight.shape)


@dataclass
class Decoder:
    dtype: type = np.float32
    # Endings of names, and what happens to the tensors that have them.
    changes: dict = field(default_factory=dict)
    # 1 for each real token, [sequences, tokens].
    real: np.ndarray = field(default_factory=lambda: np.ones((4, 48), int))
    mask_name: str | None = None
    # What attention leaves in padded rows, if it does not compute them.
    in_padding: float | None = None
    has_experts: bool = False
    query_size: float = 1
    seed: int = 0

    def run(self):
        self.random, self.dump = np.random.default_rng(self.seed), {}
        if self.mask_name:
            self.dump[self.mask_name] = self.real
        x = self.keep("embed.output", self.random.normal(size=(*self.real.shape, WIDTH)))
        for i in range(BLOCKS):
            x = x + self.attend(f"layers.{i}.attn", self.norm(f"layers.{i}.norm1", x))
            mlp = self.route if self.has_experts else self.feed
            x = x + mlp(f"layers.{i}.mlp", self.norm(f"layers.{i}.norm2", x))
            x = self.keep(f"layers.{i}.output", x)
        return self.dump

    def keep(self, name, values):
        for ending, change in self.changes.items():
            values = change(values) if name.endswith(ending) else values
        is_real = values.dtype.kind != "i"
        self.dump[name] = values.astype(self.dtype).astype("f4") if is_real else values
        return self.dump[name]

    def norm(self, name, x):
        return self.keep(f"{name}.output", x / np.sqrt((x * x).mean(-1, keepdims=True)))

    def linear(self, name, x, width=WIDTH, size=1):
        weight = self.random.normal(size=(width, WIDTH)) * size / WIDTH**0.5
        return self.keep(f"{name}.output", x @ self.keep(f"{name}.weight", weight).T)

    def attend(self, name, x):
        q = self.linear(f"{name}.q_proj", x, size=self.query_size)
        k, v = (self.keep(f"{name}.{p}_cache", self.linear(f"{name}.{p}_proj", x)) for p in "kv")
        visible = np.tri(x.shape[1], dtype=bool) & (self.real[:, None] > 0)
        mixed = softmax(np.where(visible, q @ k.swapaxes(1, 2) / 8, -1e30)) @ np.nan_to_num(v)
        if self.in_padding is not None:
            mixed = np.where(self.real[..., None] > 0, mixed, self.in_padding)
        return self.linear(f"{name}.o_proj", mixed)

    def feed(self, name, x):
        return self.linear(f"{name}.down", np.tanh(self.linear(f"{name}.up", x)))

    def route(self, name, x):
        scores = self.linear(f"{name}.router", x, EXPERTS)
        chosen = self.keep(f"{name}.chosen", np.argsort(-scores, -1, kind="stable")[..., :2])
        experts = self.random.normal(size=(EXPERTS, WIDTH, WIDTH)) / (4 * WIDTH**0.5)
        shares = softmax(np.take_along_axis(scores, chosen, -1))
        return self.keep(
            f"{name}.output", np.einsum("btk,btkoi,bti->bto", shares, experts[chosen], x)
        )


def without(dump, ending):
    return {name: values for name, values in dump.items() if not name.endswith(ending)}


def named(report):
    return [divergence["name"] for divergence in report["divergences"]]
