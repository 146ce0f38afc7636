"""Putting the wrappers in place of JAX's functions, and of what the script has jitted already."""

import contextlib
import ctypes
import functools
import gc
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

import jax

from ....chain.sites import Owner, owner_of
from . import wrappers
from .calls import innermost
from .compiled import Compiled
from .flaws import jit

_REPLACED = [
    (jax, "jit", wrappers.watched_jit),
    (jax, "pmap", wrappers.watched_pmap),
    (jax, "vmap", wrappers.watched_vmap),
    (jax, "grad", wrappers.watched_grad),
    (jax, "value_and_grad", wrappers.watched_value_and_grad),
    (jax.lax, "scan", wrappers.watched_loop),
    (jax.lax, "fori_loop", wrappers.watched_loop),
    (jax.lax, "while_loop", wrappers.watched_loop),
]
_Jitted = type(jit(abs))


def _is_outside_jax(file: str | None) -> bool:
    return file is not None and owner_of(file) in (Owner.USER, Owner.LIBRARY)


def _jitted_so_far() -> list[Any]:
    found = [each for each in gc.get_objects() if type(each) is _Jitted]
    codes = (getattr(innermost(each), "__code__", None) for each in found)
    pairs = zip(found, codes, strict=True)
    return [each for each, code in pairs if code is None or _is_outside_jax(code.co_filename)]


def _holders(values: list[Any]) -> Iterator[tuple[Any, Any, dict[Any, Any]]]:
    """Each object that holds one of the values, how to change it, and all that it holds."""
    holders = gc.get_referrers(*values)
    dicts = [each for each in holders if type(each) is dict]
    # A class does not notice a change to its dict.
    classes = [each for each in gc.get_referrers(*dicts) if isinstance(each, type)]
    for each in classes:
        yield each, type.__setattr__, dict(vars(each))
    for each in holders:
        if type(each) is types.CellType:
            yield each, setattr, {"cell_contents": each.cell_contents}
        elif type(each) is dict:
            if "__file__" not in each or _is_outside_jax(each["__file__"]):
                yield each, operator.setitem, dict(each)
        elif type(each).__dictoffset__ and type(each) is not Compiled:
            yield vars(each), operator.setitem, dict(vars(each))


def _replace_in_callers(replacements: dict[int, Any]) -> None:
    """These stay after the watch, and then only hand their calls on."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if _is_outside_jax(frame.f_code.co_filename):
            names = frame.f_locals
            for name in [name for name, value in names.items() if id(value) in replacements]:
                names[name] = replacements[id(names[name])]
                if sys.version_info < (3, 13):
                    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        frame = frame.f_back


def _adopt_jitted(undo: contextlib.ExitStack) -> None:
    if not (jitted := _jitted_so_far()):
        return
    replacements = {id(each): Compiled.of_jitted(each) for each in jitted}
    for holder, change, held in list(_holders(jitted)):
        for name, value in held.items():
            if id(value) in replacements:
                change(holder, name, replacements[id(value)])
                undo.callback(_put_back, holder, change, name, replacements[id(value)], value)
    _replace_in_callers(replacements)


def _put_back(holder: Any, change: Any, name: Any, wrapper: Any, original: Any) -> None:
    if isinstance(holder, type):
        now = vars(holder).get(name)
    else:
        now = holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)
    if now is wrapper:
        change(holder, name, original)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        # A module may have taken a function for itself, as by `from jax import jit`.
        modules = [getattr(each, "__dict__", {}) for each in list(sys.modules.values())]
        modules = [names for names in modules if _is_outside_jax(names.get("__file__"))]
        for module, name, wrap in _REPLACED:
            original = getattr(module, name)
            wrapper = functools.update_wrapper(wrap(original), original)
            # So that pickle finds it.
            wrapper.__module__ = module.__name__
            for names in [vars(module), *(each for each in modules if each.get(name) is original)]:
                names[name] = wrapper
                undo.callback(_put_back, names, operator.setitem, name, wrapper, original)
        _adopt_jitted(undo)
        yield
