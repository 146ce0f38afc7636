"""Describing one bad value of a primitive's result, in the terms of chain.reasons."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....chain.reasons import Fault, Operand
from .flaws import is_float, on_host

# Each value of the result comes from the operands' values at the same place.
_ELEMENTWISE = {
    *("abs", "acos", "acosh", "add", "add_any", "asin", "atan2", "atanh", "cbrt", "clamp"),
    *("convert_element_type", "cos", "cosh", "digamma", "div", "erf_inv", "exp", "exp2", "expm1"),
    *("integer_pow", "lgamma", "log", "log1p", "logistic", "max", "min", "mul", "neg", "pow"),
    *("reduce_precision", "rem", "rsqrt", "select_n", "sign", "sin", "sinh", "sqrt", "square"),
    *("sub", "tan", "tanh"),
}


class Spot(NamedTuple):
    """Some bad values of a result, and the operands that they came from."""

    name: str
    operands: Sequence[Any]
    # True at those values.
    mask: Any

    def values_of(self, place: int) -> Any:
        """What the operand holds there, or all of it if the primitive mixes places."""
        values = on_host(self.operands[place])
        if self.name not in _ELEMENTWISE:
            return values.reshape(-1)
        mask = self.mask
        if self.name == "select_n":
            mask = mask & (self._spread(on_host(self.operands[0])) == place - 1)
        return self._spread(values)[mask]

    def _spread(self, values: Any) -> Any:
        """In a shard_map, even a scalar has the first axis, which is for the devices."""
        shape = values.shape + (1,) * (self.mask.ndim - values.ndim)
        return np.broadcast_to(values.reshape(shape), self.mask.shape)

    def narrowed(self, keep: Any) -> "Spot":
        """`keep` has an entry for each of its values."""
        mask = np.zeros_like(self.mask)
        mask[self.mask] = keep
        return self._replace(mask=mask)

    def of_finite_operands(self) -> "Spot":
        places = [at for at, operand in enumerate(self.operands) if is_float(operand)]
        if self.name not in _ELEMENTWISE or self.name == "select_n":
            return self.narrowed(all(np.isfinite(self.values_of(at)).all() for at in places))
        return self.narrowed(np.all([np.isfinite(self.values_of(at)) for at in places], axis=0))

    def operand(self, place: int) -> Operand:
        values = on_host(self.operands[place])
        largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        value = float(self.values_of(place)[0]) if self.name in _ELEMENTWISE else None
        return Operand(value, largest, values.size)

    def fault(self, params: Any, result: Any) -> Fault:
        places = [at for at, operand in enumerate(self.operands) if is_float(operand)]
        value = float(on_host(result)[self.mask][0])
        fault = Fault(self.name, result.dtype.name, value, list(map(self.operand, places)))
        if self.name == "integer_pow" and params["y"] < 0:
            fault.op = "reciprocal"
        return fault
