"""What the script gets in place of a function that XLA compiles."""

import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from .calls import Call, key_of
from .copier import Copier
from .observers import call_taped, flatten, observer


class Signature(NamedTuple):
    function: Any
    # Takes the arguments of a call, and gives what jax.jit's `trace` does.
    trace: Callable[..., Any]
    # Arguments, by position and by name.
    static: set[int | str]
    donated: set[int | str]

    def donated_leaves(self, structure: Any) -> list[int]:
        places: list[int] = []
        start = 0
        for arguments in structure.children() if self.donated else ():
            for argument, tree in zip(arguments.node_data()[1], arguments.children(), strict=True):
                if argument in self.donated:
                    places += range(start, start + tree.num_leaves)
                start += tree.num_leaves
        return places

    def ahead_of_time(self, args: Any, kwargs: Any) -> "Signature":
        """What is compiled for these arguments takes no static ones, so the others move up."""
        places = [at for at in range(len(args)) if at not in self.static]
        donated: set[int | str] = {new for new, old in enumerate(places) if old in self.donated}
        donated |= {name for name in self.donated if isinstance(name, str)}
        traced = self.trace(*args, **kwargs)
        return Signature(self.function, lambda *_, **__: traced, set(), donated)


def _is_live(value: Any) -> bool:
    """If the script gives a deleted array, the error should come from its own call."""
    return isinstance(value, jax.Array) and not value.is_deleted()


class _StandIn:
    """It has the attributes of what it wraps, and passes for it in isinstance."""

    __slots__ = ("__weakref__", "_signature", "_wrapped")

    def __init__(self, wrapped: Any, signature: Signature) -> None:
        self._wrapped, self._signature = wrapped, signature

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._wrapped)

    def __reduce__(self) -> Any:
        """It is pickled as what it wraps, which needs no numcheck to load."""
        return operator.getitem, ((self._wrapped,), 0)

    def __repr__(self) -> str:
        return repr(self._wrapped)


class _Stage(_StandIn):
    """A traced or lowered function, on its way to be compiled ahead of time."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapped(*args, **kwargs)

    def lower(self, *args: Any, **kwargs: Any) -> "_Stage":
        return _Stage(self._wrapped.lower(*args, **kwargs), self._signature)

    def compile(self, *args: Any, **kwargs: Any) -> "Compiled":
        return Compiled(self._wrapped.compile(*args, **kwargs), self._signature)


class Compiled(_StandIn):
    """The script's own executable runs, so no bit of a result changes."""

    __slots__ = ("__dict__", "_copier", "_key")

    def __init__(self, wrapped: Any, signature: Signature) -> None:
        super().__init__(wrapped, signature)
        self._key, self._copier = key_of(signature.function), Copier()
        # So that functools.wraps finds the wrapped function's attributes, and no others.
        self.__dict__ = getattr(wrapped, "__dict__", {})

    @classmethod
    def of_jitted(cls, jitted: Any) -> "Compiled":
        info = jitted._jit_info
        static = {*info.static_argnums, *info.static_argnames}
        donated = {*info.donate_argnums, *info.donate_argnames}
        return cls(jitted, Signature(jitted, jitted.trace, static, donated))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (watching := observer()) is None or jax.config.jax_disable_jit:
            return call_taped(self._wrapped, self._key, args, kwargs)
        signature = self._signature
        given, structure = flatten(args, kwargs, signature.static)
        donated = [at for at in signature.donated_leaves(structure) if _is_live(given[at])]
        copies = self._copier.copies_of([given[at] for at in donated])
        inputs = list(given)
        for at, copy in zip(donated, copies, strict=True):
            inputs[at] = copy
        result = self._wrapped(*args, **kwargs)

        def trace() -> Any:
            # JAX has this in its cache, so none of the script's Python runs again.
            by_position, by_keyword = structure.unflatten(given)
            again = (by_position.get(at, arg) for at, arg in enumerate(args))
            return signature.trace(*again, **kwargs | by_keyword).jaxpr

        call = Call(signature.function, self._key, structure, given, inputs, trace, result)
        if copies:
            weakref.finalize(call, self._copier.take_back, copies).atexit = False
        watching.see(call)
        return result

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        if name not in ("trace", "lower"):
            return found

        def staged(*args: Any, **kwargs: Any) -> _Stage:
            return _Stage(found(*args, **kwargs), self._signature.ahead_of_time(args, kwargs))

        return staged

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self._wrapped), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __copy__(self) -> "Compiled":
        return self

    def __deepcopy__(self, memo: Any) -> "Compiled":
        return self
