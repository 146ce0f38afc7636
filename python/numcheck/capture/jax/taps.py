"""Handing JAX's values to the sink in the order of execution, also from compiled code."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from ...sink.frames import Frame, Item
from ...sink.sink import Sink
from ..arrays import ArrayValue


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


class _Tap(NamedTuple):
    """A place in the code from which values come."""

    number: int
    layer: str
    layer_class: str | None
    role: str | None
    names: tuple[str, ...]


class Taps:
    """A traced value has no numbers yet, so a callback is compiled in to deliver them."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._numbers = itertools.count()
        self._has_callbacks = self._is_closed = False
        self._failure: Exception | None = None
        # JAX cannot order callbacks across devices. Their values then wait here to be sorted.
        self._ordered = jax.device_count() == 1
        self._unsorted: dict[_Tap, list[list[Item]]] = {}

    def add(
        self,
        layer: str,
        layer_class: str | None,
        role: str | None,
        values: Sequence[tuple[str, Any]],
    ) -> None:
        if not values:
            return
        names, arrays = zip(*values, strict=True)
        tap = _Tap(next(self._numbers), layer, layer_class, role, names)
        if any(map(is_traced, arrays)):
            self._has_callbacks = True
            deliver = functools.partial(self._deliver, tap)
            jax.debug.callback(deliver, *arrays, ordered=self._ordered)
        else:
            self.wait()
            self._add_frame(tap, self._items(tap, arrays))

    def wait(self) -> None:
        """Waits for the compiled code that is still running, and raises what its callbacks met."""
        if self._has_callbacks:
            jax.effects_barrier()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        self._add_unsorted()

    def close(self) -> None:
        """Drops the compiled code that holds callbacks, which would slow every later call."""
        self._is_closed = True
        if self._has_callbacks:
            jax.clear_caches()

    def _deliver(self, tap: _Tap, *arrays: Any) -> None:
        """It runs on XLA's thread, where an exception would lose its type."""
        if self._is_closed or self._failure is not None:
            return
        try:
            if self._ordered:
                self._add_frame(tap, self._items(tap, arrays))
            else:
                self._unsorted.setdefault(tap, []).append(self._items(tap, arrays))
        except Exception as failure:
            self._failure = failure

    def _add_unsorted(self) -> None:
        """In the order of tracing. Neighbours that ran equally often are taken for one loop."""
        calls, self._unsorted = self._unsorted, {}
        for count, group in itertools.groupby(sorted(calls), lambda tap: len(calls[tap])):
            for turn, tap in itertools.product(range(count), group):
                self._add_frame(tap, calls[tap][turn])

    def _items(self, tap: _Tap, arrays: Sequence[Any]) -> list[Item]:
        return [
            Item(name, tap.role, ArrayValue(array, self._sink.keeps_values))
            for name, array in zip(tap.names, arrays, strict=True)
        ]

    def _add_frame(self, tap: _Tap, items: list[Item]) -> None:
        sink = self._sink
        sink.add(Frame(sink.batch, tap.layer, tap.layer_class, sink.next_call(tap.layer), items))
