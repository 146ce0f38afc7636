"""Making links: their reasons, whether they are habits, and what is kept of their tensors."""

import math
import re
from typing import NamedTuple

import torch

from ....chain import reasons
from ....chain.links import Link, Start, name_of
from ....chain.sites import Site
from .exhibits import Exhibit, Exhibits, Outline, TorchLink
from .faults import fault_of
from .figures import Range
from .operators import Effect
from .records import Record
from .storages import Held, is_nan

# The tensors of so many of a line's links are copied. Those of later ones are only referred to.
COPIES_FOR_A_LINE = 4
_WRITES = re.compile("fill|full|tensor|pad|scatter")


class BadResult(NamedTuple):
    record: Record
    held: Held
    extent: Range


def _in_words(link: Link) -> str:
    line = link.site.user or link.site.library
    return " at ".join(str(part) for part in (link.op, line) if part)


def unread(record: Record) -> Link:
    """Whether fresh or received memory holds bad values shows only when an operator reads it."""
    is_received = record.operator.effect is Effect.COMMUNICATES
    start = Start.RECEIVED if is_received else Start.UNINITIALISED
    why = reasons.RECEIVED if is_received else reasons.UNINITIALISED
    place = record.place
    return TorchLink(place.op, place.site, record.step, start, math.nan, why, place=place)


class Linker:
    def __init__(self, exhibits: Exhibits) -> None:
        self._exhibits = exhibits
        # For each line that makes bad values: the first step in which it did, and how often.
        self._lines: dict[tuple[str | None, Site, bool], list[int]] = {}
        # The last link that was neither a constant nor a habit.
        self.latest: Link | None = None

    def constant(self, result: BadResult, value: float) -> Link:
        writes = _WRITES.search(result.record.operator.name)
        why = reasons.why_written(value) if writes else reasons.why_given(value)
        return self._link(result, Start.CONSTANT, value, why)

    def made(self, result: BadResult, places: torch.Tensor | None = None) -> Link:
        """From finite operands, at these places if the result has other bad values too."""
        fault = fault_of(*result, places)
        link = self._link(result, Start.ARITHMETIC, fault.result, reasons.why_made(fault))
        link.is_scaling = fault.op == "mul" and result.held.tensor.numel() == 1
        # The gradient that came from above is 0.
        is_zero = fault.op in ("div", "mul") and fault.values[:1] == [0]
        if is_zero and fault.gradient_of and not fault.gradient_of.startswith("linalg"):
            link.decisive = reasons.UNUSED_BRANCH
        return link

    def turned(self, result: BadResult, parent: Link, given: float, how: str) -> Link:
        value = result.extent.worst
        is_constant = parent.start is Start.CONSTANT and parent.parent is None
        if is_constant and how not in ("", reasons.MASKED_ROW):
            # The constant was meant, so the fault is to compute with it.
            why = f"{how}; the {name_of(given)} is from {_in_words(parent)}"
            return self._link(result, Start.ARITHMETIC, value, why)
        link = self._link(
            result, parent.start, value, reasons.why_turned(given, value, how), parent
        )
        link.decisive = how if how in (reasons.MASKED_ROW, reasons.UNUSED_BRANCH) else ""
        return link

    def keep(self, link: TorchLink, exhibit: Exhibit, extent: Range) -> None:
        seen = self._lines.setdefault((link.op, link.site, is_nan(link)), [link.step, 0])
        seen[1] += 1
        link.is_habit = seen[0] < link.step
        link.outline = Outline(exhibit.result.tensor, extent)
        is_meant = link.is_habit or (link.start is Start.CONSTANT and link.parent is None)
        self._exhibits.keep(link, exhibit, copies=not is_meant and seen[1] <= COPIES_FOR_A_LINE)
        if not is_meant:
            self.latest = link

    def _link(
        self, result: BadResult, start: Start, value: float, why: str, parent: Link | None = None
    ) -> TorchLink:
        record, place = result.record, result.record.place
        link = TorchLink(
            place.title, place.site, record.step, start, value, why, parent, place=place
        )
        self.keep(link, Exhibit(result.held, record.inputs, record.history), result.extent)
        return link
