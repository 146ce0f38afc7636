"""The hooks that turn a backward pass into frames."""

import functools
from typing import Any

import torch

from ...sink.frames import Frame, Item, join
from ...sink.sink import Sink
from .input_gradients import CallInputs
from .subclasses import Named
from .values import can_capture, capture


def backward_pass() -> int:
    """A number for the backward pass that is running, or -1."""
    return int(torch._C._current_graph_task_id())


class Gradients:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._backward_pass = -1
        # Hooks on the graph cannot be taken back, and may outlive the recording.
        self._active = True
        # By name: the parameter, and the handles of its hooks.
        self._watched: dict[str, tuple[torch.Tensor, list[Any]]] = {}

    def remove(self) -> None:
        self._active = False
        for name in list(self._watched):
            self._unwatch(name)

    def watch_parameters(self, layer: str, kind: str, parameters: Named) -> None:
        """Called again before each call: one may have thawed, and FSDP swaps in its own."""
        for name, parameter in parameters:
            key = join(layer, name)
            is_watched = key in self._watched and self._watched[key][0] is parameter
            if parameter.requires_grad and parameter.is_leaf and not is_watched:
                self._unwatch(key)
                self._watched[key] = parameter, self._hook(layer, kind, name, parameter)

    def _unwatch(self, key: str) -> None:
        for handle in self._watched.pop(key, (None, []))[1]:
            handle.remove()

    def _hook(self, layer: str, kind: str, name: str, parameter: torch.Tensor) -> list[Any]:
        adds_to_earlier = False

        def before(grad: torch.Tensor) -> None:
            nonlocal adds_to_earlier
            adds_to_earlier = parameter.grad is not None
            self._add(layer, kind, 0, f"{name}.grad", "grad", grad)

        def after(_: torch.Tensor) -> None:
            """Finite gradients may add up to Inf."""
            if adds_to_earlier and parameter.grad is not None:
                total = capture(parameter.grad, keep_values=False)
                item = Item(join(layer, f"{name}.grad[sum]"), "grad", total)
                frame = Frame(self._sink.batch, layer, kind, 0, [item], only_if_bad=True)
                self._sink.add(frame)

        return [
            parameter.register_hook(torch.utils.hooks.unserializable_hook(before)),
            parameter.register_post_accumulate_grad_hook(after),
        ]

    def watch_call(
        self, layer: str, kind: str, call: int, inputs: CallInputs, outputs: Named
    ) -> None:
        """Hooks the call's own autograd nodes. Unlike a module's backward hook that adds nothing
        to the graph, so results stay the same and in-place operations stay legal."""
        add = functools.partial(self._add, layer, kind, call)
        made = [(name, y) for name, y in outputs if y.grad_fn and not inputs.came_from(y.grad_fn)]
        for name, y in made:
            y.grad_fn.register_prehook(
                lambda grads, name=name, at=y.output_nr: add(
                    f"grad_{name}", "grad_output", grads[at]
                )
            )
        inputs.watch(
            [y.grad_fn for _, y in made], lambda name, grad: add(f"grad_{name}", "grad_input", grad)
        )

    def _add(
        self, layer: str, kind: str, call: int, ending: str, role: str, grad: torch.Tensor | None
    ) -> None:
        sink, name = self._sink, join(layer, ending)
        if grad is None or not self._active or not can_capture(name, grad):
            return
        if self._backward_pass != (current := backward_pass()):
            self._backward_pass = current
            torch.autograd.Variable._execution_engine.queue_callback(sink.check)
        # A second backward pass in one batch repeats a name.
        if again := sink.next_call((name, call)):
            name += f"[{again}]"
        item = Item(name, role, capture(grad, sink.keeps_values))
        sink.add(Frame(sink.batch, layer, kind, call, [item]))
