"""Putting the tracer in place, and telling it of modules, backward passes and optimizers."""

import contextlib
import functools
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import optimizer as optimizers
from torch.utils.data._utils import fetch

from ....chain.evidence import Evidence, Stop
from ....chain.links import Start, likeliest
from ..unseen import unseen
from .causes import Causes, Source
from .exhibits import Exhibits
from .harms import Harms
from .hints import Hint, Hints
from .layers import Call, Layers, tensors_in
from .places import current_site
from .records import Record
from .steps import start_anew, steps
from .tracer import Tracer


class TorchWatch:
    """Watches this thread, and with `whole_process` also those that start later."""

    def __init__(self, stop: Stop, whole_process: bool = False, model: Any = None) -> None:
        start_anew()
        self._stop, self._hints, self._layers = stop, Hints(), Layers()
        exhibits = Exhibits()
        self._causes = Causes(exhibits, self._hints)
        self._harms = Harms(self._causes, exhibits, self._layers)
        self._tracer = Tracer(self._causes, self._harms, self._layers, self._stop_on_harm)
        self._optimizers = 0
        if model is not None:
            self._layers.name_parts(model)
        self._undo = undo = contextlib.ExitStack()
        undo.callback(self._hints.close)
        # Compiled code would run its operators unseen.
        undo.push(torch.compiler.set_stance("force_eager"))
        undo.enter_context(optimizers.register_optimizer_step_pre_hook(self._before_optimizer))
        undo.enter_context(optimizers.register_optimizer_step_post_hook(self._after_optimizer))
        self._wrap(torch.nn.Module, "_call_impl", self._call_module)
        self._wrap(torch.autograd, "_engine_run_backward", self._run_backward)
        for name in ("tolist", "numpy", "__repr__"):
            self._wrap(torch.Tensor, name, self._read)
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            self._wrap(fetcher, "fetch", self._fetch)
        self._wrap(warnings, "_showwarnmsg", self._show_warning)
        if whole_process:
            self._wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
            if threading.current_thread() is not threading.main_thread():
                warnings.warn(
                    "numcheck: import torch on the main thread to have it watched", stacklevel=1
                )
                return
        undo.enter_context(self._tracer)

    def harm_at_end(self, error: BaseException | None) -> Evidence | None:
        if not self._tracer.is_on:
            return None
        with unseen(), torch.no_grad():
            # After a fault on the device nothing can be fetched.
            with contextlib.suppress(RuntimeError):
                self._tracer.queue.settle()
            return self._harms.at_end(error)

    def close(self) -> None:
        self._tracer.is_on = False
        self._undo.close()

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if not self._tracer.is_on:
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        if name in vars(owner):
            self._undo.callback(setattr, owner, name, original)
        else:
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, wrapped)

    def _stop_on_harm(self) -> None:
        evidence, self._harms.found = self._harms.found, None
        if evidence is None or torch.utils.data.get_worker_info() is not None:
            return
        self._tracer.is_on = False
        with unseen():
            self._stop(evidence)

    @contextlib.contextmanager
    def _looking(self) -> Iterator[None]:
        """With every operator so far examined."""
        with unseen(), torch._C.DisableTorchFunction():
            self._tracer.queue.settle()
            yield
        self._stop_on_harm()

    def _sources(self, tensors: list[Any], only_marked: bool) -> tuple[Record, list[Source]]:
        record = self._tracer.record_of_reading(tensors)
        with torch.no_grad():
            return record, self._causes.sources(record, only_marked)

    def _run_thread(self, original: Any, thread: threading.Thread) -> None:
        # The mode's own __enter__ keeps one stack of flags for all threads.
        torch._C._push_on_torch_dispatch_stack(self._tracer)
        try:
            original(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def _show_warning(self, original: Any, message: Any) -> Any:
        self._hints.note_warning(message)
        return original(message)

    def _call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        running = self._layers.running
        outer, layer = running.layer, self._layers.name_of(module)
        # Checkpointing calls modules again in the backward pass.
        is_first_call = torch._C._current_autograd_node() is None
        if outer is None and is_first_call:
            if steps.was_updated_by_hand:
                with self._looking():
                    steps.advance()
            self._note(module, layer, "input", (args, kwargs), self._after_inputs)
        running.layer = layer
        try:
            result = original(module, *args, **kwargs)
        finally:
            running.layer = outer
        if is_first_call:
            self._note(
                module, layer, "output", result, None if outer is not None else self._after_outputs
            )
        return result

    def _note(
        self,
        module: Any,
        layer: str,
        role: str,
        value: Any,
        action: Callable[[Record, Call], None] | None,
    ) -> None:
        with unseen(), torch._C.DisableTorchFunction():
            call = self._layers.note(module, layer, role, value)
            if action is not None:
                record = self._tracer.record_of_reading([])
                self._tracer.queue.add(lambda _: action(record, call), [], [])

    def _after_inputs(self, record: Record, call: Call) -> None:
        for name, held in call.tensors:
            is_float = held.tensor.is_floating_point()
            if is_float and (held.tag.marks or held.tag.is_foreign):
                source = self._causes.source(record, held)
                for link in source.links if source else ():
                    self._causes.place_in_batch(record, link, held, name)

    def _after_outputs(self, record: Record, call: Call) -> None:
        for _, held in call.tensors:
            if held.tag.marks and (source := self._causes.source(record, held)):
                self._harms.after_model(source)

    def _run_backward(self, original: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
        if torch._C._current_autograd_node() is None:
            self._tracer.places.backward_site = current_site()
            with self._looking():
                steps.has_gradients = True
                # torch.autograd.grad also takes the gradients of what is no loss.
                losses = roots if kwargs.get("accumulate_grad") else ()
                scalars = [t for t in losses if isinstance(t, torch.Tensor) and t.numel() == 1]
                for source in self._sources(scalars, only_marked=True)[1]:
                    self._harms.before_backward(source)
        return original(roots, *args, **kwargs)

    def _before_optimizer(self, *_: Any) -> None:
        with self._looking():
            self._optimizers += 1
            self._harms.in_optimizer = True

    def _after_optimizer(self, optimizer: Any, *_: Any) -> None:
        with self._looking():
            self._optimizers = max(self._optimizers - 1, 0)
            self._harms.after_optimizer(optimizer)
            # One optimizer may wrap another.
            if not self._optimizers:
                self._harms.in_optimizer = False
                steps.note_optimizer(optimizer)

    def _read(self, original: Any, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        # Inside the tracer, and inside unseen, no mode is on the stack.
        if torch._C._len_torch_dispatch_stack():
            with self._looking():
                record, sources = self._sources([tensor], only_marked=True)
                for source in sources:
                    self._harms.after_reading(record, source)
        return original(tensor, *args, **kwargs)

    def _fetch(self, original: Any, *args: Any) -> Any:
        batch = original(*args)
        if torch.utils.data.get_worker_info() is not None:
            with self._looking():
                _, sources = self._sources([t for _, t in tensors_in("", batch)], only_marked=True)
                for source in sources:
                    first = likeliest(source.links)[0].first
                    op = None if first.start is Start.DATA else first.op
                    hint = Hint(first.site, first.why, op, math.isnan(source.value), steps.now)
                    self._hints.report_from_worker(hint)
        return batch
