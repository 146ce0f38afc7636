"""Mistakes that porters and kernel authors make. Each is planted in one module that it suits."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

ANY = ("f32 eager", "f16", "bf16", "autocast bf16")
# A mistake that is smaller than a precision's own rounding is not planted there.
FINE = ("f32 eager", "f16")
FINEST = ("f32 eager",)


@dataclass(frozen=True)
class Bug:
    name: str
    suits: Callable
    plant: Callable
    ways: tuple = ANY
    backward: bool = False


def kind(module):
    return type(module).__name__


def is_dense(module):
    return kind(module) in ("Linear", "Conv1D", "Conv2d")


def is_gelu(module):
    return "GELU" in kind(module)


def is_activation(module):
    return is_gelu(module) or "ReLU" in kind(module) or "SiLU" in kind(module)


def is_layer_norm(module):
    return isinstance(module, nn.LayerNorm)


def has_bias(module):
    return isinstance(getattr(module, "bias", None), nn.Parameter)


def on_output(change):
    """Replaces the result with change(module, input, output), before any recorder sees it."""

    def plant(module):
        def hook(module, inputs, output):
            return change(module, inputs[0], output).to(output.dtype)

        module.register_forward_hook(hook, prepend=True)

    return plant


def on_weight(change):
    def plant(module):
        module.weight.data = change(module.weight.data).to(module.weight.dtype).contiguous()

    return plant


def on_gradient(change):
    return lambda module: module.weight.register_hook(change)


def with_tail(output, count, value):
    flat = output.flatten().clone()
    flat[-count:] = value
    return flat.view(output.shape)


def drop_k_tail(module, x, _output):
    axis = 1 if kind(module) == "Conv2d" else -1
    kept = x.clone()
    kept.narrow(axis, x.shape[axis] - x.shape[axis] // 16 - 1, x.shape[axis] // 16 + 1).zero_()
    return module.forward(kept)


def layer_norm(module, x, *, centred=True, correction=0, eps=None):
    x = x.float()
    spread = (
        x.var(-1, correction=correction, keepdim=True) if centred else x.square().mean(-1, True)
    )
    x = x - x.mean(-1, keepdim=True) if centred else x
    return x * torch.rsqrt(spread + (eps or module.eps)) * module.weight + module.bias


def other_gelu(module, x, _output):
    return functional.gelu(x, approximate="none" if "New" in kind(module) else "tanh")


def to_int8(weight):
    step = weight.float().abs().max() / 127
    return (weight / step).round() * step


def wrong_backward(_module, x, output):
    """The value is right, but the derivative is that of the identity."""
    return output.detach() + (x - x.detach())


BUGS = [
    Bug(
        "weight transposed",
        lambda m: is_dense(m) and m.weight.shape[-1] == m.weight.shape[-2] > 1,
        on_weight(lambda w: w.transpose(-1, -2)),
    ),
    Bug("weight rows interleaved", is_dense, on_weight(lambda w: torch.cat([w[::2], w[1::2]]))),
    Bug("bias left out", has_bias, lambda m: m.bias.data.zero_()),
    Bug(
        "attention scale wrong",
        lambda m: "Attention" in kind(m) and hasattr(m, "scaling"),
        lambda m: setattr(m, "scaling", 1.0 if m.scaling != 1 else 0.125),
    ),
    Bug(
        "causal mask left out",
        lambda m: "Attention" in kind(m) and getattr(m, "is_causal", False),
        lambda m: setattr(m, "is_causal", False),
    ),
    Bug(
        "wrong activation",
        is_activation,
        on_output(lambda m, x, _: functional.gelu(x) if "ReLU" in kind(m) else x.relu()),
    ),
    Bug(
        "RMS norm for layer norm",
        is_layer_norm,
        on_output(lambda m, x, _: layer_norm(m, x, centred=False)),
        FINE,
    ),
    Bug("batch norm left in training", lambda m: kind(m) == "BatchNorm2d", lambda m: m.train()),
    Bug("dropout left on", lambda m: isinstance(m, nn.Dropout) and m.p > 0, lambda m: m.train()),
    Bug("off by one", is_dense, on_output(lambda _m, _x, y: y.roll(1, -2))),
    Bug(
        "view for transpose",
        is_dense,
        on_output(lambda _m, _x, y: y.transpose(-1, -2).reshape(y.shape)),
    ),
    Bug("last tile not written", is_dense, on_output(lambda _m, _x, y: with_tail(y, 32, 0))),
    Bug("uninitialised element", is_dense, on_output(lambda _m, _x, y: with_tail(y, 1, torch.nan))),
    Bug("remainder of K dropped", is_dense, on_output(drop_k_tail)),
    Bug("scale 5% off", is_dense, on_output(lambda _m, _x, y: y * 1.05)),
    Bug("sigmoid GELU", is_gelu, on_output(lambda _m, x, _y: x * torch.sigmoid(1.702 * x)), FINE),
    Bug("weights rounded to int8", is_dense, on_weight(to_int8), FINE),
    Bug("tanh and erf GELU mixed up", is_gelu, on_output(other_gelu), FINEST),
    Bug(
        "Keras's epsilon",
        is_layer_norm,
        on_output(lambda m, x, _: layer_norm(m, x, eps=1e-3)),
        FINEST,
    ),
    Bug(
        "unbiased variance",
        is_layer_norm,
        on_output(lambda m, x, _: layer_norm(m, x, correction=1)),
        FINEST,
    ),
    Bug("one layer in bf16", is_dense, on_output(lambda _m, _x, y: y.bfloat16()), FINEST),
    Bug("gradient summed, not averaged", is_dense, on_gradient(lambda g: g * 2), backward=True),
    Bug("gradient not computed", is_dense, on_gradient(torch.zeros_like), backward=True),
    Bug("wrong derivative", is_activation, on_output(wrong_backward), backward=True),
]


def scaled_by(size):
    return Bug(f"scale {size}", is_dense, on_output(lambda _m, _x, y: y.float() * (1 + size)))


def with_noise(size):
    def change(_module, _x, y):
        return y.float() * (1 + size * torch.randn(y.shape))

    return Bug(f"noise {size}", is_dense, on_output(change))
