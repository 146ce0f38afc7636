"""Looking at a tensor's values. Only `extremes` does not wait for the device."""

import math
from typing import Any, NamedTuple

import torch

from ..values import for_arithmetic, on_host

# Uninitialised memory that is finite is told by its size.
HUGE = 1e18


class Range(NamedTuple):
    least: float
    most: float

    @property
    def has_nan(self) -> bool:
        return math.isnan(self.most)

    @property
    def is_bad(self) -> bool:
        return not (math.isfinite(self.least) and math.isfinite(self.most))

    @property
    def abs_max(self) -> float:
        return max(-self.least, self.most)

    @property
    def worst(self) -> float:
        """NaN, then +Inf, then the largest magnitude."""
        return self.least if -self.least > self.most else self.most


def extremes(tensor: torch.Tensor) -> tuple[Any, Any]:
    values = for_arithmetic(tensor)
    if not values.is_contiguous():
        # In the order of memory it is ten times as fast.
        values = values.permute(sorted(range(values.dim()), key=values.stride, reverse=True))
    least, most = values.aminmax()
    return least, most


def ranges(pairs: list[tuple[Any, Any]]) -> list[Range]:
    numbers = on_host([scalar for pair in pairs for scalar in pair])
    return [Range(*numbers[at : at + 2]) for at in range(0, len(numbers), 2)]


def range_of(tensor: torch.Tensor) -> Range:
    return Range(*(float(scalar) for scalar in extremes(tensor)))


def is_surely_clean(tensor: torch.Tensor) -> bool:
    """A sum is the fastest pass that PyTorch has, and no NaN or Inf cancels in it."""
    has_sum = tensor.element_size() > 1 and tensor.dtype is not torch.complex32
    return has_sum and abs(tensor.sum().item()) < HUGE


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Eight-bit floats have few operators."""
    return tensor.float() if tensor.element_size() == 1 else tensor


def bad_places(tensor: torch.Tensor) -> torch.Tensor:
    return ~widened(tensor).isfinite()


def first_index(places: torch.Tensor) -> list[int]:
    flat, index = int(places.reshape(-1).to(torch.uint8).argmax()), []
    for size in reversed(places.shape):
        flat, at = divmod(flat, size)
        index.append(at)
    return index[::-1]


def value_at(tensor: torch.Tensor, index: list[int], shape: torch.Size) -> float:
    value = tensor.expand(shape)[tuple(index)].item()
    return abs(value) if isinstance(value, complex) else float(value)
