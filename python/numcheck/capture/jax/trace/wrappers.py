"""What stands in for jax.jit and its kin. It hands each top-level call to the observer."""

import functools
import types
from collections.abc import Callable, Collection
from typing import Any, Protocol

import jax
import jax.extend.core as core
from jax.ad_checkpoint import checkpoint_name

from .calls import Call
from .flaws import jit, with_copies
from .roles import LOSS_MARK
from .tape import Tape, is_top_level

_vmap, _value_and_grad = jax.vmap, jax.value_and_grad


class Observer(Protocol):
    def wants_calls(self) -> bool: ...

    def see(self, call: Call) -> None: ...


# The script may keep a wrapper for longer than one watch lasts.
observers: list[Observer] = []


def _observer() -> Observer | None:
    return observers[-1] if observers and is_top_level() and observers[-1].wants_calls() else None


def _flatten(args: Any, kwargs: Any, static: Collection[int | str] = ()) -> tuple[list[Any], Any]:
    by_position = {
        at: arg for at, arg in enumerate(args) if at not in static and at - len(args) not in static
    }
    by_keyword = {name: arg for name, arg in kwargs.items() if name not in static}
    leaves, structure = jax.tree.flatten((by_position, by_keyword))
    return leaves, structure


def _places_of(arguments: Collection[int | str], structure: Any) -> list[int]:
    by_position, by_keyword = structure.unflatten(range(structure.num_leaves))
    trees = by_position | by_keyword
    return list(jax.tree.leaves([trees.get(argument) for argument in arguments]))


