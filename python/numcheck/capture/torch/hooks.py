"""The hooks that turn a model's calls into frames."""

import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ...sink.frames import Frame, Item, join
from ...sink.sink import Sink
from .gradients import Gradients, backward_pass
from .input_gradients import CallInputs
from .pins import Pins
from .scaler import ScalerWatch
from .subclasses import Named
from .unseen import unseen
from .values import can_capture, capture
from .weights import Weights, is_leaf, running_statistics, weights_of

COMPILED = "{} fuses the layers that would be recorded; record the model without it"
MOST_NESTING = 8
# Set within compiled code, also where the compiler has given up and runs it as it is.
_compiler_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)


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


def require_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"the model must be a torch.nn.Module, not {type(model).__name__}; "
            "pass None, and record arrays with Recording.tensor"
        )


class Hook:
    """A copy of the model, such as a running average or a pickle, gets hooks that do nothing."""

    def __init__(self, action: Callable[..., Any] | None = None, *first: Any) -> None:
        self._action, self._first = action, first

    def __call__(self, *arguments: Any) -> Any:
        if self._action is None:
            return None
        if torch.compiler.is_compiling() or _compiler_callback():
            raise RuntimeError(COMPILED.format("torch.compile"))
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError("torch.func hides a call's values; record the model without it")
        # A tensor subclass may refuse even to tell its own shape.
        with unseen(), torch._C.DisableTorchFunctionSubclass():
            return self._action(*self._first, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


@dataclasses.dataclass
class _OpenCall:
    frame: Frame
    inputs: CallInputs | None
    # The exception that was being handled when it began. Another at its end means that it failed.
    handled: BaseException | None


class _Running(threading.local):
    def __init__(self) -> None:
        self.calls: list[_OpenCall] = []
        self.model = False
        self.handled: BaseException | None = None


class Hooks:
    def __init__(
        self, sink: Sink, model: nn.Module, gradients: bool, weights: bool, pins: Pins | None
    ) -> None:
        require_module(model)
        for module in model.modules():
            if hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None):
                raise ValueError(COMPILED.format("torch.compile"))
            if isinstance(module, torch.jit.ScriptModule):
                raise ValueError(COMPILED.format("TorchScript"))
            if isinstance(module, nn.DataParallel) and len(module.device_ids) > 1:
                raise ValueError("DataParallel mixes its devices' calls; use one device, or DDP")
        wrapped = isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel)
        self._model: nn.Module = model.module if wrapped else model
        self._sink, self._records_weights, self._pins = sink, weights, pins
        self._gradients = Gradients(sink) if gradients else None
        self._scaler: ScalerWatch | None = None
        self._handles: list[Any] = []
        self._running = _Running()
        self.weights = Weights(sink, self._model)
        self.saw_call = self._batch_has_run = False
        # Where the model itself is not called: the batch's first layer, and the steps before it.
        self._first_part: tuple[str, int] | None = None

    def attach(self) -> None:
        # Code that was compiled earlier would pass the hooks by, and nothing would be checked.
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset_code_caches()
        self._scaler = ScalerWatch(self._sink, self._add_bad_gradients)
        self._handles += [
            self._scaler,
            register_optimizer_step_pre_hook(self._before_optimizer_step),
            self._model.register_forward_pre_hook(Hook(self._start_batch), with_kwargs=True),
        ]
        if self._pins is not None:
            self._pins.protect([vars(module) for module in self._model.modules()])
        for layer, module in self._model.named_modules():
            if self._sink.wants(layer):
                self._attach_to(layer, module)
        self._handles.append(
            self._model.register_forward_hook(Hook(self._end_batch), always_call=True)
        )

    def detach(self) -> None:
        if self._gradients is not None:
            self._gradients.remove()
        for handle in self._handles:
            handle.remove()

    def scaler_skips_overflow(self) -> bool:
        return self._scaler is not None and self._scaler.skips_overflow()

    def layers(self) -> Iterator[str]:
        return (layer for layer, _ in self._model.named_modules())

    def open_frames(self) -> Iterator[Frame]:
        return (call.frame for call in reversed(self._running.calls))

    def forget_batch(self) -> None:
        self._batch_has_run, self._first_part = False, None

    def _add_bad_gradients(self) -> None:
        if self._gradients is None:
            self.weights.add_bad_gradients()

    def _before_optimizer_step(self, *_: Any) -> None:
        self.weights.optimizer_steps += 1

    def _attach_to(self, layer: str, module: nn.Module) -> None:
        self._handles += [
            module.register_forward_pre_hook(Hook(self._before, layer), with_kwargs=True),
            module.register_forward_hook(Hook(self._after, layer), always_call=True),
        ]
        if self._gradients is not None:
            self._gradients.watch_parameters(layer, type(module).__name__, weights_of(module))

    def _start_batch(self, _module: nn.Module, args: Any, kwargs: Any) -> None:
        if self._pins is not None:
            self._pins.protect((args, kwargs))
        if self._batch_has_run and not self._running.model and backward_pass() == -1:
            self._sink.step()
        self.saw_call = self._batch_has_run = self._running.model = True
        self._first_part = None
        self._running.handled = sys.exc_info()[1]

    def _end_batch(self, _module: nn.Module, _args: Any, _output: Any) -> None:
        self._running.model = False
        if sys.exc_info()[1] is self._running.handled:
            self._sink.check()

    def _start_part(self, layer: str) -> None:
        """Lightning calls only parts. The first one's return after a step begins a batch."""
        steps = self.weights.optimizer_steps
        if self._first_part and self._first_part[0] == layer and self._first_part[1] != steps:
            self._sink.step()
        if not (self._first_part or self._batch_has_run):
            self._first_part = layer, steps

    def _before(self, layer: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Inputs and running statistics are captured now, since the layer may change them."""
        sink, calls = self._sink, self._running.calls
        self.saw_call = True
        # Gradient checkpointing runs the forward pass again. Only its gradients are new.
        again = backward_pass() != -1
        if not (again or calls or self._running.model):
            self._start_part(layer)
        if self._gradients is not None:
            self._gradients.watch_parameters(layer, type(module).__name__, weights_of(module))
        inputs = [*_tensors_in("input", args), *_tensors_in("input", kwargs)]
        call = sink.next_call((layer, "again") if again else layer)
        frame = Frame(sink.batch, layer, type(module).__name__, call)
        watched = CallInputs(inputs) if self._gradients is not None and is_leaf(module) else None
        calls.append(_OpenCall(frame, watched, sys.exc_info()[1]))
        if again:
            return None
        if self._pins is not None:
            self._pins.begin_call(frame)
        if self._records_weights:
            self._add(frame, "weight", running_statistics(module))
        return self._add(frame, "input", inputs, (args, kwargs))

    def _after(self, layer: str, module: nn.Module, _args: Any, output: Any) -> Any:
        """Also runs when the call fails, so that its inputs are in the dump."""
        sink, calls = self._sink, self._running.calls
        if not calls or calls[-1].frame.layer != layer:
            return None
        opened, outputs = calls.pop(), list(_tensors_in("output", output))
        frame = opened.frame
        if self._gradients is not None and opened.inputs is not None:
            self._gradients.watch_call(
                layer, type(module).__name__, frame.call, opened.inputs, outputs
            )
        if backward_pass() != -1:
            return None
        if self._records_weights:
            frame.items[:0] = self.weights.items_of(layer, module)
        if self._pins is not None:
            # It may have made a table of its own in this call.
            self._pins.protect(vars(module))
        replacement = self._add(frame, "output", outputs, output)
        failed = sys.exc_info()[1] is not opened.handled
        if not frame.left_out:
            sink.add(frame, may_check=not failed)
        # Where a script calls parts of the model, their weights may change before the next frame.
        if not (failed or calls or self._running.model):
            sink.check()
        return replacement

    def _add(self, frame: Frame, role: str, tensors: Named, holder: Any = None) -> Any:
        """Returns what the model is to use in the place of `holder`, which holds the tensors."""
        keep = self._sink.keeps_values
        items = [Item(join(frame.layer, name), role, capture(x, keep)) for name, x in tensors]
        frame.items += items
        if self._pins is None or holder is None:
            return None
        return self._pins.pin(frame, items, tensors, holder)
