"""Finding a step's inputs in a call's arguments, and in the variables of the calling frames."""

import contextlib
import ctypes
import itertools
import os
import sys
import traceback
from collections import UserDict
from collections.abc import Collection, Iterator
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from ....chain.sites import Line, Owner, owner_of
from ..subclasses import is_wrapper
from ..values import has_memory

# Longer, fuller or deeper containers are data sets and logs, not batches.
MOST_ITEMS = 64
MOST_PARTS = 256
DEEPEST = 4
NUMBERS = (bool, int, float)


class Variable(NamedTuple):
    path: str
    value: Any
    holder: Any
    key: Any


def is_plain(tensor: torch.Tensor) -> bool:
    """Dense, and with values of its own. FSDP leaves views whose memory it has freed."""
    if is_wrapper(tensor) or not has_memory(tensor) or tensor.layout != torch.strided:
        return False
    is_freed = tensor.numel() and not tensor.untyped_storage().nbytes()
    return not (tensor.is_nested or tensor.is_quantized or is_freed)


def is_input(value: Any) -> bool:
    """A tensor with a history is computed again, and a parameter is saved with its model."""
    kind = type(value)
    is_tensor = issubclass(kind, torch.Tensor) and not issubclass(kind, nn.Parameter)
    return is_tensor and is_plain(value) and value.grad_fn is None


def walk(
    path: str, holder: Any, keys: Any, attributes: Collection[str] | None, depth: int = DEEPEST
) -> Iterator[Variable]:
    """Tensors, numbers and modules. It follows only these attributes, or all if given None.

    It calls no method of what it meets, since a mapping may read a file for each item.
    """
    for key in keys:
        value = dict.__getitem__(holder, key) if isinstance(holder, dict) else holder[key]
        kind = type(value)
        if kind in NUMBERS or issubclass(kind, torch.Tensor | nn.Module):
            yield Variable(f"{path}{key}", value, holder, key)
        if not depth or issubclass(kind, torch.Tensor | ModuleType | type):
            continue
        inner = vars(value).get("data", {}) if issubclass(kind, UserDict) else value
        names: Any = ()
        if issubclass(kind, list | tuple):
            names = range(len(inner) if len(inner) <= MOST_ITEMS else 0)
        elif issubclass(type(inner), dict):
            names = list(dict.keys(inner)) if dict.__len__(inner) <= MOST_ITEMS else ()
            names = [name for name in names if type(name) in (str, int)]
        elif attributes != () and kind.__dictoffset__ and not issubclass(kind, nn.Module):
            inner = object.__getattribute__(value, "__dict__")
            names = [name for name in inner if attributes is None or name in attributes]
        if names:
            parts = walk(f"{path}{key}.", inner, names, attributes, depth - 1)
            yield from itertools.islice(parts, MOST_PARTS)


def name_of(frame: FrameType) -> str:
    stem = os.path.basename(frame.f_code.co_filename).removesuffix(".py")
    return f"{stem}.{frame.f_code.co_name}".removesuffix(".<module>")


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno)


def calling_frames() -> list[FrameType]:
    """Those of the script and its libraries, from the inside out."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [f for f in frames if owner_of(f.f_code.co_filename) in (Owner.USER, Owner.LIBRARY)]


@contextlib.contextmanager
def variables_of(frame: FrameType, writable: bool = False) -> Iterator[list[Variable]]:
    """A library's tensors and modules. The script's numbers too, and what its code names."""
    code, names, own = frame.f_code, frame.f_code.co_names, frame.f_locals
    is_users, path = owner_of(code.co_filename) is Owner.USER, f"{name_of(frame)}."
    # Before Python 3.13 a function's f_locals is a copy, which the frame keeps.
    is_copy = sys.version_info < (3, 13) and own is not frame.f_globals
    is_ours = is_copy and sys.getrefcount(own) == 3 and frame.f_trace is None
    shared = frame.f_globals
    found = [] if own is shared else list(walk(path, own, list(own), names if is_users else ()))
    if is_users:
        found += walk(path, shared, [name for name in names if name in shared], names)
    else:
        found = [each for each in found if type(each.value) not in NUMBERS]
    yield found
    if is_copy and writable:
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    if is_ours:
        # It would keep tensors alive that the script deletes.
        own.clear()
