"""Examining a bad result: which of its values are new, and what the operands were there."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import torch

from ....chain.reasons import Fault, Operand
from ..values import dtype_name
from .figures import Range, bad_places, first_index, range_of, value_at, widened
from .records import Record
from .storages import Held

_EPSILON = 1e-4


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def constant_of(record: Record) -> float | None:
    """The NaN or Inf that the script gave it. A norm's order and a clamp's limit are no values."""
    numbers = (v for name, v in record.arguments if name not in ("ord", "p", "min", "max"))
    return next((v for v in numbers if isinstance(v, float) and not math.isfinite(v)), None)


@functools.lru_cache(maxsize=1024)
def _rounds_to_0_or_1(number: float, dtype: torch.dtype) -> bool:
    return torch.tensor(number, dtype=torch.float64).to(dtype).item() in (0, 1)


def lost_in(arguments: Iterable[Any], dtype: torch.dtype) -> float | None:
    """A constant that was to keep a result from 0 or 1, and that its type cannot hold."""
    for number in arguments:
        if type(number) is float:
            margin = min(abs(number), abs(1 - number))
            if 0 < margin < _EPSILON and _rounds_to_0_or_1(number, dtype):
                return margin
    return None


def lost_epsilon(record: Record, dtype: torch.dtype) -> float | None:
    if record.operator.takes_an_epsilon:
        return lost_in((value for _, value in record.arguments), dtype)
    if record.operator.keeps_an_epsilon and record.inputs:
        return record.inputs[0].tag.lost_epsilon
    return None


def has_masked_row(scores: torch.Tensor, axis: Any) -> bool:
    if scores.is_complex() or not -scores.dim() <= (axis or 0) < scores.dim():
        return False
    return bool(widened(scores).isneginf().all(-1 if axis is None else axis).any())


def new_places(result: Held, sources: list[Held]) -> tuple[torch.Tensor | None, list[Held]]:
    """An elementwise operator's own bad values, if any, and the sources of the others."""
    if not all(held.is_intact for held in (result, *sources)):
        return None, sources
    new = bad = bad_places(result.tensor)
    used = []
    for source in sources:
        given = bad_places(source.tensor).to(bad.device)
        if (given & bad).any():
            used.append(source)
            new = new & ~given
    return new if new.any() else None, used


def _operand(value: Any, index: list[int] | None, shape: torch.Size) -> Operand:
    if _is_number(value):
        return Operand(float(value))
    if isinstance(value, Held) and not value.is_intact:
        return Operand()
    tensor = value.tensor if isinstance(value, Held) else value
    if not isinstance(value, Held) and (tensor.layout is not torch.strided or not tensor.numel()):
        return Operand(size=tensor.numel())
    if index is not None:
        return Operand(value_at(tensor, index, shape))
    size = range_of(tensor).abs_max if isinstance(value, Held) else math.inf
    return Operand(None, size if math.isfinite(size) else None, tensor.numel())


def fault_of(record: Record, result: Held, extent: Range, places: torch.Tensor | None) -> Fault:
    """`places` are the result's new bad values, if it has others too."""
    index, value, shape = None, extent.worst, result.tensor.shape
    is_elementwise = record.operator.is_elementwise
    if is_elementwise and result.is_intact:
        index = first_index(bad_places(result.tensor) if places is None else places)
        value = value_at(result.tensor, index, shape)
    operands = [
        _operand(argument, index, shape)
        for name, argument in record.arguments
        if isinstance(argument, Held | torch.Tensor)
        or (is_elementwise and _is_number(argument) and name not in record.operator.factors)
    ]
    epsilons = (held.tag.lost_epsilon for held in record.inputs)
    return Fault(
        record.operator.name,
        dtype_name(result.tensor),
        value,
        operands,
        record.place.gradient_of,
        next(filter(None, epsilons), None),
        record.argument("eps"),
    )
