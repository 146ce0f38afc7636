"""A Llama in Flax, with names of its own, a fused QKV and an axis for the heads."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

WIDTH, HEADS, KV_HEADS, HEAD, HIDDEN, BLOCKS, VOCABULARY = 128, 4, 2, 32, 352, 4, 512
EPS, ROPE_BASE = 1e-5, 1e4


def rope(x: jax.Array, base: float, interleaved: bool) -> jax.Array:
    angle = jnp.arange(x.shape[1])[:, None, None] * base ** -(jnp.arange(0, HEAD, 2) / HEAD)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else jnp.split(x, 2, -1)
    turned = [a * jnp.cos(angle) - b * jnp.sin(angle), b * jnp.cos(angle) + a * jnp.sin(angle)]
    return jnp.stack(turned, -1).reshape(x.shape) if interleaved else jnp.concatenate(turned, -1)


class Mixer(nn.Module):
    bug: str | None

    def __call__(self, q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        """The result's axes are batch, head, token and channel."""
        base = 5e5 if self.bug == "rope_base" else ROPE_BASE
        q, k = (rope(x, base, self.bug == "rope_layout") for x in (q, k))
        groups = HEADS // KV_HEADS
        if self.bug == "kv_order":
            k, v = (jnp.tile(x, (1, 1, groups, 1)) for x in (k, v))
        else:
            k, v = (jnp.repeat(x, groups, 2) for x in (k, v))
        scores = jnp.einsum("bqhc,bkhc->bhqk", q, k) / HEAD**0.5
        if self.bug != "not_causal":
            scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -1e30)
        return jnp.einsum("bhqk,bkhc->bhqc", nn.softmax(scores), v)


class Attention(nn.Module):
    bug: str | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        qkv = nn.DenseGeneral((HEADS + 2 * KV_HEADS, HEAD), use_bias=False, name="qkv")(x)
        heads = Mixer(self.bug, name="heads")(*jnp.split(qkv, [HEADS, HEADS + KV_HEADS], 2))
        out = nn.DenseGeneral(WIDTH, axis=(-2, -1), use_bias=False, name="out")
        return out(heads.swapaxes(1, 2))


class FeedForward(nn.Module):
    bug: str | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gate, up = (nn.Dense(HIDDEN, use_bias=False, name=f"wi_{i}")(x) for i in range(2))
        activation = nn.gelu if self.bug == "gelu" else nn.silu
        return nn.Dense(WIDTH, use_bias=False, name="wo")(activation(gate) * up)


class Block(nn.Module):
    bug: str | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        normed = nn.RMSNorm(1e-6 if self.bug == "eps" else EPS, name="pre_attn")(x)
        x = x + Attention(self.bug, name="attn")(normed)
        y = FeedForward(self.bug, name="ffn")(nn.RMSNorm(EPS, name="pre_ffn")(x))
        return y if self.bug == "no_residual" else x + y


class Llama(nn.Module):
    bug: str | None = None
    at: int | None = None

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Embed(VOCABULARY, WIDTH, name="embedder")(tokens)
        for i in range(BLOCKS):
            x = Block(self.bug if i == self.at else None, name=f"block_{i}")(x)
        x = nn.RMSNorm(EPS, name="final_norm")(x)
        return nn.Dense(VOCABULARY, use_bias=False, name="unembed")(x)


def _convert_block(weights: dict[str, np.ndarray], bug: str | None) -> dict[str, Any]:
    qkv = np.concatenate([weights[f"self_attn.{part}_proj"] for part in "qkv"]).T
    out = weights["self_attn.o_proj"] if bug == "transposed" else weights["self_attn.o_proj"].T
    gate, up, down = (weights[f"mlp.{part}_proj"].T for part in ("gate", "up", "down"))
    if bug == "swapped":
        gate, up = up, gate
    if bug == "reshaped":
        qkv = qkv.T.reshape(qkv.shape)
    return {
        "pre_attn": {"scale": weights["input_layernorm"]},
        "attn": {
            "qkv": {"kernel": qkv.reshape(WIDTH, -1, HEAD)},
            "out": {"kernel": out.reshape(HEADS, HEAD, WIDTH)},
        },
        "pre_ffn": {"scale": weights["post_attention_layernorm"]},
        "ffn": {"wi_0": {"kernel": gate}, "wi_1": {"kernel": up}, "wo": {"kernel": down}},
    }


def convert(weights: dict[str, np.ndarray], bug: str | None, at: int | None) -> dict[str, Any]:
    """The variables for a transformers state dict, whose names have lost their ".weight"."""
    params = {
        "embedder": {"embedding": weights["model.embed_tokens"]},
        "final_norm": {"scale": weights["model.norm"]},
        "unembed": {"kernel": weights["lm_head"].T},
    }
    for i in range(BLOCKS):
        own = {name.removeprefix(f"model.layers.{i}."): w for name, w in weights.items()}
        params[f"block_{i}"] = _convert_block(own, bug if i == at else None)
    return {"params": params}
