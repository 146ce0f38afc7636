"""What is captured, whichever framework it came from."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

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
ROLES = ("input", "output", "weight", "grad", "grad_input", "grad_output")
# Turns scalars that may be on a device into Python numbers, waiting for the device only once.
OnHost = Callable[[list[Any]], list[Any]]


def join(layer: str, ending: str) -> str:
    return f"{layer}.{ending}" if layer else ending


class Value:
    """A tensor as it was when it was captured, or figures in its place."""

    has_values = True
    # How the ranks' values make up the whole: an axis, "sum" or "replica".
    shard: int | str | None = None

    def __init__(self, dtype: str, shape: list[int]) -> None:
        self.dtype, self.shape = DTYPES[dtype], shape
        self.nbytes = 0
        # Any of min, max and l2. They may stay on a device until on_host fetches them.
        self.figures: dict[str, Any] = {}

    @staticmethod
    def on_host(scalars: list[Any]) -> list[Any]:
        return scalars

    def is_finite(self) -> bool:
        return all(math.isfinite(self.figures.get(name, 0)) for name in ("min", "max"))

    def add_mask_figures(self) -> None:
        """Adds neg_inf, finite_min and abs_min_nonzero, if no value is above 0 and it still can."""

    def settled(self) -> "Value | None":
        """With values of its own, for another thread to write. None if they are gone."""
        return self

    def bytes(self) -> memoryview:
        raise TypeError("only figures were kept")

    def stats(self) -> dict[str, Any]:
        """The manifest's form of the figures. Extremes tell which flaws are absent."""
        least, most, l2 = (self.figures[name] for name in ("min", "max", "l2"))
        stats = {"min": self.figures.get("finite_min", least), "max": most}
        stats = {
            name: value if math.isfinite(value) else str(value) for name, value in stats.items()
        }
        if not math.isnan(most):
            absent = {"nan": True, "pos_inf": most < math.inf, "neg_inf": least > -math.inf}
            stats |= {name: 0 for name, is_absent in absent.items() if is_absent}
        if "neg_inf" in self.figures:
            stats["neg_inf"] = self.figures["neg_inf"]
        if math.isfinite(self.figures.get("abs_min_nonzero", math.inf)):
            stats["abs_min_nonzero"] = self.figures["abs_min_nonzero"]
        return stats | ({"l2": l2} if math.isfinite(l2) else {})


@dataclass
class Item:
    name: str
    role: str | None
    value: Value
    # Its bad values are expected, as in a step that a GradScaler skips.
    allowed: bool = False
    # The reference's values were handed on in its place.
    pinned: bool = False
    # More keys for its line of the manifest, such as the operator that made it.
    keys: dict[str, Any] = field(default_factory=dict)


@dataclass
class Frame:
    """One call of one layer, forward or backward."""

    batch: int
    layer: str
    layer_class: str | None
    call: int
    items: list[Item] = field(default_factory=list)
    # Frames of its batch were left out just before it.
    after_gap: bool = False
    # It repeats what other frames show, unless it holds a bad value.
    only_if_bad: bool = False
    # The reference's module of this name does another job, so the two are not compared.
    left_out: bool = False

    @property
    def nbytes(self) -> int:
        return sum(item.value.nbytes for item in self.items)

    def encloses(self, part: "Frame") -> bool:
        if self.layer == part.layer:
            return False
        return not self.layer or part.layer.startswith(f"{self.layer}.")

    def take_inputs(self) -> "Frame":
        inputs = [item for item in self.items if item.role == "input"]
        self.items = [item for item in self.items if item.role != "input"]
        return replace(self, items=inputs)

    def settle(self) -> None:
        self.items = [
            replace(item, value=value)
            for item in self.items
            if (value := item.value.settled()) is not None
        ]
