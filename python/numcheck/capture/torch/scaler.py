"""Telling a GradScaler's routine overflows from real faults."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...sink.sink import Sink
from .values import abs_max, capture, on_host

LOSS = "GradScaler.input[0]"


def _with_subclasses(kind: Any) -> Iterator[Any]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


class ScalerWatch:
    """Wraps `scale`, since no hook tells of a scaler."""

    def __init__(self, sink: Sink, add_bad_gradients: Callable[[], None]) -> None:
        self._sink, self._add_bad_gradients = sink, add_bad_gradients
        # A gradient penalty brings the scaler's own overflow into the next loss.
        self._gradients_go_into_loss = False
        # The scaler whose backward pass is running.
        self._scaler: Any = None
        kinds = [kind for kind in _with_subclasses(torch.amp.GradScaler) if "scale" in vars(kind)]
        self._originals = {kind: kind.scale for kind in kinds}
        for kind, original in self._originals.items():
            kind.scale = self._wrap(original)

    def remove(self) -> None:
        for kind, original in self._originals.items():
            kind.scale = original

    def skips_overflow(self) -> bool:
        """Once its scale has fallen below 1, overflow is no longer the reason."""
        return bool(self._scaler and self._scaler.is_enabled() and self._scaler.get_scale() >= 1)

    def _wrap(self, original: Any) -> Any:
        @functools.wraps(original)
        def scale(scaler: Any, outputs: Any) -> Any:
            scaled = original(scaler, outputs)
            if isinstance(scaled, torch.Tensor):
                self._watch(scaler, outputs, scaled)
            elif isinstance(scaled, list | tuple):
                for loss, each in zip(outputs, scaled, strict=True):
                    self._watch(scaler, loss, each)
            return scaled

        return scale

    def _watch(self, scaler: Any, loss: Any, scaled: Any) -> None:
        if not isinstance(scaled, torch.Tensor):
            return
        # The scaler would skip every step of a loss that is bad before it is scaled.
        if not self._gradients_go_into_loss and not math.isfinite(*on_host([abs_max(loss)])):
            if self._sink.wants_alone(LOSS):
                self._sink.add_alone(LOSS, capture(loss, self._sink.keeps_values))
            self._sink.check()
        if scaled.grad_fn is not None:
            scaled.grad_fn.register_prehook(lambda _: self._begin_backward(scaler))

    def _begin_backward(self, scaler: Any) -> None:
        self._scaler, self._gradients_go_into_loss = scaler, torch.is_grad_enabled()
        torch.autograd.Variable._execution_engine.queue_callback(self._end_backward)

    def _end_backward(self) -> None:
        try:
            if self._scaler and self._scaler.is_enabled() and not self.skips_overflow():
                self._add_bad_gradients()
            self._sink.check()
        finally:
            self._scaler = None
