"""The hooks that turn a model's calls into frames."""

import dataclasses
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ._frames import Frame, Item, Value, join
from ._torch_gradients import Edges, Gradients, Named, backward_pass, edges_of
from ._torch_scaler import ScalerWatch
from ._torch_values import borrow_weight, can_capture, capture, capture_weight, holds_nan, on_host

if TYPE_CHECKING:
    from ._recording import Recording

COMPILED = "{} fuses the layers that would be recorded; record the model without it"
MOST_NESTING = 8


def _tensors_in(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if can_capture(name, value):
            yield name, value
        return
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, list | tuple):
        parts = [(f"{name}[{position}]", item) for position, item in enumerate(value)]
    elif isinstance(value, Mapping):
        parts = [(f"{name}.{key}", item) for key, item in value.items()]
    elif dataclasses.is_dataclass(value):
        parts = [
            (f"{name}.{f.name}", getattr(value, f.name, None)) for f in dataclasses.fields(value)
        ]
    else:
        return
    for part in parts if depth < MOST_NESTING else ():
        yield from _tensors_in(*part, depth + 1)


def _only_holds_weights(parent: nn.Module, child: nn.Module) -> bool:
    """Such a child is never called, so its weights belong in its parent's frames."""
    return isinstance(child, nn.ParameterList | nn.ParameterDict) or (
        type(parent) is nn.MultiheadAttention
    )


def _weights_of(module: nn.Module) -> Named:
    weights = list(module.named_parameters(recurse=False))
    for name, child in module.named_children():
        if _only_holds_weights(module, child):
            weights += child.named_parameters(name)
    return [pair for pair in weights if can_capture(*pair)]


def _running_statistics(module: nn.Module) -> Named:
    """Other buffers may be masks, or start at Inf on purpose."""
    buffers = module.named_buffers(recurse=False)
    return [pair for pair in buffers if pair[0].startswith("running_") and can_capture(*pair)]


def _is_leaf(module: nn.Module) -> bool:
    return all(_only_holds_weights(module, child) for child in module.children())


