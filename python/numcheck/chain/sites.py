"""Telling the user's own line from a library's."""

import enum
import functools
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_OWN_PACKAGE = str(Path(__file__).parents[1]) + os.sep
_FRAMEWORKS = ("torch", "jax", "jaxlib", "numpy")
# Their lines only hand a call on.
_PLUMBING = {
    f"torch/{name}.py"
    for name in ("_tensor", "_utils", "_ops", "utils/_device", "utils/checkpoint")
}


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{_short_name(self.file)}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class Site(NamedTuple):
    """Where an operator ran: the user's innermost line, and the library's line below it."""

    user: Line | None = None
    library: Line | None = None
    # The library is more than the framework itself, so it chose the operator.
    in_library: bool = False

    def keys(self) -> dict[str, str]:
        """For a line of the manifest."""
        first, second = (self.user, self.library) if self.user else (self.library, None)
        keys = {"source": str(first), "source_text": first.text} if first else {}
        if second:
            keys |= {"library_source": str(second), "library_text": second.text}
        return keys


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    FRAMEWORK = enum.auto()
    # Python's own modules, generated code and numcheck, whose lines tell the user nothing.
    NOBODY = enum.auto()


@functools.cache
def _package_folders() -> list[str]:
    return [folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages())]


def _installed_name(file: str) -> str | None:
    """Its path from the folder of packages, if it lies in one."""
    for mark in ("/site-packages/", "/dist-packages/"):
        if mark in file:
            return file.rpartition(mark)[2]
    return next((file.removeprefix(f) for f in _package_folders() if file.startswith(f)), None)


def _short_name(file: str) -> str:
    return _installed_name(file) or file.removeprefix(os.getcwd() + os.sep)


@functools.cache
def owner_of(file: str) -> Owner:
    if file.startswith(_OWN_PACKAGE):
        return Owner.NOBODY
    if (installed := _installed_name(file)) is None:
        is_generated = file.startswith("<") and not file.startswith(("<string", "<stdin", "<ipy"))
        is_pythons = file.startswith(sysconfig.get_path("stdlib") + os.sep)
        return Owner.NOBODY if is_generated or is_pythons else Owner.USER
    package = installed.partition(os.sep)[0]
    if package in _FRAMEWORKS:
        return Owner.NOBODY if installed in _PLUMBING else Owner.FRAMEWORK
    # With `python -m`, the script is itself in a package.
    main = getattr(sys.modules["__main__"], "__package__", None) or ""
    return Owner.USER if package == main.partition(".")[0] else Owner.LIBRARY


def site_of(stack: Iterable[tuple[str, int]]) -> Site:
    """`stack` gives each frame's file and line, from the inside out."""
    library = framework = None
    for file, number in stack:
        owner = owner_of(file)
        if owner is Owner.USER:
            return Site(Line(file, number), library or framework, library is not None)
        if owner is Owner.LIBRARY and library is None:
            library = Line(file, number)
        elif owner is Owner.FRAMEWORK and framework is None:
            framework = Line(file, number)
    return Site(None, library or framework, library is not None)
