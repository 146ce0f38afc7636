"""Healthy dumps of a model, and dumps with one fault that leaves every value finite."""

import copy
import os
import random

import numcheck
import numpy as np
import peft
import torch
from safetensors.torch import save_file
from torch import nn
from transformers import AutoModel

from tests.accuracy.bugs import is_dense

F16_END = torch.finfo(torch.float16).max


def uninitialised(like, seed):
    """What the allocator leaves: pointers, small integers, zeros and other tensors' values."""
    random = np.random.default_rng(seed)
    count = like.numel() // 2 + 1
    words = random.standard_normal(2 * count, np.float32).view(np.uint64)
    heaps = random.integers(0x5500 << 32, 0x7FFF << 32, 3, np.uint64)
    pointers = random.choice(heaps, count) + 16 * random.integers(1 << 20, size=count, dtype="u8")
    sizes = random.integers(1024, size=count, dtype=np.uint64)
    kind = random.choice(4, count, p=random.dirichlet(np.ones(4)))
    memory = np.choose(kind, [words, pointers, sizes, 0 * words]).view(np.float32)
    return torch.from_numpy(memory[: like.numel()]).nan_to_num(0, 0, 0).view(like.shape)


def without_a_shard(values, seed):
    values = values.clone()
    values.chunk(2, dim=seed % 2)[1].zero_()
    return values


def is_matrix(name, values):
    return values.dim() > 1 and name.endswith("weight") and values.any()


def is_gain(name, values):
    return values.dim() == 1 and name.endswith("weight")


def is_variance(name, _):
    return name.endswith("running_var")


# For each fault, the weights that it can strike and what it makes of one.
WEIGHT_FAULTS = {
    "weight of zeros": (is_matrix, lambda values, _: torch.zeros_like(values)),
    "gain of zeros": (is_gain, lambda values, _: torch.zeros_like(values)),
    "lost shard": (is_matrix, without_a_shard),
    "not gathered": (is_matrix, lambda values, _: values.new_empty(0)),
    "uninitialised weight": (is_matrix, uninitialised),
    "uninitialised gain": (is_gain, uninitialised),
    "constant weight": (is_matrix, lambda values, _: torch.ones_like(values)),
    "scale left out": (is_matrix, lambda values, _: (127 * values / values.abs().max()).round()),
    "scale applied twice": (is_matrix, lambda values, _: values * values.abs().max() / 4480),
    "negative variance": (is_variance, lambda values, _: values - values.quantile(0.05)),
}


def norm_in_f16(module, inputs, output, _):
    """An outlier in the first token, squared in f16."""
    values = inputs[0].half()
    return (values * values.pow(2).mean(-1, keepdim=True).rsqrt()).float() * module.weight


def with_outlier(_, inputs):
    values = inputs[0].clone()
    values[(0,) * values.dim()] = 900
    return (values, *inputs[1:])


def is_norm(module):
    return type(module).__name__.endswith(("LayerNorm", "RMSNorm"))


def clamped(_module, _inputs, output, _seed):
    return (3e5 * output / output.abs().max()).clamp(-F16_END, F16_END).half().float()


# For each fault, the layers that it can strike and what it makes of the output.
LAYER_FAULTS = {
    "output of zeros": (is_dense, lambda _, __, output, ___: torch.zeros_like(output)),
    "constant output": (is_dense, lambda _, __, output, ___: torch.full_like(output, 0.5)),
    "unwritten output": (is_dense, lambda _, __, output, seed: uninitialised(output, seed)),
    "clamped output": (is_dense, clamped),
    "f16 norm": (is_norm, norm_in_f16),
}


def in_type(batch, dtype):
    return {name: v.to(dtype) if v.is_floating_point() else v for name, v in batch.items()}


def record_inference(model, batches, path, **settings):
    settings = {"mode": "all", "weights": False, "raise_on_non_finite": False} | settings
    with torch.no_grad(), numcheck.record(model, path, **settings):
        for batch in batches:
            model(**batch)


def record_training(model, batches, path):
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)
    with numcheck.record(model.train(), path, mode="stats", gradients=True):
        for batch in batches:
            output = model(**batch).last_hidden_state
            nn.functional.mse_loss(output, torch.randn_like(output)).backward()
            optimizer.step()
            optimizer.zero_grad()
    return optimizer


def save_weights(model, path, dtype=torch.float32):
    path.mkdir(parents=True)
    weights = {name: values.clone() for name, values in in_type(model.state_dict(), dtype).items()}
    save_file({n: v.contiguous() for n, v in weights.items()}, path / "model.safetensors")


def write_healthy(family, model, folder):
    batches = family.batches(4)
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        name = str(dtype).removeprefix("torch.")
        save_weights(model, folder / f"weights in {name}", dtype)
        if dtype == torch.float16 and family.overflows_f16:
            continue
        narrow = copy.deepcopy(model).to(dtype)
        record_inference(narrow, [in_type(batches[0], dtype)], folder / f"activations in {name}")
    record_inference(model, batches, folder / "statistics", mode="stats", weights=True)
    record_training(copy.deepcopy(model), batches, folder / "fine-tuning")

    fresh = AutoModel.from_config(model.config)
    save_weights(fresh, folder / "fresh weights")
    record_inference(fresh.eval(), batches[:1], folder / "fresh activations")
    record_training(fresh, batches, folder / "fresh training")

    layers = [n for n, m in model.named_modules() if is_dense(m)]
    adapted = peft.inject_adapter_in_model(
        peft.LoraConfig(target_modules=layers), copy.deepcopy(model)
    )
    record_training(adapted, batches, folder / "LoRA training")


def write_bad_weights(model, folder, choose):
    """Yields each dump's name and the tensor at fault. The dumps share their other files."""
    state = model.state_dict()
    (folder / "shared").mkdir(parents=True)
    for name, values in state.items():
        np.save(folder / "shared" / f"{name}.npy", values.numpy())
    for fault, (can_strike, spoil) in WEIGHT_FAULTS.items():
        names = [name for name, values in state.items() if can_strike(name, values)]
        for name in choose.sample(names, min(2, len(names))):
            path = folder / f"{fault} in {name}"
            path.mkdir()
            for other in state.keys() - {name}:
                os.link(folder / "shared" / f"{other}.npy", path / f"{other}.npy")
            np.save(path / f"{name}.npy", spoil(state[name], choose.randrange(1000)).numpy())
            yield fault, path, name


def layers_called(model, batch):
    called = []
    hooks = [
        module.register_forward_hook(lambda *_, name=name: called.append(name))
        for name, module in model.named_modules()
    ]
    with torch.no_grad():
        model(**batch)
    for hook in hooks:
        hook.remove()
    return list(dict.fromkeys(called))


def write_bad_layers(model, batch, folder, choose):
    called = layers_called(model, batch)
    for fault, (can_strike, spoil) in LAYER_FAULTS.items():
        names = [name for name in called if can_strike(model.get_submodule(name))]
        for name in choose.sample(names, min(2, len(names))):
            layer, seed = model.get_submodule(name), choose.randrange(1000)
            hooks = [layer.register_forward_hook(lambda *call, s=seed, f=spoil: f(*call, s))]
            if spoil is norm_in_f16:
                hooks.append(layer.register_forward_pre_hook(with_outlier))
            path = folder / f"{fault} in {name}"
            record_inference(model, [batch], path)
            for hook in hooks:
                hook.remove()
            yield fault, path, f"{name}.output"


def write_faulty(family, model, folder):
    choose = random.Random(family.name)
    yield from write_bad_weights(model, folder, choose)
    yield from write_bad_layers(model, family.batch(0), folder, choose)
