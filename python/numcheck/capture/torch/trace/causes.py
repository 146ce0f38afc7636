"""Deciding which chains a result's bad values belong to, and beginning new ones."""

import math
from typing import Any, NamedTuple

from ....chain import reasons
from ....chain.links import Link, Start, likeliest, name_of
from ....chain.reasons import Fault
from ....chain.sites import Site
from .exhibits import Exhibit, Exhibits, Outline, TorchLink
from .faults import constant_of, fault_of, has_masked_row, lost_epsilon, new_places
from .figures import HUGE, Range, range_of
from .hints import Hints
from .operators import GATHERS_A_BATCH, Effect
from .records import Record, is_asynchronous
from .storages import Held, Meaning, is_nan

# A line's tensors are copied for so many of its links in a step.
COPIES_FOR_A_LINE = 4


class Source(NamedTuple):
    """An operand with bad values, and their chains."""

    held: Held
    # The worst of them.
    value: float
    links: list[Link]


def _is_likely_fault(link: Link) -> bool:
    return link.first.start <= Start.DATA and not link.first.is_habit


def _normalises(record: Record) -> bool:
    name = record.operator.name
    return ("softmax" in name or "attention" in name) and record.place.gradient_of is None


def _completes_a_collective(record: Record) -> bool:
    """On being waited for, gloo copies the result from a tensor that it made unseen."""
    if record.operator.name != "copy" or not (record.inputs and record.results):
        return False
    tag = record.inputs[0].tag
    is_awaited = any(link.start is Start.RECEIVED for link in record.results[0].links())
    return is_awaited and tag.is_foreign and tag.arrival is None


def _in_words(link: Link) -> str:
    line = link.site.user or link.site.library
    return " at ".join(str(part) for part in (link.op, line) if part)


