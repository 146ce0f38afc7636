"""Replacing a framework's functions for a while, where it has no hook."""

import contextlib
from typing import Any


def patch(undo: contextlib.ExitStack, owner: Any, name: str, replacement: Any) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, replacement)
