"""What the tracer must know that is no operator: modules, backward passes, optimizers, printing.

Each method that takes `original` stands in for that function of PyTorch.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ....chain.links import Start
from .harms.judge import Judge
from .harms.verdict import blame
from .hints import Hint, Hints
from .layers import Layers, Tensors, tensors_in
from .places import current_site
from .records import Record
from .sources import Source
from .steps import steps
from .tracer import Tracer, own_work
from .untraced import keep_formulas


def _in_backward() -> bool:
    return torch._C._current_autograd_node() is not None


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Inside torch.func, a tensor only wraps the one with the values."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


class Events:
    def __init__(
        self, tracer: Tracer, judge: Judge, layers: Layers, hints: Hints, stop: Callable[[], None]
    ) -> None:
        self._tracer, self._judge, self._layers, self._hints = tracer, judge, layers, hints
        self._stop_on_harm = stop

    @contextlib.contextmanager
    def _looking(self) -> Iterator[None]:
        """With every operator so far examined."""
        with own_work():
            self._tracer.queue.settle()
            yield
        self._stop_on_harm()

    def _bad_ones(self, tensors: list[Any]) -> Iterator[tuple[Record, Source]]:
        record = self._tracer.reading([_unwrapped(tensor) for tensor in tensors])
        return ((record, each) for each in self._judge.sources.of(record, only_marked=True))

    def call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        running = self._layers.running
        outer, layer = running.layer, self._layers.name_of(module)
        # Checkpointing calls modules again in the backward pass.
        is_noted = not _in_backward()
        if outer is None and is_noted:
            steps.is_training = torch.is_grad_enabled()
            with own_work():
                self._tracer.end_step_by_hand()
                self._in_turn(self._after_inputs, self._layers.note_inputs(module, args, kwargs))
        running.layer = layer
        try:
            result = original(module, *args, **kwargs)
        finally:
            running.layer = outer
        if is_noted:
            with own_work():
                outputs = self._layers.note_outputs(module, result)
                # A metric may be a module too.
                if outer is None and next(torch.nn.Module.parameters(module), None) is not None:
                    self._in_turn(self._after_outputs, outputs)
        return result

    def _in_turn(self, action: Callable[[Record, Tensors], None], tensors: Tensors) -> None:
        record = self._tracer.reading([])
        self._tracer.queue.add(lambda _: action(record, tensors), [], [])

    def _after_inputs(self, record: Record, inputs: Tensors) -> None:
        sources = self._judge.sources
        self._judge.verdict.go_on()
        for name, held in inputs:
            may_be_bad = held.tensor.is_floating_point() and (held.tag.marks or held.tag.is_foreign)
            if may_be_bad and (source := sources.examine(record, held)):
                for link in source.links:
                    sources.place_in_batch(record, link, held, name)

    def _after_outputs(self, record: Record, outputs: Tensors) -> None:
        for _, held in outputs:
            if held.tag.marks and (source := self._judge.sources.examine(record, held)):
                self._judge.results.after_model(source)

    def run_backward(self, original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        if not _in_backward():
            self._tracer.places.backward_site = current_site()
            with self._looking():
                steps.has_gradients = steps.is_training = True
                scalars = [t for t in roots if isinstance(t, torch.Tensor) and t.numel() == 1]
                losses = [source for _, source in self._bad_ones(scalars)]
                if not kwargs.get("accumulate_grad"):
                    self._judge.results.before_gradient(losses)
                elif losses:
                    self._judge.results.before_backward(losses[0])
        keep_formulas(self._tracer, roots)
        return original(roots, *args, **kwargs)

    def before_optimizer(self, optimizer: Any, *_: Any) -> None:
        running = self._judge.updates.optimizers
        with self._looking():
            if id(optimizer) not in running:
                running.append(id(optimizer))

    def after_optimizer(self, optimizer: Any, *_: Any) -> None:
        running = self._judge.updates.optimizers
        if id(optimizer) not in running:
            return
        with self._looking():
            del running[running.index(id(optimizer)) :]
            self._judge.after_optimizer(optimizer)
            if not running:
                steps.note_optimizer(optimizer)

    def read(self, original: Any, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        # Inside the tracer, and inside unseen, no mode is on the stack.
        if torch._C._len_torch_dispatch_stack():
            with self._looking():
                for record, source in self._bad_ones([tensor]):
                    self._judge.after_reading(record, source)
        return original(tensor, *args, **kwargs)

    def save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self._looking():
            for name, tensor in tensors_in("saved", args[0] if args else kwargs.get("obj")):
                for _, source in self._bad_ones([tensor]):
                    self._judge.results.before_saving(name, source)
        return original(*args, **kwargs)

    def fetch_batch(self, original: Any, *args: Any) -> Any:
        batch = original(*args)
        if torch.utils.data.get_worker_info() is not None:
            with self._looking():
                for _, source in self._bad_ones([tensor for _, tensor in tensors_in("", batch)]):
                    first, shape = blame(source).first, list(source.held.tensor.shape)
                    op = None if first.start is Start.DATA else first.op
                    hint = Hint(first.site, first.why, op, math.isnan(source.value), shape)
                    self._hints.report_from_worker(hint)
        return batch
