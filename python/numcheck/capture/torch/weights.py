"""A model's weights, and the faults in them that no call shows."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn

from ...sink.frames import Frame, Item, Value, join
from ...sink.sink import Sink
from .subclasses import Named
from .values import (
    abs_max,
    borrow_weight,
    capture,
    capture_weight,
    has_memory,
    on_host,
    readable_parts,
)


def _only_holds_weights(parent: nn.Module, child: nn.Module) -> bool:
    """Such a child is never called, so its weights belong in its parent's frames."""
    return isinstance(child, nn.ParameterList | nn.ParameterDict) or (
        type(parent) is nn.MultiheadAttention
    )


def weights_of(module: nn.Module) -> Named:
    weights = list(module.named_parameters(recurse=False))
    for name, child in module.named_children():
        if _only_holds_weights(module, child):
            weights += child.named_parameters(name)
    return [pair for pair in weights if has_memory(pair[1])]


def running_statistics(module: nn.Module) -> Named:
    """Other buffers may be masks, or start at Inf on purpose."""
    buffers = module.named_buffers(recurse=False)
    return readable_parts([pair for pair in buffers if pair[0].startswith("running_")])


def is_leaf(module: nn.Module) -> bool:
    return all(_only_holds_weights(module, child) for child in module.children())


def _changing(module: nn.Module) -> Named:
    return [pair for pair in weights_of(module) if pair[1].requires_grad] + running_statistics(
        module
    )


def _gradients(module: nn.Module) -> Named:
    return [(f"{name}.grad", w.grad) for name, w in weights_of(module) if w.grad is not None]


class _Found(NamedTuple):
    layer: str
    kind: str
    name: str
    tensor: torch.Tensor


class Weights:
    def __init__(self, sink: Sink, model: nn.Module) -> None:
        self._sink, self._model = sink, model
        self.optimizer_steps = 0
        self._at_start = {each.name: abs_max(each.tensor) for each in self._find(_changing)}

    def items_of(self, layer: str, module: nn.Module) -> list[Item]:
        weights = [(join(layer, name), weight) for name, weight in weights_of(module)]
        return [Item(name, "weight", self._value(part)) for name, part in readable_parts(weights)]

    def add_spoiled(self) -> None:
        """No later call shows what the last batch did. Inf from the start is there on purpose."""
        found = list(self._find(_changing if self.optimizer_steps else running_statistics))
        for each, size in zip(found, on_host([abs_max(f.tensor) for f in found]), strict=True):
            if math.isnan(size) or (math.isinf(size) and self._at_start.get(each.name) != size):
                self._add(each, "weight", self._sink.batch + 1)

    def add_bad_gradients(self) -> None:
        """From the last module to the first, which is about the order of a backward pass."""
        found = list(self._find(_gradients))[::-1]
        for each, size in zip(found, on_host([abs_max(f.tensor) for f in found]), strict=True):
            if not math.isfinite(size):
                self._add(each, "grad", self._sink.batch)

    def _find(self, tensors_of: Callable[[nn.Module], Named]) -> Iterator[_Found]:
        for layer, module in self._model.named_modules():
            for name, tensor in (
                readable_parts(tensors_of(module)) if self._sink.wants(layer) else ()
            ):
                yield _Found(layer, type(module).__name__, join(layer, name), tensor)

    def _add(self, found: _Found, role: str, batch: int) -> None:
        item = Item(found.name, role, capture(found.tensor, self._sink.keeps_values))
        self._sink.add(Frame(batch, found.layer, found.kind, 0, [item]))

    def _value(self, weight: torch.Tensor) -> Value:
        sink = self._sink
        if sink.writes_all:
            return capture_weight(weight, sink.keeps_values)
        # A fused optimizer changes a weight without changing its version.
        now = sink.batch, self.optimizer_steps
        return borrow_weight(weight, lambda: (sink.batch, self.optimizer_steps) != now)
