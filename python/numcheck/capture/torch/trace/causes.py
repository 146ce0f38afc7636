"""Deciding which chains a result's bad values belong to, and where a new one begins."""

import math

from ....chain import reasons
from ....chain.links import Link, Start, likeliest
from .exhibits import Exhibits, TorchLink
from .faults import constant_of, has_masked_row, lost_epsilon, new_places
from .figures import HUGE
from .linker import BadResult, Linker, unread
from .meanings import is_loss, meaning_of
from .operators import GATHERS_A_BATCH, Effect
from .records import Record
from .sources import Source, Sources, garbage_in
from .storages import Held, Meaning, is_nan

# A chain that comes into an operator, with the operand that brings it.
Given = tuple[Link, Source]


def _is_likely_fault(link: Link) -> bool:
    return link.first.start <= Start.DATA and not link.first.is_habit


def _is_gradient(link: Link) -> bool:
    return isinstance(link, TorchLink) and link.place.gradient_of is not None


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


def _may_add_bad_values(result: BadResult, parents: list[Link]) -> bool:
    """Looking at each place costs too much for every layer's mask, or once a NaN spreads."""
    op, extent = result.record.operator, result.extent
    is_masked = extent.worst == -math.inf and not op.name.startswith("log")
    is_spreading = extent.has_nan and any(is_nan(p) and _is_likely_fault(p) for p in parents)
    return op.is_elementwise and not (is_masked or is_spreading)


class Causes:
    def __init__(self, sources: Sources, linker: Linker, exhibits: Exhibits) -> None:
        self._sources, self._linker, self._exhibits = sources, linker, exhibits
        self.has_lost_epsilon = False

    def mark_results(self, record: Record) -> None:
        if record.operator.effect is not Effect.COMPUTES:
            sent = (link for held in record.inputs for link in held.links())
            links = *likeliest(link for link in sent if link.start < Start.RECEIVED), unread(record)
            for held in record.results:
                held.mark(links)
        elif not _completes_a_collective(record):
            self._mark_computed(record)

    def _mark_computed(self, record: Record) -> None:
        sources = self._sources.of(record) if any(each.is_bad for each in record.ranges) else []
        meaning = meaning_of(record, sources)
        for held, extent in zip(record.results, record.ranges, strict=True):
            epsilon = lost_epsilon(record, held.tensor.dtype)
            if extent.is_bad:
                held.mark(likeliest(self._links_of(BadResult(record, held, extent), sources)))
                held.tag.extent = held.span, extent
                held.tag.meaning = Meaning.LOSS if is_loss(record, held) else meaning
            else:
                operands = record.inputs if extent.abs_max >= HUGE else []
                held.mark(likeliest(link for each in operands for link in garbage_in(each)))
            held.tag.lost_epsilon = epsilon
            self.has_lost_epsilon |= epsilon is not None

    def _links_of(self, result: BadResult, sources: list[Source]) -> list[Link]:
        record, links = result.record, []
        parents = [link for source in sources for link in source.links]
        if garbage := next((source for source in sources if math.isfinite(source.value)), None):
            return [self._linker.turned(result, garbage.links[0], garbage.value, "")]
        if (constant := constant_of(record)) is not None:
            links.append(self._linker.constant(result, constant))
        elif not sources:
            return [self._linker.made(result)]
        elif _may_add_bad_values(result, parents):
            places, used = new_places(result.held, [source.held for source in sources])
            sources = [source for source in sources if source.held in used]
            if places is not None:
                links.append(self._linker.made(result, places))
        if record.operator.name in GATHERS_A_BATCH and record.place.layer is None:
            for link in parents:
                self._sources.place_in_batch(record, link, result.held, None)
        given = [(link, source) for source in sources for link in source.links]
        if result.extent.has_nan:
            return links + self._links_of_nan(result, given)
        return links + [self._handed_on(result, link, source) for link, source in given]

    def _handed_on(self, result: BadResult, link: Link, source: Source) -> Link:
        """A mask alone is no answer, so the operator that sums it up is named too."""
        is_reduced = result.held.tensor.numel() == 1 < source.held.tensor.numel()
        if is_reduced and link.start is Start.CONSTANT and link.parent is None:
            return self._linker.turned(result, link, source.value, "")
        return link

    def _links_of_nan(self, result: BadResult, given: list[Given]) -> list[Link]:
        # The loss was finite, so a bad value of the forward pass went unused until now.
        is_gradient = result.record.place.gradient_of is not None
        if is_gradient and not any(_is_gradient(link) for link, _ in given):
            return [self._revived(result, link) for link, _ in given]
        nans = [link for link, _ in given if is_nan(link)]
        if any(map(_is_likely_fault, nans)):
            return nans
        infinities = [(link, source) for link, source in given if not is_nan(link)]
        # Where -Inf meets +Inf, it is probably a mask.
        positive = [(link, s) for link, s in infinities if min(link.value, s.value) > 0]
        infinities = [pair for pair in positive if _is_likely_fault(pair[0])] or infinities
        if _normalises(result.record) and infinities and not nans:
            infinities = self._that_spoil_a_row(result.record, infinities)
            if not infinities:
                return [self._linker.made(result)]
        sources = dict(infinities)
        return nans + [self._turned(result, link, sources[link]) for link in likeliest(sources)]

    def _that_spoil_a_row(self, record: Record, infinities: list[Given]) -> list[Given]:
        """Of softmax, which takes -Inf well unless a row has nothing else."""
        if positive := [(link, source) for link, source in infinities if source.value > 0]:
            return positive
        axis = record.argument("dim")

        def may_mask_a_row(held: Held) -> bool:
            return not held.is_intact or has_masked_row(held.tensor, axis)

        infinities = [(link, source) for link, source in infinities if may_mask_a_row(source.held)]
        exhibits = ((pair, self._exhibits.of(pair[0].first)) for pair in infinities)
        alone = [pair for pair, each in exhibits if each and may_mask_a_row(each.result)]
        return alone or infinities

    def _turned(self, result: BadResult, parent: Link, source: Source) -> Link:
        given = source.value if math.isinf(source.value) else parent.value
        how = reasons.how_turned(reasons.Fault(result.record.operator.name, "", math.nan), given)
        return self._linker.turned(result, parent, given, how)

    def _revived(self, result: BadResult, parent: Link) -> Link:
        if parent.start in (Start.RECEIVED, Start.UNINITIALISED):
            return parent
        is_masked = result.record.place.gradient_of == "logsumexp" and not is_nan(parent)
        how = reasons.MASKED_ROW if is_masked else reasons.UNUSED_BRANCH
        return self._linker.turned(result, parent, parent.value, how)
