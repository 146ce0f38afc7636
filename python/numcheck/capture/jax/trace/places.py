"""Where an equation came from: its lines, and whether a gradient made it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....chain.sites import Owner, Site, owner_of, site_of
from ..interpreter import Path

# JAX's other files only trace and transform, and their lines say nothing of the computation.
_COMPUTING = tuple(f"/jax/_src/{folder}/" for folder in ("nn", "numpy", "scipy", "ops", "image"))
_FORWARDING = ("/array_methods.py", "/ufunc_api.py", "/ufuncs.py", "/util.py", "/vectorize.py")
_REPEATED = "rematted_computation"


def _tells(file: str) -> bool:
    if owner_of(file) is not Owner.FRAMEWORK:
        return True
    return any(folder in file for folder in _COMPUTING) and not file.endswith(_FORWARDING)


class StackFrame(NamedTuple):
    file_name: str
    line_num: int
    function_name: str
    instruction: int


def frames_of(path: Path) -> Iterator[StackFrame]:
    """From the inside out. An equation's traceback ends where its own jaxpr's tracing began."""
    for equation in reversed(path):
        if traceback := equation.source_info.traceback:
            for code, instruction in zip(*traceback.raw_frames(), strict=True):
                if _tells(code.co_filename):
                    line = traceback.code_addr2line(code, instruction)
                    yield StackFrame(code.co_filename, line, code.co_name, instruction)


def site_at(path: Path) -> Site:
    return site_of((frame.file_name, frame.line_num) for frame in frames_of(path))


def expression_at(path: Path) -> tuple[Any, ...]:
    """The same for a primitive and for those that compute its gradient."""
    places = []
    for frame in frames_of(path):
        owner = owner_of(frame.file_name)
        if owner is not Owner.NOBODY:
            places.append(frame)
        if owner in (Owner.USER, Owner.LIBRARY):
            break
    return tuple(places)


def _transformations(equation: Any) -> list[str]:
    parts = equation.source_info.name_stack.stack
    return [part.name for part in parts if type(part).__name__ == "Transform"]


def is_transposed(equation: Any) -> bool:
    return "transpose" in _transformations(equation)


def is_backward(path: Path) -> bool:
    """Not so where jax.checkpoint repeats the forward pass in the middle of the backward pass."""
    for equation in reversed(path):
        if any(part.name == _REPEATED for part in equation.source_info.name_stack.stack):
            return False
        if is_transposed(equation):
            return True
    return False


def is_differentiated(equation: Any) -> bool:
    return "jvp" in _transformations(equation)


def module_at(path: Path) -> str:
    """The path of its named scopes, which Flax's linen makes of its modules."""
    parts = (part for equation in path for part in equation.source_info.name_stack.stack)
    names = (part.name for part in parts if type(part).__name__ == "Scope")
    return ".".join(name for name in names if name != _REPEATED)
