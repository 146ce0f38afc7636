"""Telling whether a bad result is, or is made of, a loss or a model's output."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ....chain.links import Start
from ....chain.names import assigns_loss, is_name_of_loss, labelled_as_loss, returns_loss
from ....chain.reasons import EMPTY_MEAN
from ....chain.sites import Owner, owner_of
from .records import Record
from .sources import Source
from .storages import Held, Meaning, known_tag, plain


def _frames(*owners: Owner) -> Iterator[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return (frame for frame in frames if owner_of(frame.f_code.co_filename) in owners)


def _variables() -> Iterator[tuple[str, Any]]:
    for frame in _frames(Owner.USER, Owner.LIBRARY):
        yield from list(frame.f_locals.items())


def _may_be_loss(held: Held) -> bool:
    """Not so a best loss of Inf, or the loss of a class that has no sample in this batch."""
    firsts = [link.first for link in held.links() if link.parent or link.start < Start.CONSTANT]
    is_of_nothing = all(first.why == EMPTY_MEAN for first in firsts)
    return held.tensor.numel() == 1 and bool(firsts) and not is_of_nothing


def is_loss(record: Record, held: Held) -> bool:
    """Of a tensor that the operator reads or makes."""
    if held.tag.meaning is Meaning.LOSS:
        return True
    if not _may_be_loss(held):
        return False
    line = record.place.site.user
    function = next((frame.f_code.co_name for frame in _frames(Owner.USER)), "")
    if assigns_loss(line) or returns_loss(function, line):
        return True
    labelled = labelled_as_loss(line)
    named = (v for name, v in _variables() if name in labelled or is_name_of_loss(str(name)))
    return any(tensor is not None and known_tag(tensor) is held.tag for tensor in map(plain, named))


def meaning_of(record: Record, sources: list[Source]) -> Meaning:
    """It must be asked before the results are marked, since they may be operands too."""
    is_loss_operator = "loss" in record.operator.name or "entropy" in record.operator.name
    if is_loss_operator or any(is_loss(record, source.held) for source in sources):
        return Meaning.LOSS
    return max((source.held.tag.meaning for source in sources), default=Meaning.NOTHING)
