"""What the second run knows of each array."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....chain.evidence import Witness
from ....chain.links import Link, likeliest
from ...arrays import ArrayValue
from ...trees import leaves
from .flaws import Flaw


class Tagged(NamedTuple):
    array: Any
    # The last link of each chain whose bad values it holds.
    links: tuple[Link, ...] = ()
    # A backward pass has put zeros in it, for a branch that the forward pass did not take.
    has_dropped: bool = False
    # It depends on no input.
    is_constant: bool = False
    # A constant that was added to it, but that is too small for its type. It is 0 if unknown.
    lost_epsilon: float | None = None


class Operands(NamedTuple):
    """A link's arrays, which stay where they are until the link is known to matter."""

    result: Any
    operands: Sequence[Any] = ()
    layer: str = ""
    name: str | None = None
    role: str = "output"

    def witness(self) -> Witness:
        operands: Any = [ArrayValue(each, True) for _, each in leaves("", list(self.operands))]
        return Witness(ArrayValue(self.result, True), operands, self.layer, self.name, self.role)


def holding(links: Sequence[Link], flaws: Flaw) -> tuple[Link, ...]:
    """For each flaw, the links that gave it. A sign may have changed on the way."""
    infinities = [link for link in links if math.isinf(link.value)]
    kept = list(likeliest(link for link in links if math.isnan(link.value) and flaws & Flaw.NAN))
    if flaws & ~Flaw.NAN:
        kept += likeliest(infinities)
    return tuple(kept)
