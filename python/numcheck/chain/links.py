"""The links of a chain, and the choice between chains that meet in one tensor."""

import enum
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from .sites import Site

# A tensor remembers so many chains. More are nearly always one fault, seen in many places.
MOST_CHAINS = 4
_times = itertools.count()


class Start(enum.IntEnum):
    """How a chain began, from the likeliest fault to the least likely."""

    ARITHMETIC = enum.auto()
    # It was bad when the framework first saw it.
    DATA = enum.auto()
    # A collective brought it from another rank.
    RECEIVED = enum.auto()
    UNINITIALISED = enum.auto()
    # The script wrote Inf or NaN itself, as in a mask.
    CONSTANT = enum.auto()


def name_of(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return f"{value:+}".title() if math.isinf(value) else f"{value:.3g}"


@dataclass(eq=False)
class Link:
    """An operator that made a bad value, or that turned its parent's into another.

    Operators that only hand a bad value on are no links.
    """

    op: str | None
    site: Site
    step: int
    start: Start
    # One of the bad values that it gave.
    value: float
    why: str = ""
    parent: "Link | None" = None
    # What makes the chain's first value harmful, where that value alone would not be.
    decisive: str = ""
    # Its line made such values in an earlier step too, and no harm came of them.
    is_habit: bool = False
    time: int = field(default_factory=lambda: next(_times))

    @property
    def first(self) -> "Link":
        return self if self.parent is None else self.parent.first

    def chain(self) -> list["Link"]:
        return [self] if self.parent is None else [*self.parent.chain(), self]

    def suspicion(self) -> tuple[bool, bool, int, bool, int]:
        """The lowest is the likeliest fault."""
        first = self.first
        is_meant = first.start >= Start.UNINITIALISED
        return is_meant, first.is_habit, first.start, is_meant and first.site.in_library, first.time


def likeliest(links: Iterable[Link]) -> tuple[Link, ...]:
    """The last links of the likeliest chains, one for each beginning."""
    latest = {link.first: link for link in sorted(links, key=lambda link: link.time)}
    return tuple(sorted(latest.values(), key=Link.suspicion)[:MOST_CHAINS])
