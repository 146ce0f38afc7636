"""Following a training loop's calls, backward passes and updates, unseen by torch.compile."""

import contextlib
import functools
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ...patches import patch
from ..gradients import backward_pass
from ..unseen import unseen
from ..values import is_capturing_graph

_frames: Any = torch._C._dynamo.eval_frame
Function = Callable[..., Any]


def _not_compiled(function: Function, and_callees: bool = False) -> Function:
    """As torch.compiler.disable, which takes seconds to import and breaks the caller's graph."""
    skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
    strategy = _frames._FrameExecStrategy(skip, skip if and_callees else default)
    _frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def aside(function: Function, *args: Any) -> Any:
    """Runs our own work, which neither a mode nor the compiler may see."""
    with unseen():
        return function(*args)


_not_compiled(aside, and_callees=True)
# A compiled optimizer step breaks its graph here, and would otherwise swallow the check.
vars(aside)["_torchdynamo_disable"] = True


@functools.partial(_not_compiled, and_callees=True)
def _is_real_work() -> bool:
    """Not so a transform, a trace, or what checkpointing runs again in a backward pass."""
    return not (
        backward_pass() != -1
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or is_capturing_graph()
    )


def _is_inner_update() -> bool:
    """An optimizer may call another's `step`, or that of its base class."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(c.co_name == "wrapper" and c.co_filename == _OPTIMIZER_FILE for c in codes) > 1


_OPTIMIZER_FILE = Optimizer.profile_hook_step.__code__.co_filename


class Training:
    """Calls its own empty methods as the script trains. The guard and the replay fill them."""

    def before_call(self, module: nn.Module, arguments: dict[str, Any]) -> Function | None:
        """At the outermost call of a module that learns. What it returns is given the output."""

    def before_scaling(self, scaler: Any, loss: Any) -> None: ...

    def before_backward(self, loss: Any) -> None: ...

    def after_backward(self) -> None: ...

    def before_update(self, optimizer: Optimizer) -> None:
        """Once the gradients are there, and also if a GradScaler skips the update."""

    def after_update(self, optimizer: Optimizer) -> None: ...

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        self._optimizers: list[weakref.ref[Optimizer]] = []
        self.has_called = self._is_inside = self._has_updated = False
        # Global module hooks would be compiled into the model, and make torch.compile warn.
        self.wrap(nn.Module, "__call__", self._call)
        self.wrap(torch.autograd, "backward", self._backward)
        self.wrap(Optimizer, "__init__", self._construct)
        self._wrap_scaler(torch.amp.GradScaler)
        # FSDP's scaler is defined later, and has a `scale` of its own.
        on_subclass: Any = classmethod(lambda kind: self._wrap_scaler(kind))
        patch(self._undo, torch.amp.GradScaler, "__init_subclass__", on_subclass)
        self._undo.enter_context(register_optimizer_step_pre_hook(self._pre_hook))
        self._undo.enter_context(register_optimizer_step_post_hook(self._post_hook))

    def close(self) -> None:
        self._undo.close()

    @property
    def optimizers(self) -> list[Optimizer]:
        """Those still in use, from the oldest."""
        return [optimizer for each in self._optimizers if (optimizer := each()) is not None]

    def wrap(self, owner: Any, name: str, around: Function) -> None:
        """`around` is given the original function, and then the arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        patch(self._undo, owner, name, _not_compiled(wrapper))

    def _wrap_scaler(self, kind: type) -> None:
        for name, around in (("scale", self._scale), ("step", self._scaler_step)):
            if name in vars(kind):
                self.wrap(kind, name, around)

    @_not_compiled
    def _unwatched(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._is_inside = True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_inside = False

    @_not_compiled
    def _call(self, call: Function, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside or _frames.get_eval_frame_callback():
            return call(module, *args, **kwargs)
        self.has_called = True
        arguments: dict[str, Any] = {"args": list(args), "kwargs": kwargs}
        learns = torch.is_grad_enabled() and any(p.requires_grad for p in module.parameters())
        after = learns and _is_real_work() and aside(self.before_call, module, arguments)
        output = self._unwatched(call, module, *arguments["args"], **kwargs)
        if after:
            aside(after, output)
        return output

    @_not_compiled
    def _backward(self, backward: Function, /, tensors: Any, *args: Any, **kwargs: Any) -> None:
        is_watched = not self._is_inside and _is_real_work()
        if is_watched:
            aside(self.before_backward, tensors)
        backward(tensors, *args, **kwargs)
        if is_watched:
            aside(self.after_backward)

    @_not_compiled
    def _construct(self, init: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        self._optimizers.append(weakref.ref(optimizer))

    @_not_compiled
    def _scale(self, scale: Function, scaler: Any, /, outputs: Any) -> Any:
        if scaler.is_enabled():
            aside(self.before_scaling, scaler, outputs)
        return scale(scaler, outputs)

    @_not_compiled
    def _scaler_step(
        self, step: Function, scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._has_updated = False
        result = step(scaler, optimizer, *args, **kwargs)
        if not self._has_updated:
            aside(self.before_update, optimizer)
            aside(self._end_update, optimizer)
        return result

    @_not_compiled
    def _pre_hook(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        return aside(self._begin_update, optimizer, args, kwargs)

    @_not_compiled
    def _post_hook(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        aside(self._end_update, optimizer)

    def _begin_update(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if _is_inner_update():
            return None
        # A copied optimizer was not constructed.
        if optimizer not in self.optimizers:
            self._optimizers.append(weakref.ref(optimizer))
        closure: Any = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return self.before_update(optimizer)
        has_run = False

        # Lightning runs the whole step in the closure, and LBFGS runs it at trial weights too.
        @_not_compiled
        def watched() -> Any:
            nonlocal has_run
            if has_run:
                return self._unwatched(closure)
            has_run, loss = True, closure()
            aside(self.before_update, optimizer)
            return loss

        if len(args) > 1:
            return (args[0], watched, *args[2:]), kwargs
        return args, kwargs | {"closure": watched}

    def _end_update(self, optimizer: Optimizer) -> None:
        self._has_updated = True
        if not _is_inner_update():
            self.after_update(optimizer)
