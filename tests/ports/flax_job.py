"""A small transformers Llama against its Flax port, eager and under jit."""

from pathlib import Path

import jax
import numcheck
import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tests.ports import flax_llama as flax
from tests.ports.job import Job, Port

IN_BLOCK = {
    "input_layernorm.output": "pre_attn",
    "self_attn.q_proj.output": "attn.qkv",
    "self_attn.k_proj.output": "attn.qkv",
    "self_attn.v_proj.output": "attn.qkv",
    "self_attn.o_proj.input[0]": "attn.heads",
    "self_attn.o_proj.output": "attn.out",
    "post_attention_layernorm.output": "pre_ffn",
    "mlp.gate_proj.output": "ffn.wi_0",
    "mlp.up_proj.output": "ffn.wi_1",
    "mlp.down_proj.output": "ffn.wo",
}


def _bug(bug: str, block: int, where: str, way: str, always: bool = False) -> Port:
    return Port(bug, block, f"model.layers.{block}.{where}", way, always)


class FlaxLlama(Job):
    ports = (
        Port(way="eager", always=True),
        Port(way="jit", always=True),
        _bug("eps", 0, "input_layernorm.", "jit", always=True),
        _bug("reshaped", 0, "self_attn.", "eager", always=True),
        _bug("rope_layout", 0, "self_attn.", "jit"),
        _bug("rope_base", 1, "self_attn.", "eager"),
        _bug("transposed", 1, "self_attn.o_proj.", "jit", always=True),
        _bug("no_residual", 1, "output", "eager"),
        _bug("kv_order", 2, "self_attn.", "jit", always=True),
        _bug("swapped", 2, "mlp.", "eager"),
        _bug("gelu", 3, "mlp.", "jit"),
        _bug("not_causal", 3, "self_attn.", "eager"),
    )

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        torch.manual_seed(0)
        config = LlamaConfig(
            vocab_size=flax.VOCABULARY,
            hidden_size=flax.WIDTH,
            intermediate_size=flax.HIDDEN,
            num_hidden_layers=flax.BLOCKS,
            num_attention_heads=flax.HEADS,
            num_key_value_heads=flax.KV_HEADS,
            rms_norm_eps=flax.EPS,
            initializer_range=0.08,
        )
        self.model = LlamaForCausalLM(config).eval().requires_grad_(False)
        for weight in self.model.parameters():
            if weight.dim() == 1:
                weight.uniform_(0.5, 1.5)
        self.tokens = torch.randint(flax.VOCABULARY, (1, 14))

    def write_reference(self, folder: Path) -> None:
        with numcheck.record(self.model, folder, mode="all", weights=False):
            self.model(self.tokens)

    def write_port(self, port: Port, folder: Path) -> None:
        weights = {k.removesuffix(".weight"): w.numpy() for k, w in self.model.named_parameters()}
        variables = jax.device_put(flax.convert(weights, port.bug, port.block))
        apply = flax.Llama(port.bug, port.block).apply
        function = jax.jit(apply) if port.way == "jit" else apply
        numcheck.record_jax(function, folder, variables, self.tokens.numpy())

    def true_pairs(self) -> dict[str, str]:
        pairs = {
            "model.embed_tokens.output": "embedder",
            "model.norm.output": "final_norm",
            "lm_head.output": "unembed",
        }
        for i in range(flax.BLOCKS):
            pairs[f"model.layers.{i}.output"] = f"block_{i}"
            pairs |= {f"model.layers.{i}.{k}": f"block_{i}.{v}" for k, v in IN_BLOCK.items()}
        return {name: f"{layer}.output" for name, layer in pairs.items()}

    def rearranged(self, port: Port, name: str, values: list[np.ndarray]) -> np.ndarray:
        [only] = values
        for place, part in enumerate("qkv"):
            if f"{part}_proj" in name:
                return np.split(only, [flax.HEADS, flax.HEADS + flax.KV_HEADS], 2)[place]
        return only.swapaxes(1, 2) if name.endswith("o_proj.input[0]") else only
