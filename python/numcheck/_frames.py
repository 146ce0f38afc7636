"""What is captured, whichever framework it came from."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

# NumPy's and torch's names for the types, and safetensors'.
DTYPES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float8_{kind}": f"F8_{kind.upper()}" for kind in ("e4m3fnuz", "e5m2", "e5m2fnuz")},
    "float8_e4m3fn": "F8_E4M3",
    "bfloat16": "BF16",
    "bool": "BOOL",
    "complex64": "C64",
    "complex128": "C128",
}


class Value(Protocol):
    """A tensor as it was when it was captured, or figures in its place."""

    dtype: str
    shape: list[int]
    nbytes: int
    # A scalar on its device that is finite if all its values are; None if there is none.
    witness: Any

    def is_stale(self) -> bool: ...
    def settled(self) -> "Value": ...
    def bytes(self) -> memoryview: ...
    def stats(self) -> dict[str, Any] | None: ...
    def is_abnormal(self, may_be_mask: bool) -> bool: ...


@dataclass
class Item:
    name: str
    role: str | None
    value: Value

    def settled(self) -> "Item":
        """With values of its own, for another thread to write."""
        return Item(self.name, self.role, self.value.settled())

    def is_abnormal(self) -> bool:
        may_be_mask = self.role in ("input", None) or (
            self.role == "output" and "mask" in self.name.lower()
        )
        return self.value.is_abnormal(may_be_mask and len(self.value.shape) > 1)


@dataclass
class Frame:
    """One call of one layer, forward or backward."""

    batch: int
    layer: str
    layer_class: str | None
    call: int
    items: list[Item] = field(default_factory=list)
    backward: bool = False

    @property
    def nbytes(self) -> int:
        return sum(item.value.nbytes for item in self.items)


class ArrayValue:
    """Anything that NumPy can convert."""

    witness = None

    def __init__(self, array: Any) -> None:
        array = np.asarray(array)
        if array.dtype.name not in DTYPES:
            raise TypeError(f"numcheck cannot record values of type {array.dtype}")
        self._array = array.astype(array.dtype.newbyteorder("="), order="C")
        self.dtype, self.shape, self.nbytes = (
            DTYPES[array.dtype.name],
            list(array.shape),
            array.nbytes,
        )

    def bytes(self) -> memoryview:
        return memoryview(self._array.reshape(-1).view(np.uint8))

    def is_stale(self) -> bool:
        return False

    def settled(self) -> Value:
        return self

    def stats(self) -> None:
        return None

    def is_abnormal(self, may_be_mask: bool) -> bool:
        values = self._array
        if np.isfinite(values).all():
            return False
        return not (
            may_be_mask and (values == 0).any() and ((values == 0) | (values == -np.inf)).all()
        )
