"""Finding the operands that hold bad values. Those that no operator made came in as data."""

import math
from typing import NamedTuple

from ....chain.links import Link, Start
from ....chain.reasons import why_written
from .exhibits import Exhibit, Exhibits, Outline, TorchLink
from .figures import HUGE, Range, range_of
from .hints import Hints
from .linker import Linker
from .records import Record, is_asynchronous
from .storages import Held, is_nan


class Source(NamedTuple):
    """An operand with bad values, and their chains."""

    held: Held
    # The worst of them. It is finite only for uninitialised memory.
    value: float
    links: list[Link]


def garbage_in(held: Held) -> list[Link]:
    return [link for link in held.links() if link.start is Start.UNINITIALISED]


def _extent_of(held: Held) -> Range | None:
    if held.tag.extent and held.tag.extent[0] == held.span and held.is_whole:
        return held.tag.extent[1]
    return range_of(held.tensor) if held.is_intact else None


class Sources:
    def __init__(self, linker: Linker, exhibits: Exhibits, hints: Hints) -> None:
        self._linker, self._exhibits, self._hints = linker, exhibits, hints

    def of(self, record: Record, only_marked: bool = False) -> list[Source]:
        inputs = [held for held in record.inputs if held.tag.marks or not only_marked]
        return [source for held in inputs if (source := self.examine(record, held))]

    def examine(self, record: Record, held: Held, extent: Range | None = None) -> Source | None:
        links = held.links()
        if not links and not held.tag.is_foreign and is_asynchronous(held.tensor):
            # An operator made it clean. On the CPU, NumPy may have written there since.
            return None
        extent = extent or _extent_of(held)
        if extent is None:
            return Source(held, links[0].value, links) if links else None
        if extent.is_bad:
            links = links or [self._arrival(record, held, extent)]
        elif extent.abs_max < HUGE or not (links := garbage_in(held)):
            return None
        for link in links:
            assert isinstance(link, TorchLink)
            if link.outline is None:
                link.value, link.outline = extent.worst, Outline(held.tensor, extent)
                self._exhibits.keep(link, Exhibit(held, [], record.history), copies=False)
            # A mask that is made once serves every step.
            link.first.is_habit |= link.value == -math.inf and link.first.step < record.step
        if not extent.has_nan:
            links = [link for link in links if not is_nan(link)] or links
        return Source(held, extent.worst, links)

    def place_in_batch(self, record: Record, link: Link, batch: Held, name: str | None) -> None:
        """Bad data is shown where the user will look for it: in the batch, or the model's input."""
        assert isinstance(link, TorchLink)
        is_placed = link.step == record.step and link.input_name
        if link.start is Start.DATA and link.parent is None and batch.is_intact and not is_placed:
            link.step, link.input_name, link.in_batch = record.step, name, True
            self._exhibits.keep(link, Exhibit(batch, [], record.history), not link.is_habit)

    def _arrival(self, record: Record, held: Held, extent: Range) -> Link:
        site, step = held.tag.arrival or (record.place.site, record.step)
        link = TorchLink(None, site, record.step, Start.DATA, extent.worst, place=record.place)
        if hint := self._hints.about(extent.worst, list(held.tensor.shape), step):
            link.site, link.why, link.op = hint.site, hint.why, hint.op
        elif held.tensor.numel() == 1 and held.is_whole and held.tag.arrival:
            # Such as torch.tensor(-math.inf), which x[mask] = -math.inf also makes.
            link.op, link.start, link.why = "tensor", Start.CONSTANT, why_written(link.value)
        self._linker.keep(link, Exhibit(held, [], record.history), extent)
        held.add_mark((link,))
        return link