class Compiled:
    """A function that XLA compiles. The script's own executable runs, so no bit changes."""

    # Its dict is the wrapped function's, so that functools.wraps copies nothing of its own.
    __slots__ = ("__dict__", "__weakref__", "_donated", "_run", "_static", "_traceable")

    def __init__(
        self, run: Any, traceable: Any, static: set[int | str], donated: set[int | str]
    ) -> None:
        self._run, self._traceable, self._static, self._donated = run, traceable, static, donated
        self.__dict__ = getattr(run, "__dict__", {})

    @classmethod
    def of_jitted(cls, jitted: Any) -> "Compiled":
        info = jitted._jit_info
        static = {*info.static_argnums, *info.static_argnames}
        return cls(jitted, jitted, static, {*info.donate_argnums, *info.donate_argnames})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        observer = _observer()
        if observer is None:
            return self._run(*args, **kwargs)
        if jax.config.jax_disable_jit:
            return _call_taped(observer, self._run, args, kwargs)
        given, structure = _flatten(args, kwargs, self._static)
        donated = _places_of(self._donated, structure) if self._donated else []
        inputs = with_copies(given, donated)
        result = self._run(*args, **kwargs)

        def trace() -> Any:
            by_position, by_keyword = structure.unflatten(given)
            again = (by_position.get(at, arg) for at, arg in enumerate(args))
            return self._traceable.trace(*again, **kwargs | by_keyword).jaxpr

        observer.see(Call(self._traceable, structure, given, inputs, trace, result))
        return result

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_run"), name)
        return _staging(found, self) if name in ("trace", "lower") else found

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self._run), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __reduce__(self) -> Any:
        return _itself, (self._run,)

    def __copy__(self) -> "Compiled":
        return self

    def __deepcopy__(self, memo: Any) -> "Compiled":
        return self

    def __repr__(self) -> str:
        return repr(self._run)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For isinstance."""
        return type(self._run)


def _itself(value: Any) -> Any:
    return value


class _Stage:
    """A traced or lowered function, on its way to be compiled ahead of time."""

    def __init__(self, stage: Any, origin: Compiled, arguments: tuple[Any, Any]) -> None:
        self._stage, self._origin, self._arguments = stage, origin, arguments

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stage"), name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._stage(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stage)

    def lower(self, *args: Any, **kwargs: Any) -> "_Stage":
        return _Stage(self._stage.lower(*args, **kwargs), self._origin, self._arguments)

    def compile(self, *args: Any, **kwargs: Any) -> Compiled:
        """What is compiled takes no static arguments, so the others move up."""
        origin, (lowered_args, lowered_kwargs) = self._origin, self._arguments
        places = [at for at in range(len(lowered_args)) if at not in origin._static]
        donated = {
            places.index(each) if each in places else each
            for each in origin._donated
            if each in places or isinstance(each, str)
        }

        def traceable() -> None: ...

        functools.update_wrapper(traceable, origin._traceable, updated=())
        vars(traceable)["trace"] = lambda *_, **__: origin._traceable.trace(
            *lowered_args, **lowered_kwargs
        )
        return Compiled(self._stage.compile(*args, **kwargs), traceable, set(), donated)


def _staging(method: Any, origin: Compiled) -> Any:
    return lambda *args, **kwargs: _Stage(method(*args, **kwargs), origin, (args, kwargs))


def watched_jit(original: Any) -> Any:
    def wrapper(*args: Any, **options: Any) -> Any:
        if not args:
            return lambda function: wrapper(function, **options)
        return Compiled.of_jitted(original(*args, **options))

    return wrapper


def watched_pmap(original: Any) -> Any:
    def wrapper(fun: Any, axis_name: Any = None, **options: Any) -> Any:
        static, donated = (
            set(jax.tree.leaves(options.get(name)))
            for name in ("static_broadcasted_argnums", "donate_argnums")
        )
        axes, out_axes = options.get("in_axes", 0), options.get("out_axes", 0)

        # vmap computes the same on one device, where the collectives are plain reductions.
        @functools.wraps(fun, updated=())
        def on_one_device(*args: Any, **kwargs: Any) -> Any:
            each = axes if isinstance(axes, tuple | list) else [axes] * len(args)
            in_axes = tuple(None if at in static else axis for at, axis in enumerate(each))
            return _vmap(fun, in_axes, out_axes, axis_name)(*args, **kwargs)

        traceable = jit(on_one_device, static_argnums=tuple(static))
        return Compiled(original(fun, axis_name, **options), traceable, static, donated)

    return wrapper


def _call_taped(observer: Observer, run: Any, args: Any, kwargs: Any, function: Any = None) -> Any:
    given, structure = _flatten(args, kwargs)
    tape = Tape(given)
    with core.set_current_trace(tape):
        result = run(*args, **kwargs)
    call = Call(function or run, structure, given, list(given), lambda: tape, result)
    tape.finish(call.outputs)
    observer.see(call)
    return result


def taped(run: Callable[..., Any]) -> Any:
    @functools.wraps(run)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        observer = _observer()
        return _call_taped(observer, run, args, kwargs) if observer else run(*args, **kwargs)

    return wrapper


def watched_vmap(original: Any) -> Any:
    return lambda *args, **options: taped(original(*args, **options))


def watched_value_and_grad(original: Any) -> Any:
    def wrapper(fun: Any, argnums: Any = 0, has_aux: bool = False, *more: Any, **options: Any) -> Any:
        differentiated = original(fun, argnums, has_aux, *more, **options)

        @functools.wraps(differentiated)
        def marked(*args: Any, **kwargs: Any) -> Any:
            value, gradient = differentiated(*args, **kwargs)
            # Nothing reads the result, so this equation is dropped before XLA sees it.
            checkpoint_name(value[0] if has_aux else value, LOSS_MARK)
            return value, gradient

        return taped(marked)

    return wrapper


def watched_grad(original: Any) -> Any:
    def wrapper(fun: Any, argnums: Any = 0, has_aux: bool = False, *more: Any, **options: Any) -> Any:
        both = watched_value_and_grad(_value_and_grad)(fun, argnums, has_aux, *more, **options)

        @functools.wraps(original(fun, argnums, has_aux, *more, **options))
        def gradient_alone(*args: Any, **kwargs: Any) -> Any:
            value, gradient = both(*args, **kwargs)
            return (gradient, value[1]) if has_aux else gradient

        return gradient_alone

    return wrapper


def in_place_of(original: Any, wrap: Callable[[Any], Any]) -> Any:
    return functools.update_wrapper(wrap(original), original)
