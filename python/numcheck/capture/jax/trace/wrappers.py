"""What stands in for jax.jit and its kin. Each function here takes the original."""

import functools
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

from .calls import key_of
from .compiled import Compiled, Signature
from .flaws import jit
from .observers import call_taped
from .roles import LOSS_MARK

_vmap, _value_and_grad = jax.vmap, jax.value_and_grad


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

        mapped = original(fun, axis_name, **options)
        trace = jit(on_one_device, static_argnums=tuple(static)).trace
        return Compiled(mapped, Signature(fun, trace, static, donated))

    return wrapper


def _taped(function: Any) -> Any:
    key = key_of(function)
    return functools.wraps(function)(
        lambda *args, **kwargs: call_taped(function, key, args, kwargs)
    )


def watched_loop(original: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        key = tuple(key_of(each) for each in (*args, *kwargs.values()) if callable(each))
        return call_taped(original, key, args, kwargs)

    return wrapper


def watched_vmap(original: Any) -> Any:
    return lambda *args, **options: _taped(original(*args, **options))


def watched_value_and_grad(original: Any) -> Any:
    def wrapper(
        fun: Any, argnums: Any = 0, has_aux: bool = False, *more: Any, **options: Any
    ) -> Any:
        differentiated = original(fun, argnums, has_aux, *more, **options)

        @functools.wraps(differentiated)
        def marked(*args: Any, **kwargs: Any) -> Any:
            value, gradient = differentiated(*args, **kwargs)
            # Nothing reads the result, so this equation is dropped before XLA sees it.
            checkpoint_name(value[0] if has_aux else value, LOSS_MARK)
            return value, gradient

        return _taped(marked)

    return wrapper


def watched_grad(original: Any) -> Any:
    def wrapper(
        fun: Any, argnums: Any = 0, has_aux: bool = False, *more: Any, **options: Any
    ) -> Any:
        both = watched_value_and_grad(_value_and_grad)(fun, argnums, has_aux, *more, **options)

        @functools.wraps(original(fun, argnums, has_aux, *more, **options))
        def gradient_alone(*args: Any, **kwargs: Any) -> Any:
            value, gradient = both(*args, **kwargs)
            return (gradient, value[1]) if has_aux else gradient

        return gradient_alone

    return wrapper