class _Hook:
    """A copy of the model, such as a running average or a pickle, gets hooks that do nothing."""

    def __init__(self, action: Callable[..., None] | None = None, *first: Any) -> None:
        self._action, self._first = action, first

    def __call__(self, *arguments: Any) -> None:
        if self._action is None:
            return
        if torch.compiler.is_compiling():
            raise RuntimeError(COMPILED.format("torch.compile"))
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError("torch.func hides a call's values; record the model without it")
        self._action(*self._first, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


@dataclasses.dataclass
class _OpenCall:
    layer: str
    inputs: list[Item]
    edges: Edges
    # The exception that was being handled when it began. Another at its end means that it failed.
    handled: BaseException | None


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[_OpenCall] = []
        self.model = False
        self.handled: BaseException | None = None


class Hooks:
    def __init__(self, recording: "Recording", model: nn.Module, gradients: bool) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"the model must be a torch.nn.Module, not {type(model).__name__}; "
                "pass None, and record arrays with Recording.tensor"
            )
        for module in model.modules():
            if hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None):
                raise ValueError(COMPILED.format("torch.compile"))
            if isinstance(module, torch.jit.ScriptModule):
                raise ValueError(COMPILED.format("TorchScript"))
            if isinstance(module, nn.DataParallel) and len(module.device_ids) > 1:
                raise ValueError("DataParallel mixes its devices' calls; use one device, or DDP")
        wrapped = isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel)
        self._model: nn.Module = model.module if wrapped else model
        self._recording = recording
        self._gradients = Gradients(recording) if gradients else None
        self._scaler: ScalerWatch | None = None
        self._handles: list[Any] = []
        self._running = _Running()
        self._optimizer_steps = 0
        self.batch_has_run = False

    def attach(self) -> None:
        self._scaler = ScalerWatch(self._recording)
        self._handles += [
            self._scaler,
            register_optimizer_step_pre_hook(self._before_optimizer_step),
            self._model.register_forward_pre_hook(_Hook(self._start_batch)),
        ]
        for layer, module in self._model.named_modules():
            if self._recording.wants(layer):
                self._attach_to(layer, module)
        self._handles.append(
            self._model.register_forward_hook(_Hook(self._end_batch), always_call=True)
        )

    def detach(self) -> None:
        if self._gradients is not None:
            self._gradients.active = False
        for handle in self._handles:
            handle.remove()

    def scaler_skips_overflow(self) -> bool:
        return self._scaler is not None and self._scaler.skips_overflow()

    def add_spoiled_weights(self) -> None:
        """No later call shows what the last step did. Inf may be there on purpose, but not NaN."""
        recording = self._recording
        if not self._optimizer_steps:
            return
        weights = [
            (layer, module, name, weight)
            for layer, module in self._model.named_modules()
            if recording.wants(layer)
            for name, weight in _weights_of(module)
            if weight.requires_grad
        ]
        spoiled = on_host([holds_nan(weight) for *_, weight in weights])
        for layer, module, name, weight in itertools.compress(weights, spoiled):
            item = Item(join(layer, name), "weight", capture(weight, recording.keeps_values))
            recording.add(Frame(recording.batch + 1, layer, type(module).__name__, 0, [item]))

    def _before_optimizer_step(self, *_: Any) -> None:
        self._optimizer_steps += 1

    def _attach_to(self, layer: str, module: nn.Module) -> None:
        self._handles += [
            module.register_forward_pre_hook(_Hook(self._before, layer), with_kwargs=True),
            module.register_forward_hook(_Hook(self._after, layer), always_call=True),
        ]
        if self._gradients is None:
            return
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad and can_capture(name, parameter):
                kind = type(module).__name__
                self._handles.append(self._gradients.watch_parameter(layer, kind, name, parameter))

    def _start_batch(self, _module: nn.Module, _args: Any) -> None:
        if self.batch_has_run and not self._running.model and backward_pass() == -1:
            self._recording.step()
        self.batch_has_run = self._running.model = True
        self._running.handled = sys.exc_info()[1]

    def _end_batch(self, _module: nn.Module, _args: Any, _output: Any) -> None:
        self._running.model = False
        if sys.exc_info()[1] is self._running.handled:
            self._recording.check()

    def _before(self, layer: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        """Inputs and running statistics are captured now, since the layer may change them."""
        inputs = [*_tensors_in("input", args), *_tensors_in("input", kwargs)]
        items = []
        if backward_pass() == -1:
            items = self._items(layer, "weight", _running_statistics(module))
            items += self._items(layer, "input", inputs)
        edges = edges_of(inputs) if self._gradients is not None else {}
        self._running.calls.append(_OpenCall(layer, items, edges, sys.exc_info()[1]))

    def _after(self, layer: str, module: nn.Module, _args: Any, output: Any) -> None:
        """Also runs when the call fails, so that its inputs are in the dump."""
        recording, calls, kind = self._recording, self._running.calls, type(module).__name__
        if not calls or calls[-1].layer != layer:
            return
        opened, outputs = calls.pop(), list(_tensors_in("output", output))
        # Gradient checkpointing runs the forward pass again. Only its gradients are new.
        again = backward_pass() != -1
        call = recording.next_call((layer, "again") if again else layer)
        if self._gradients is not None and _is_leaf(module):
            self._gradients.watch_call(layer, kind, call, opened.edges, outputs)
        if again:
            return
        items = [
            Item(join(layer, name), "weight", self._weight(w)) for name, w in _weights_of(module)
        ]
        items += opened.inputs + self._items(layer, "output", outputs)
        failed = sys.exc_info()[1] is not opened.handled
        recording.add(Frame(recording.batch, layer, kind, call, items), may_check=not failed)
        # Where a script calls parts of the model, their weights may change before the next frame.
        if not (failed or calls or self._running.model):
            recording.check()

    def _items(self, layer: str, role: str, tensors: Named) -> list[Item]:
        keep = self._recording.keeps_values
        return [Item(join(layer, name), role, capture(x, keep)) for name, x in tensors]

    def _weight(self, weight: torch.Tensor) -> Value:
        recording = self._recording
        if recording.writes_all:
            return capture_weight(weight, recording.keeps_values)
        # A fused optimizer changes a weight without changing its version.
        now = recording.batch, self._optimizer_steps
        return borrow_weight(weight, lambda: (recording.batch, self._optimizer_steps) != now)
