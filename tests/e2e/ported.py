"""A decoder in NumPy, as a reference dumps it and as a port with other names and layouts does."""

import numpy as np

from tests.e2e.decoder import softmax

WIDTH, HEADS, HIDDEN, VOCABULARY = 96, 3, 160, 200
HEAD = WIDTH // HEADS
TOKENS = np.random.default_rng(7).integers(1, VOCABULARY, (1, 14))
# The layers of a block, in the order of execution, and the port's names for them.
LAYERS = {
    "norm1": "ln_a",
    "query": "wq",
    "key": "wk",
    "value": "wv",
    "context": "heads",
    "out": "wo",
    "norm2": "ln_b",
    "up": "w_in",
    "act": "hidden",
    "down": "w_out",
    "sum": "resid",
}
BUGS = {
    "scale": lambda x: x * 1.02,
    "offset": lambda x: x + 0.2 * x.std(),
    "shuffled": lambda x: x[..., np.random.default_rng(0).permutation(x.shape[-1])],
    "garbage": lambda x: 30 * np.random.default_rng(0).normal(size=x.shape),
    "zeros": lambda x: 0 * x,
    "nan": lambda x: x * np.nan,
}


def forward(blocks=4, bugs=None, tokens=TOKENS, dtype=np.float32, seed=0, products=False):
    """`bugs` maps names to what goes wrong there. `products` adds each product before its bias."""
    random, dump = np.random.default_rng(seed), {}

    def keep(name, x):
        dump[name] = (bugs or {}).get(name, np.asarray)(x).astype(dtype).astype(np.float32)
        return dump[name]

    def linear(name, x, width=WIDTH):
        product = x @ random.normal(size=(x.shape[-1], width)) / x.shape[-1] ** 0.5
        if products:
            keep(f"{name}.product", product)
        return keep(name, product + random.normal(0, 0.1, width))

    def norm(name, x):
        scale = random.uniform(0.5, 1.5, WIDTH)
        return keep(name, x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale)

    x = keep("embed", random.normal(size=(VOCABULARY, WIDTH))[tokens])
    for block in (f"layers.{i}" for i in range(blocks)):
        h = norm(f"{block}.norm1", x)
        q, k, v = (split_heads(linear(f"{block}.{p}", h)) for p in ("query", "key", "value"))
        visible = np.tri(x.shape[1], dtype=bool) & (tokens[:, None, None] > 0)
        mixed = softmax(np.where(visible, q @ k.swapaxes(2, 3) / HEAD**0.5, -1e30)) @ v
        x = x + linear(
            f"{block}.out", keep(f"{block}.context", mixed.swapaxes(1, 2).reshape(x.shape))
        )
        h = linear(f"{block}.up", norm(f"{block}.norm2", x), HIDDEN)
        x = keep(f"{block}.sum", x + linear(f"{block}.down", keep(f"{block}.act", np.tanh(h))))
    linear("head", norm("final", x), VOCABULARY)
    return dump


def split_heads(x):
    return x.reshape(*x.shape[:2], HEADS, HEAD).swapaxes(1, 2)


def port_name(name):
    if not name.startswith("layers."):
        return "m_" + name
    _, block, layer, *rest = name.split(".")
    return "/".join([f"blk{block}", LAYERS[layer], *rest])


def renamed(dump):
    return {port_name(name): x for name, x in dump.items()}


def numbered(dump):
    """As an exporter names operators: one counter through all the blocks."""
    return {f"op_{i}": x for i, x in enumerate(dump.values())}


def rearranged(dump):
    """With a fused projection, heads before tokens, and only the last token's logits."""
    port = {}
    for name, x in renamed(dump).items():
        if name.endswith(("wq", "wk", "wv")):
            fused = name[:-2] + "qkv"
            port[fused] = np.concatenate([port[fused], x], -1) if fused in port else x
        else:
            port[name] = split_heads(x) if name.endswith("heads") else x
    return port | {"m_head": port["m_head"][:, -1]}


def saved(folder, ref, new):
    np.savez(folder / "ref.npz", **ref)
    np.savez(folder / "new.npz", **new)
    return folder / "ref.npz", folder / "new.npz"
