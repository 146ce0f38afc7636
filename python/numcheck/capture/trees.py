"""Finding and naming the arrays in nested containers, which JAX calls pytrees."""

import dataclasses
import numbers
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..sink.frames import DTYPES, join


def _jax_parts(name: str, value: Any) -> list[tuple[str, Any]] | None:
    """The children of a class that is registered with JAX."""
    jax = sys.modules.get("jax")
    if jax is None or jax.tree_util.all_leaves([value]):
        return None
    children, _ = jax.tree_util.tree_flatten_with_path(value, lambda node: node is not value)
    # An attribute is written as ".name", and a child that has only a place as "[<flat index 0>]".
    return [
        (name + re.sub(r"<flat index |[>']", "", jax.tree_util.keystr(path)), child)
        for path, child in children
    ]


def _parts(name: str, value: Any) -> list[tuple[str, Any]] | None:
    """None for a leaf. Unlike JAX, this keeps a dict in its order."""
    if isinstance(value, Mapping):
        return [(join(name, str(key)), item) for key, item in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return [(join(name, field), getattr(value, field)) for field in value._fields]
    if isinstance(value, list | tuple):
        return [(f"{name}[{position}]", item) for position, item in enumerate(value)]
    if dataclasses.is_dataclass(value) and not hasattr(value, "__array__"):
        fields = dataclasses.fields(value)
        return [(join(name, field.name), getattr(value, field.name, None)) for field in fields]
    return None if value is None else _jax_parts(name, value)


def _is_numeric(leaf: Any) -> bool:
    """Not so a string, None or a random key."""
    if isinstance(leaf, int | float | complex):
        return True
    dtype = getattr(leaf, "dtype", None)
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.") in DTYPES


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each array or number in `value`, named as in "name.key[0]"."""
    parts = _parts(name, value)
    if parts is None and _is_numeric(value):
        yield name, value
    for part in parts or ():
        yield from leaves(*part)


def _shape_as_one_array(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, numbers.Number) or _is_numeric(value):
        return tuple(np.shape(value))
    if not isinstance(value, list | tuple):
        return None
    shapes = {_shape_as_one_array(item) for item in value} or {()}
    shape = shapes.pop()
    return None if shapes or shape is None else (len(value), *shape)


def _stacked(items: list[Any] | tuple[Any, ...]) -> Any:
    """NumPy can take neither traced values nor every tensor, so their own framework joins them."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and any(isinstance(leaf, jax.core.Tracer) for _, leaf in leaves("", items)):
        return jax.numpy.asarray(items)
    if torch and items and all(isinstance(item, torch.Tensor) for item in items):
        return torch.stack(items)
    return items


def arrays_in(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    """A list of numbers, or of arrays of one shape, is one array, as it is to NumPy."""
    if isinstance(value, list | tuple) and _shape_as_one_array(value) is not None:
        return [(name, _stacked(value))]
    return [(name, value)] if _parts("", value) is None else leaves(name, value)
