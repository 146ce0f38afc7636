"""The quick test that nearly every operator passes, so that it needs no record."""

from typing import Any

import torch

from .faults import lost_in
from .figures import is_surely_clean
from .operators import Operator, flattened
from .records import is_asynchronous
from .storages import known_tag, plain


def is_known_clean(tensor: torch.Tensor) -> bool:
    """Every operator so far must have been examined."""
    tag = known_tag(tensor)
    return tag is not None and not tag.marks and not tag.is_foreign


def _floats_in(args: tuple[Any, ...]) -> list[torch.Tensor]:
    return [tensor for value in flattened(args) if (tensor := plain(value)) is not None]


def _may_be_marked(tensor: torch.Tensor) -> bool:
    tag = known_tag(tensor)
    return is_asynchronous(tensor) or bool(tag and tag.marks)


def is_dull(op: Operator, args: tuple[Any, ...], results: list[torch.Tensor]) -> bool:
    """Whether it is known at once that the operator changes nothing that the tracer notes."""
    if not results:
        return not any(map(_may_be_marked, _floats_in(args)))
    if op.takes_an_epsilon and lost_in(args, results[0].dtype):
        return False
    if op.keeps_finite and all(map(is_known_clean, _floats_in(args))):
        return True
    for tensor in results:
        if is_asynchronous(tensor) or not is_surely_clean(tensor):
            return False
        tag = known_tag(tensor) if op.written else None
        if tag is not None and (tag.marks or tag.is_foreign or tag.lost_epsilon):
            return False
    return True
