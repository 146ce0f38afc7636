"""Finding NaN and Inf in arrays, on their device."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# The watch replaces jax.jit, and must not watch itself.
jit = jax.jit
_OfArrays = Callable[[list[Any]], Any]
_compiled: Callable[[_OfArrays], _OfArrays] = jit


class Flaw(enum.IntFlag):
    NONE = 0
    NAN = 1
    POS_INF = 2
    NEG_INF = 4


EXAMPLES = {Flaw.NAN: math.nan, Flaw.POS_INF: math.inf, Flaw.NEG_INF: -math.inf}


def worst(flaws: Flaw) -> float:
    return next(value for flaw, value in EXAMPLES.items() if flaw & flaws)


@functools.cache
def _is_inexact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def is_float(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return _is_inexact(dtype)
    return isinstance(value, float | complex)


def on_host(array: Any) -> Any:
    """As real numbers that NumPy can compute with. Of a complex number, its worse part."""
    values = np.asarray(array)
    if values.dtype.kind == "c":
        return np.where(np.isfinite(values.imag), values.real, values.imag)
    return values if values.dtype.kind in "biu" or values.itemsize >= 4 else values.astype("f4")


def _flaws(values: Any, numpy: Any) -> Any:
    tests = (numpy.isnan(values), values == math.inf, values == -math.inf)
    return sum(test.any() * int(flaw) for test, flaw in zip(tests, EXAMPLES, strict=True))


def flaws_on_host(array: Any) -> Flaw:
    if not is_float(array):
        return Flaw.NONE
    values = on_host(array)
    return Flaw.NONE if np.isfinite(values).all() else Flaw(int(_flaws(values, np)))


def _widened(array: Any) -> Any:
    if jnp.iscomplexobj(array):
        return jnp.stack([array.real, array.imag])
    return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array


@_compiled
def _sums_are_bad(arrays: list[Any]) -> Any:
    """A sum is the quickest pass, but it may also overflow."""
    return jnp.stack([~jnp.isfinite(_widened(array).sum()) for array in arrays])


@_compiled
def _exact_flaws(arrays: list[Any]) -> Any:
    return jnp.stack([_flaws(_widened(array), jnp) for array in arrays])


def for_all(function: _OfArrays, arrays: list[Any]) -> Any:
    if not arrays:
        return []
    try:
        return function(arrays)
    except ValueError:
        # They lie on different devices.
        return [function([array])[0] for array in arrays]


def flaws_of(values: Sequence[Any]) -> dict[int, Flaw]:
    """By place, for those that have any. If none has, it waits for the device once."""
    places = [at for at, value in enumerate(values) if is_float(value)]
    here = [at for at in places if not isinstance(values[at], jax.Array)]
    found = {at: flaws_on_host(values[at]) for at in here}
    there = [at for at in places if at not in found]
    are_bad = np.asarray(for_all(_sums_are_bad, [values[at] for at in there]))
    suspects = [there[at] for at in np.flatnonzero(are_bad)]
    exact = np.asarray(for_all(_exact_flaws, [values[at] for at in suspects])).tolist()
    found |= zip(suspects, map(Flaw, exact), strict=True)
    return {at: found[at] for at in sorted(found) if found[at]}
