"""Watching the calls of Flax modules, of both linen and nnx."""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...sink.frames import join
from ...sink.sink import Sink
from ..patches import patch
from ..trees import leaves
from .taps import Taps


def flax_is_imported() -> bool:
    return "flax.linen" in sys.modules or "flax.nnx" in sys.modules


def _is_recorded(method: str) -> bool:
    return method == "__call__" or not (method.startswith("_") or method == "setup")


def _subclasses(base: Any) -> Iterator[type]:
    for child in base.__subclasses__():
        yield child
        yield from _subclasses(child)


class Modules:
    """Records what a module returns to another. A call of its own methods is part of that."""

    def __init__(self, sink: Sink, taps: Taps) -> None:
        self._sink, self._taps = sink, taps
        self.any_was_called = False
        self._running: list[str] = []
        self._thread = threading.get_ident()
        # An nnx module does not know its name. Each is kept, so that its id is not used again.
        self._layers: dict[int, tuple[str, Any]] = {}
        self._root_class: type | None = None

    @contextlib.contextmanager
    def watching(self, given: list[Any]) -> Iterator[None]:
        """`given` are the function and its arguments, among which may be the whole nnx model."""
        with contextlib.ExitStack() as stack:
            if linen := sys.modules.get("flax.linen"):
                stack.enter_context(linen.intercept_methods(self._intercept_linen))
            if nnx := sys.modules.get("flax.nnx"):
                self._wrap_nnx_classes(nnx.Module, stack)
                for model in given:
                    if isinstance(model, nnx.Module):
                        self._nnx_layer(model)
            yield

    def _record(self, layer: str, module: Any, method: str, call: Callable[[], Any]) -> Any:
        if self._running[-1:] == [layer]:
            return call()
        self.any_was_called = True
        self._running.append(layer)
        try:
            output = call()
        finally:
            self._running.pop()
        if method != "__call__":
            layer = join(layer, method)
        if self._sink.wants(layer):
            outputs = list(leaves(join(layer, "output"), output))
            self._taps.add(layer, type(module).__name__, "output", outputs)
        return output

    def _intercept_linen(self, call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module, method = context.module, context.method_name
        if module.scope is None or not _is_recorded(method):
            return call(*args, **kwargs)
        return self._record(".".join(module.path), module, method, lambda: call(*args, **kwargs))

    def _wrap_nnx_classes(self, base: type, undo: contextlib.ExitStack) -> None:
        """nnx has no hooks, and its transforms copy each module, so the classes are changed."""
        owners = {owner for kind in _subclasses(base) for owner in kind.__mro__}
        for owner in owners - set(base.__mro__):
            for name, method in list(vars(owner).items()):
                # A method under nnx.jit is an object that binds as a function does.
                is_method = inspect.isfunction(method) or (
                    name == "__call__" and hasattr(method, "__get__")
                )
                if is_method and _is_recorded(name):
                    patch(undo, owner, name, self._wrapped(base, name, method))

    def _wrapped(self, base: type, name: str, method: Any) -> Any:
        @functools.wraps(method, updated=())
        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(method.__get__(module, type(module)), *args, **kwargs)
            if not isinstance(module, base) or threading.get_ident() != self._thread:
                return call()
            return self._record(self._nnx_layer(module), module, name, call)

        return wrapper

    def _nnx_layer(self, module: Any) -> str:
        """Its path in the model. One that is in no known model is named by its class."""
        if id(module) not in self._layers:
            self._root_class = self._root_class or type(module)
            if self._running:
                own = join(self._running[-1], type(module).__name__)
            else:
                own = "" if type(module) is self._root_class else type(module).__name__
            nnx = sys.modules["flax.nnx"]
            for path, part in nnx.iter_graph(module):
                if isinstance(part, nnx.Module):
                    layer = functools.reduce(join, map(str, path), own)
                    self._layers.setdefault(id(part), (layer, part))
        return self._layers[id(module)][0]
