"""Capturing anything that NumPy can convert."""

from typing import Any

import numpy as np

from ..sink.frames import DTYPES, Value


def _for_arithmetic(array: Any) -> Any:
    if array.dtype.kind == "c":
        return array.reshape(-1).view(array.real.dtype)
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    return array if array.dtype.kind in "iu" or array.itemsize >= 4 else array.astype(np.float32)


class ArrayValue(Value):
    def __init__(self, given: Any, keep_values: bool) -> None:
        array = np.asarray(given)
        if array.dtype.name not in DTYPES:
            raise TypeError(f"numcheck cannot record values of type {array.dtype}")
        super().__init__(array.dtype.name, list(array.shape))
        self.has_values = keep_values or array.size == 0
        array = array.astype(array.dtype.newbyteorder("="), order="C", copy=self.has_values)
        if self.has_values:
            self._array, self.nbytes = array, array.nbytes
        if array.size == 0:
            return
        values = _for_arithmetic(array)
        with np.errstate(all="ignore"):
            self.figures = {"min": values.min().item(), "max": values.max().item()}
            if not self.has_values:
                self.figures["l2"] = float(np.linalg.norm(values.reshape(-1).astype(np.float64)))
        if (self.figures["min"], self.figures["max"]) == (-np.inf, 0):
            hidden = np.isneginf(values)
            self.figures |= {
                "neg_inf": int(hidden.sum()),
                "finite_min": values[~hidden].min().item(),
                "abs_min_nonzero": -values[values < 0].max().item(),
            }

    def bytes(self) -> memoryview:
        return self._array.reshape(-1).view(np.uint8).data
