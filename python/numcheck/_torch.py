"""The hooks that turn a model's calls into frames."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.graph import get_gradient_edge

from ._frames import Frame, Item
from ._torch_values import borrow, can_capture, capture

if TYPE_CHECKING:
    from ._recording import Recording


def _tensors_in(name: str, value: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if can_capture(value):
            yield name, value
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _tensors_in(f"{name}[{position}]", item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(f"{name}.{key}", item)


def _join(layer: str, ending: str) -> str:
    return f"{layer}.{ending}" if layer else ending


def _in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class Hooks:
    def __init__(self, recording: "Recording", model: torch.nn.Module, gradients: bool) -> None:
        if any(
            hasattr(m, "_orig_mod") or getattr(m, "_compiled_call_impl", None)
            for m in model.modules()
        ):
            raise ValueError(
                "torch.compile fuses the layers that would be recorded; record the model without it"
            )
        wrapped = isinstance(model, torch.nn.parallel.DistributedDataParallel)
        self._model: torch.nn.Module = model.module if wrapped else model
        self._recording, self._gradients = recording, gradients
        self._handles: list[Any] = []
        self._open: dict[str, list[Any]] = {}
        self._scaler: Any = None
        self._scale = torch.amp.GradScaler.scale
        self._backward_pass = -1
        self.batch_has_run = False

    def attach(self) -> None:
        self._handles.append(self._model.register_forward_pre_hook(self._start_batch))
        for layer, module in self._model.named_modules():
            if not self._recording.wants(layer):
                continue
            self._handles += [
                module.register_forward_pre_hook(
                    functools.partial(self._before, layer), with_kwargs=True
                ),
                module.register_forward_hook(functools.partial(self._after, layer)),
            ]
            for name, parameter in module.named_parameters(recurse=False):
                if self._gradients and parameter.requires_grad:
                    add = functools.partial(
                        self._add_gradient, layer, module, 0, f"{name}.grad", "grad"
                    )
                    self._handles.append(parameter.register_hook(add))
        self._handles.append(self._model.register_forward_hook(lambda *_: self._recording.check()))

        def scale(scaler: Any, outputs: Any) -> Any:
            self._scaler = scaler
            return self._scale(scaler, outputs)

        # No hook tells of a GradScaler, whose overflows are routine.
        torch.amp.GradScaler.scale = scale

    def detach(self) -> None:
        torch.amp.GradScaler.scale = self._scale
        self._gradients = False
        for handle in self._handles:
            handle.remove()

    def scaler_skips_overflow(self) -> bool:
        """Once its scale has fallen below 1, overflow is no longer the reason."""
        return (
            self._scaler is not None and self._scaler.is_enabled() and self._scaler.get_scale() >= 1
        )

    def _start_batch(self, _module: Any, _inputs: Any) -> None:
        if torch.compiler.is_compiling():
            raise RuntimeError(
                "torch.compile fuses the layers that would be recorded; record the model without it"
            )
        if self.batch_has_run and not _in_backward():
            self._recording.step()
        self.batch_has_run = True

    def _before(self, layer: str, _module: Any, args: Any, kwargs: Any) -> None:
        """Inputs are captured now, since the layer may change them in place."""
        inputs = [*_tensors_in("input", args), *_tensors_in("input", kwargs)]
        keep = self._recording.keeps_values
        items = (
            []
            if _in_backward()
            else [Item(_join(layer, name), "input", capture(x, keep)) for name, x in inputs]
        )
        watched = inputs if self._gradients and torch.is_grad_enabled() else []
        edges = {get_gradient_edge(x)[:2]: name for name, x in watched if x.requires_grad}
        self._open.setdefault(layer, []).append((items, edges))

    def _after(self, layer: str, module: torch.nn.Module, _args: Any, output: Any) -> None:
        recording = self._recording
        inputs, edges = self._open[layer].pop()
        outputs = list(_tensors_in("output", output))
        # Gradient checkpointing runs the forward pass again. Only its gradients are new.
        call = recording.next_call(f"{layer} again" if _in_backward() else layer)
        if self._gradients and next(module.children(), None) is None:
            self._watch_backward(layer, module, call, outputs, edges)
        if _in_backward():
            return
        batch, keep = recording.batch, recording.keeps_values
        items = [
            Item(
                _join(layer, name),
                "weight",
                borrow(p, lambda: recording.batch != batch) if keep else capture(p, keep),
            )
            for name, p in module.named_parameters(recurse=False)
            if can_capture(p)
        ]
        items += inputs + [
            Item(_join(layer, name), "output", capture(y, keep)) for name, y in outputs
        ]
        recording.add(Frame(batch, layer, type(module).__name__, call, items))

    def _watch_backward(
        self, layer: str, module: Any, call: int, outputs: Any, edges: dict[Any, str]
    ) -> None:
        """Hooks the layer's own autograd nodes. Unlike a module's backward hook that adds nothing
        to the graph, so results stay the same and in-place operations stay legal."""
        add = functools.partial(self._add_gradient, layer, module, call)
        pending, seen = [], {node for node, _ in edges}
        used: set[str] = set()
        for name, y in outputs:
            if y.grad_fn is not None and y.grad_fn not in seen:
                y.grad_fn.register_prehook(
                    lambda grads, name=name, at=y.output_nr: add(
                        f"grad_{name}", "grad_output", grads[at]
                    )
                )
                pending.append(y.grad_fn)
        seen.update(pending)
        # A node's own part of the graph is small; beyond that it has strayed into other layers.
        while pending and edges and len(seen) < 64:
            node = pending.pop()
            for at, edge in enumerate(node.next_functions):
                if edge in edges:
                    name = f"grad_{edges[edge]}"
                    name += f"[{len(used)}]" if name in used else ""
                    used.add(name)
                    node.register_hook(
                        lambda grads, _, name=name, at=at: add(name, "grad_input", grads[at])
                    )
                elif edge[0] is not None and edge[0] not in seen:
                    seen.add(edge[0])
                    pending.append(edge[0])

    def _add_gradient(
        self, layer: str, module: Any, call: int, ending: str, role: str, grad: torch.Tensor | None
    ) -> None:
        recording = self._recording
        if grad is None or not self._gradients:
            return
        if self._backward_pass != (current := torch._C._current_graph_task_id()):
            self._backward_pass = current
            torch.autograd.Variable._execution_engine.queue_callback(recording.check)
        name = _join(layer, ending)
        # A second backward pass in one batch repeats every name.
        again = recording.next_call(f"{name} {call}")
        item = Item(
            name + (f"[{again}]" if again else ""), role, capture(grad, recording.keeps_values)
        )
        recording.add(
            Frame(recording.batch, layer, type(module).__name__, call, [item], backward=True)
        )
