"""Handing top-level calls to whichever watch is open. A wrapper may outlive its watch."""

from collections.abc import Collection
from typing import Any, Protocol

import jax
import jax.extend.core as core

from .calls import Call
from .tape import Tape, is_top_level


class Observer(Protocol):
    def wants_calls(self) -> bool: ...

    def see(self, call: Call) -> None: ...


observers: list[Observer] = []


def observer() -> Observer | None:
    return observers[-1] if observers and is_top_level() and observers[-1].wants_calls() else None


def flatten(args: Any, kwargs: Any, static: Collection[int | str] = ()) -> tuple[list[Any], Any]:
    """The leaves are in the order of a jaxpr's inputs."""
    by_position = {
        at: arg for at, arg in enumerate(args) if at not in static and at - len(args) not in static
    }
    by_keyword = {name: arg for name, arg in kwargs.items() if name not in static}
    try:
        leaves, structure = jax.tree.flatten((by_position, by_keyword))
    except ValueError:
        # Outside jax.jit an argument may be anything, such as a dict whose keys have no order.
        leaves, structure = jax.tree.flatten(({}, {}))
    return leaves, structure


def call_taped(function: Any, key: Any, args: Any, kwargs: Any) -> Any:
    if (watching := observer()) is None:
        return function(*args, **kwargs)
    given, structure = flatten(args, kwargs)
    tape = Tape(given)
    with core.set_current_trace(tape):
        result = function(*args, **kwargs)
    call = Call(function, key, structure, given, list(given), lambda: tape, result)
    tape.finish(call.outputs)
    watching.see(call)
    return result
