"""Runs a model in some way and dumps it. Every float is saved as f32, which hides the precision."""

import contextlib
import copy
import io
from dataclasses import dataclass

import numpy as np
import torch

from tests.accuracy.bugs import is_dense

STEPS = {"outputs": 1, "frames": 1, "training": 3}
PARAMETER_VALUES = 16384


@dataclass(frozen=True)
class Way:
    """How a run computes."""

    dtype: torch.dtype = torch.float32
    autocast: torch.dtype | None = None
    attention: str = "sdpa"
    threads: int = 2
    onnx: bool = False
    loss_scale: int = 1
    # The dense layers' weights are rounded to integers of so many bits, in groups of 32.
    weight_bits: int | None = None


WAYS = {
    "f32": Way(),
    "f32 eager": Way(attention="eager", threads=1),
    "f32 one thread": Way(threads=1),
    "f16": Way(torch.float16),
    "bf16": Way(torch.bfloat16),
    "bf16 eager": Way(torch.bfloat16, attention="eager"),
    "autocast bf16": Way(autocast=torch.bfloat16),
    "autocast f16": Way(autocast=torch.float16, loss_scale=256),
    "ONNX Runtime": Way(onnx=True),
    "int8 weights": Way(weight_bits=8),
    "int4 weights": Way(weight_bits=4),
}


def quantized(weight, bits):
    groups = weight.reshape(-1, 32) if weight[0].numel() % 32 == 0 else weight.flatten(1)
    step = groups.abs().amax(1, keepdim=True).clamp(min=1e-30) / (2 ** (bits - 1) - 1)
    return ((groups / step).round() * step).view(weight.shape)


def quantize(model, bits):
    for module in model.modules():
        if is_dense(module):
            module.weight.data = quantized(module.weight.data, bits)


def first_tensor(value):
    values = value if isinstance(value, tuple) else (value,)
    return next((v for v in values if isinstance(v, torch.Tensor)), None)


def head_of(parameter):
    """Its first rows: whole matrices would make the benchmark a hundred times larger."""
    return parameter[: max(1, PARAMETER_VALUES * len(parameter) // parameter.numel())]


class Recorder:
    def __init__(self, model, style):
        self.style, self.tensors = style, {}
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.nn.Dropout | torch.nn.Identity):
                module.register_forward_hook(lambda *call, name=name: self.on_forward(name, *call))
        for name, parameter in model.named_parameters():
            if style == "training" and parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(
                    lambda p, name=name: self.add(f"{name}.grad", head_of(p.grad))
                )

    def add(self, name, tensor):
        kept = tensor.detach().clone()
        self.tensors[f"{len(self.tensors):05}_{name}"] = (
            kept.float() if kept.is_floating_point() else kept
        )

    def on_forward(self, name, module, inputs, output):
        output = first_tensor(output)
        if output is None:
            return
        if self.style == "frames":
            for own, parameter in module.named_parameters(recurse=False):
                if own in ("weight", "bias"):
                    self.add(f"{name}.{own}", head_of(parameter))
            if first_tensor(inputs) is not None:
                self.add(f"{name}.input", first_tensor(inputs))
        self.add(name if self.style == "outputs" else f"{name}.output", output)
        if output.requires_grad and not list(module.children()):
            output.register_hook(lambda grad: self.add(f"{name}.grad_output", grad))

    def take(self):
        tensors, self.tensors = self.tensors, {}
        return tensors


def through_onnx(model, recorder, batch):
    import onnxruntime

    names = []

    class AllOutputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, value):
            recorder.take()
            self.model(value, **extra)
            names[:] = recorder.tensors
            return tuple(recorder.take().values())

    [value] = batch.values()
    # Without a mask, transformers looks for packed sequences with an operator that ONNX lacks.
    extra = {} if value.is_floating_point() else {"attention_mask": torch.ones_like(value)}
    file = io.BytesIO()
    torch.onnx.export(AllOutputs().eval(), (value,), file, input_names=["x"], dynamo=False)
    outputs = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": value.numpy()})
    return dict(zip(names, outputs, strict=True))


def loss_of(hidden):
    """Cross-entropy through a fixed random head."""
    features = (hidden.mean((2, 3)) if hidden.dim() == 4 else hidden.flatten(0, 1)).float()
    head = torch.randn(features.shape[1], 10, generator=torch.Generator().manual_seed(0))
    logits = torch.nn.functional.normalize(features) @ head
    return torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 10)


def run_model(pristine, batches, style, way, plant=None, plant_at=0):
    """One dict of arrays for each step. `plant` is called on the model before step `plant_at`."""
    torch.set_num_threads(way.threads)
    model = copy.deepcopy(pristine).to(way.dtype)
    with contextlib.suppress(ValueError):
        model.set_attn_implementation(way.attention)
    if way.weight_bits:
        quantize(model, way.weight_bits)
    training = style == "training"
    # Embedding tables are most of the parameters, and most of the optimizer's time.
    for parameter in model.parameters():
        parameter.requires_grad_(training and parameter.numel() < 5e6)
    recorder = Recorder(model, style)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    steps = []
    for step, given in enumerate(batches[: plant_at + 1 if plant else STEPS[style]]):
        if plant and step == plant_at:
            plant(model)
        batch = {k: v.to(way.dtype) if v.is_floating_point() else v for k, v in given.items()}
        if way.onnx:
            return [through_onnx(model, recorder, batch)]
        with torch.autocast("cpu", way.autocast, enabled=way.autocast is not None):
            hidden = model(**batch).last_hidden_state
        if training:
            (loss_of(hidden) * way.loss_scale).backward()
            torch._foreach_div_(
                [p.grad for p in model.parameters() if p.grad is not None], way.loss_scale
            )
            optimizer.step()
            optimizer.zero_grad()
        steps.append({name: tensor.numpy() for name, tensor in recorder.take().items()})
    return steps


def write_dump(folder, steps):
    folder.mkdir(parents=True, exist_ok=True)
    for step, arrays in enumerate(steps):
        np.savez(folder / f"step_{step}.npz", **arrays)