class Causes:
    def __init__(self, exhibits: Exhibits, hints: Hints) -> None:
        self._exhibits, self._hints = exhibits, hints
        # For each line that makes bad values: the first step in which it did, and how often there.
        self._lines: dict[Any, list[int]] = {}
        # The last link that was neither a constant nor a habit.
        self.latest: Link | None = None
        self.has_lost_epsilon = False

    def explain(self, record: Record) -> None:
        """Marks the results."""
        effect = record.operator.effect
        if effect is not Effect.COMPUTES:
            self._mark_unread(record)
            return
        if _completes_a_collective(record):
            return
        sources = None
        for result, extent in zip(record.results, record.ranges, strict=True):
            links: list[Link] = []
            if extent.is_bad:
                sources = self.sources(record) if sources is None else sources
                links = self._links_of(record, result, extent, sources)
            elif extent.abs_max >= HUGE:
                links = [link for held in record.inputs for link in self._garbage_in(held)]
            meaning = max((source.held.tag.meaning for source in sources or ()), default=None)
            epsilon = lost_epsilon(record, result.tensor.dtype)
            result.mark(likeliest(links))
            result.tag.lost_epsilon = epsilon
            self.has_lost_epsilon |= epsilon is not None
            if extent.is_bad:
                result.tag.extent = result.span, extent
                is_loss = "loss" in record.operator.name or "entropy" in record.operator.name
                result.tag.meaning = Meaning.LOSS if is_loss else meaning or Meaning.NOTHING

    def sources(self, record: Record, only_marked: bool = False) -> list[Source]:
        inputs = [held for held in record.inputs if held.tag.marks or not only_marked]
        return [source for held in inputs if (source := self.source(record, held))]

    def source(self, record: Record, held: Held, extent: Range | None = None) -> Source | None:
        links = held.links()
        if not links and not held.tag.is_foreign and is_asynchronous(held.tensor):
            # An operator made it clean. On the CPU, NumPy may have written there since.
            return None
        extent = extent or self._extent_of(held, links)
        if extent is None:
            return Source(held, links[0].value, links) if links else None
        if not extent.is_bad:
            links = self._garbage_in(held) if extent.abs_max >= HUGE else []
            if not links:
                return None
        links = links or [self._arrival(record, held, extent)]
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

    def _extent_of(self, held: Held, links: list[Link]) -> Range | None:
        if links and held.tag.extent and held.tag.extent[0] == held.span and held.is_whole:
            return held.tag.extent[1]
        return range_of(held.tensor) if held.is_intact else None

    @staticmethod
    def _garbage_in(held: Held) -> list[Link]:
        return [link for link in held.links() if link.start is Start.UNINITIALISED]

    def _mark_unread(self, record: Record) -> None:
        """Whether such memory holds bad values shows only when an operator reads it."""
        is_received = record.operator.effect is Effect.COMMUNICATES
        start = Start.RECEIVED if is_received else Start.UNINITIALISED
        why = reasons.RECEIVED if is_received else reasons.UNINITIALISED
        place = record.place
        link = TorchLink(place.op, place.site, record.step, start, math.nan, why, place=place)
        sent = [
            each for held in record.inputs for each in held.links() if each.start < Start.RECEIVED
        ]
        for result in record.results:
            result.mark((*likeliest(sent), link))

    def _links_of(
        self, record: Record, result: Held, extent: Range, sources: list[Source]
    ) -> list[Link]:
        links: list[Link] = []
        constant = constant_of(record)
        parents = [link for source in sources for link in source.links]
        if garbage := [source for source in sources if math.isfinite(source.value)]:
            parent, why = (
                garbage[0].links[0],
                reasons.why_turned(garbage[0].value, extent.worst, ""),
            )
            return [self._begin(record, result, extent, parent.start, extent.worst, why, parent)]
        if constant is not None:
            why = reasons.why_written(constant)
            links.append(self._begin(record, result, extent, Start.CONSTANT, constant, why))
        elif not sources:
            return [self._made(record, result, extent, None)]
        elif self._may_add_bad_values(record, extent, parents):
            places, used = new_places(result, [source.held for source in sources])
            sources = [source for source in sources if source.held in used]
            if places is not None:
                links.append(self._made(record, result, extent, places))
        if record.operator.name in GATHERS_A_BATCH and record.place.layer is None:
            for link in parents:
                self.place_in_batch(record, link, result, None)
        return links + self._handed_on(record, result, extent, sources)

    @staticmethod
    def _may_add_bad_values(record: Record, extent: Range, parents: list[Link]) -> bool:
        """Looking at each place costs too much for every layer's mask, or once a NaN spreads."""
        is_masked = extent.worst == -math.inf and not record.operator.name.startswith("log")
        is_spreading = extent.has_nan and any(is_nan(p) and _is_likely_fault(p) for p in parents)
        return record.operator.is_elementwise and not (is_masked or is_spreading)

    def _handed_on(
        self, record: Record, result: Held, extent: Range, sources: list[Source]
    ) -> list[Link]:
        given = [(link, source) for source in sources for link in source.links]
        nans = [pair for pair in given if is_nan(pair[0])]
        if not extent.has_nan:
            return [link for link, _ in given]
        # The loss was finite, so a bad value of the forward pass went unused until now.
        if record.place.gradient_of is not None and not any(_is_gradient(p[0]) for p in given):
            return [self._revived(record, result, extent, link) for link, _ in given]
        links = [link for link, _ in nans]
        if any(map(_is_likely_fault, links)):
            return links
        infinities = [pair for pair in given if not is_nan(pair[0])]
        # Where -Inf meets +Inf, it is probably a mask.
        overflows = [p for p in infinities if min(p[0].value, p[1].value) > 0]
        infinities = [p for p in overflows if _is_likely_fault(p[0])] or infinities
        if _normalises(record) and infinities and not nans:
            infinities = self._that_spoil_a_row(record, infinities)
            if not infinities:
                return [self._made(record, result, extent, None)]
        best = likeliest(link for link, _ in infinities)
        values = {link: source.value for link, source in infinities}
        return links + [self._turned(record, result, extent, link, values[link]) for link in best]

    def _that_spoil_a_row(
        self, record: Record, infinities: list[tuple[Link, Source]]
    ) -> list[tuple[Link, Source]]:
        """Of softmax, which takes -Inf well unless a row has nothing else."""
        if positive := [pair for pair in infinities if pair[1].value > 0]:
            return positive
        axis = record.argument("dim")

        def may_mask_a_row(held: Held) -> bool:
            return not held.is_intact or has_masked_row(held.tensor, axis)

        infinities = [pair for pair in infinities if may_mask_a_row(pair[1].held)]
        exhibits = ((pair, self._exhibits.of(pair[0].first)) for pair in infinities)
        alone = [pair for pair, each in exhibits if each and may_mask_a_row(each.result)]
        return alone or infinities

    def _made(self, record: Record, result: Held, extent: Range, places: Any) -> Link:
        fault = fault_of(record, result, extent, places)
        why = reasons.why_made(fault)
        link = self._begin(record, result, extent, Start.ARITHMETIC, fault.result, why)
        link.is_scaling = fault.op == "mul" and result.tensor.numel() == 1
        # The gradient that came from above is 0.
        if record.place.gradient_of and fault.op in ("div", "mul") and fault.values[:1] == [0]:
            link.decisive = reasons.UNUSED_BRANCH
        return link

    def _turned(
        self, record: Record, result: Held, extent: Range, parent: Link, given: float
    ) -> Link:
        given = given if math.isinf(given) else parent.value
        how = reasons.how_turned(Fault(record.operator.name, "", math.nan), given)
        return self._continue(record, result, extent, parent, given, how)

    def _revived(self, record: Record, result: Held, extent: Range, parent: Link) -> Link:
        if parent.start in (Start.RECEIVED, Start.UNINITIALISED):
            return parent
        return self._continue(record, result, extent, parent, parent.value, reasons.UNUSED_BRANCH)

    def _continue(
        self, record: Record, result: Held, extent: Range, parent: Link, given: float, how: str
    ) -> Link:
        if (
            parent.start is Start.CONSTANT
            and parent.parent is None
            and how
            and how != reasons.MASKED_ROW
        ):
            # The constant was meant, so the fault is to compute with it.
            why = f"{how}; the {name_of(given)} is from {_in_words(parent)}"
            return self._begin(record, result, extent, Start.ARITHMETIC, math.nan, why)
        why = reasons.why_turned(given, math.nan, how)
        link = self._begin(record, result, extent, parent.start, math.nan, why, parent)
        link.decisive = how if how in (reasons.MASKED_ROW, reasons.UNUSED_BRANCH) else ""
        return link

    def _begin(
        self,
        record: Record,
        result: Held,
        extent: Range,
        start: Start,
        value: float,
        why: str,
        parent: Link | None = None,
    ) -> TorchLink:
        place = record.place
        link = TorchLink(
            place.title, place.site, record.step, start, value, why, parent, place=place
        )
        self._keep(link, Exhibit(result, record.inputs, record.history), extent)
        return link

    def _arrival(self, record: Record, held: Held, extent: Range) -> Link:
        site, step = held.tag.arrival or (record.place.site, record.step)
        link = TorchLink(None, site, record.step, Start.DATA, extent.worst, place=record.place)
        if hint := self._hints.about(extent.worst, list(held.tensor.shape), step):
            link.site, link.why, link.op = hint.site, hint.why, hint.op
        elif held.tensor.numel() == 1 and held.is_whole and held.tag.arrival:
            # Such as torch.tensor(-math.inf), which x[mask] = -math.inf also makes.
            link.op, link.start, link.why = (
                "tensor",
                Start.CONSTANT,
                reasons.why_written(link.value),
            )
        self._keep(link, Exhibit(held, [], record.history), extent)
        held.add_mark((link,))
        return link

    def _keep(self, link: TorchLink, exhibit: Exhibit, extent: Range) -> None:
        line: tuple[str | None, Site, bool] = link.op, link.site, is_nan(link)
        seen = self._lines.setdefault(line, [link.step, 0])
        seen[1] += 1
        link.is_habit = seen[0] < link.step
        link.outline = Outline(exhibit.result.tensor, extent)
        is_meant = link.is_habit or (link.start is Start.CONSTANT and link.parent is None)
        self._exhibits.keep(link, exhibit, copies=not is_meant and seen[1] <= COPIES_FOR_A_LINE)
        if not is_meant:
            self.latest = link


def _is_gradient(link: Link) -> bool:
    return isinstance(link, TorchLink) and link.place.gradient_of is not None
