"""Padding, static caches and a GradScaler, as transformers and PyTorch really leave them."""

import numcheck
import numpy as np
import pytest
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

from tests.support import run, scan

KEEP = torch.arange(7) >= torch.tensor([[0], [3], [2]])
TOKENS = torch.arange(21).reshape(3, 7)


def llama(layers):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        attn_implementation="eager",
    )
    return LlamaForCausalLM(config).eval()


def record_with_nan_in_padding(model, folder):
    """As a kernel that does not write the padded rows of the first layer's attention."""
    model.model.layers[0].self_attn.o_proj.register_forward_pre_hook(
        lambda _, args: args[0].masked_fill(~KEEP[..., None], torch.nan)
    )
    with torch.no_grad(), numcheck.record(model, folder, mode="all", raise_on_non_finite=False):
        return model(TOKENS, attention_mask=KEEP.long()).logits


@pytest.mark.parametrize("flags", [[], ["--fail-fast"]])
def test_the_next_attention_lets_padding_into_real_tokens(tmp_path, flags):
    assert record_with_nan_in_padding(llama(1), tmp_path / "one")[KEEP].isfinite().all()
    assert any("padded rows" in note for note in scan(tmp_path / "one", *flags)["notes"])
    assert record_with_nan_in_padding(llama(2), tmp_path / "two")[KEEP].isnan().any()
    first = scan(tmp_path / "two", *flags, status=1)["first_abnormal"]
    assert first["name"] == "model.layers.1.self_attn.o_proj.input[0]"
    assert KEEP[tuple(first["first_bad_index"][:2])]
    assert "only in padded rows" in run("scan", tmp_path / "two", *flags).stdout


def test_a_static_cache_with_nan_where_nothing_was_written(tmp_path):
    model = llama(1)
    cache = StaticCache(config=model.config, max_cache_len=20)
    tokens, mask = TOKENS, KEEP.long()
    for step in range(3):
        with torch.no_grad():
            logits = model(tokens, attention_mask=mask, past_key_values=cache).logits
        keys = cache.layers[0].keys.clone()
        keys[keys == 0] = torch.nan
        arrays = {"attention_mask": mask, "past_key_values.0.keys": keys, "logits": logits}
        np.savez(tmp_path / f"step_{step}.npz", **arrays)
        tokens, mask = logits[:, -1:].argmax(-1), nn.functional.pad(mask, (0, 1), value=1)
    assert sum(bool(tensor["allowed"]) for tensor in scan(tmp_path)["tensors"]) == 3
    keys[0, 0, 8, 0] = torch.nan
    np.savez(tmp_path / "step_2.npz", **arrays)
    assert scan(tmp_path, status=1)["first_abnormal"]["first_bad_index"] == [0, 0, 8, 0]


@pytest.mark.parametrize("accumulate", [1, 3])
@pytest.mark.parametrize("after_the_step", [False, True])
def test_the_steps_that_a_grad_scaler_skips(tmp_path, accumulate, after_the_step):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=3)
    overflowed = set()
    for step in range(60):
        with torch.autocast("cpu", torch.float16):
            out = model(torch.randn(8, 8))
        scaler.scale(out.float().square().mean()).backward()
        gradients = {f"{name}.grad": p.grad.clone() for name, p in model.named_parameters()}
        if not all(gradient.isfinite().all() for gradient in gradients.values()):
            overflowed.add(step)
        weights = {name: each.clone() for name, each in model.state_dict().items()}
        if (step + 1) % accumulate == 0:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        tensors = (model.state_dict() if after_the_step else weights) | {"2.output": out.detach()}
        np.savez(tmp_path / f"step_{step}.npz", **tensors, **gradients)
        if step > 35 and step > max(overflowed) + 2 * accumulate:
            break
    assert len(overflowed) > 3
    assert {each["batch"] for each in scan(tmp_path)["tensors"] if each["allowed"]} == overflowed
