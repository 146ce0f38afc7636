"""Putting the tracer in place, and taking it away."""

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data._utils import fetch

from ....chain.evidence import Evidence, Stop
from ...patches import patch
from .events import Events
from .harms.judge import Judge
from .hints import Hints
from .layers import Layers
from .steps import start_anew
from .tracer import Tracer, own_work, show_as_the_callers
from .untraced import run_adam


class TorchWatch:
    """Watches this thread, and with `whole_process` also those that start later."""

    def __init__(self, stop: Stop, whole_process: bool = False, model: Any = None) -> None:
        start_anew()
        hints, layers = Hints(), Layers()
        self._stop, self._judge = stop, Judge(layers, hints)
        self._tracer = Tracer(self._judge, layers, self._stop_on_harm)
        if model is not None:
            layers.name_parts(model)
        self._undo = contextlib.ExitStack()
        self._undo.callback(hints.close)
        # Compiled code would run its operators unseen.
        self._undo.push(torch.compiler.set_stance("force_eager"))
        self._wrap(warnings, "_showwarnmsg", hints.show_warning)
        self._wrap(warnings, "_showwarnmsg", show_as_the_callers)
        self._listen(Events(self._tracer, self._judge, layers, hints, self._stop_on_harm))
        if whole_process:
            self._wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
        if whole_process and threading.current_thread() is not threading.main_thread():
            warnings.warn("numcheck: to be watched, import torch on the main thread", stacklevel=1)
        else:
            self._undo.enter_context(self._tracer)

    def harm_at_end(self, error: BaseException | None) -> Evidence | None:
        if not self._tracer.is_on:
            return None
        with own_work():
            # After a fault on the device nothing can be fetched.
            with contextlib.suppress(RuntimeError):
                self._tracer.queue.settle()
            return self._judge.at_end(error)

    def close(self) -> None:
        self._tracer.is_on = False
        self._undo.close()

    def _listen(self, events: Events) -> None:
        self._undo.enter_context(register_optimizer_step_pre_hook(events.before_optimizer))
        self._undo.enter_context(register_optimizer_step_post_hook(events.after_optimizer))
        # Hooks on modules would make some of them take another path.
        self._wrap(torch.nn.Module, "_call_impl", events.call_module)
        self._wrap(torch.autograd, "_engine_run_backward", events.run_backward)
        adam = functools.partial(run_adam, self._tracer)
        self._wrap(sys.modules["torch.optim.adam"], "adam", adam)
        for name in ("tolist", "numpy", "__repr__"):
            self._wrap(torch.Tensor, name, events.read)
        self._wrap(torch, "save", events.save)
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            self._wrap(fetcher, "fetch", events.fetch_batch)

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if not self._tracer.is_on:
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        patch(self._undo, owner, name, wrapped)

    def _stop_on_harm(self) -> None:
        verdict = self._judge.verdict
        evidence, verdict.found = verdict.found, None
        # A loader's worker only prepares data.
        if evidence is not None and self._tracer.is_on and not torch.utils.data.get_worker_info():
            self._tracer.is_on = False
            with own_work():
                self._stop(evidence)

    def _run_thread(self, original: Any, thread: threading.Thread) -> None:
        # The mode's own __enter__ keeps one stack of flags for all threads.
        torch._C._push_on_torch_dispatch_stack(self._tracer)
        try:
            original(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)
