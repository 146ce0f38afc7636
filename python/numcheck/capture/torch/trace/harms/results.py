"""Bad values in what a script is run for: its loss, its model's output, and a choice of token."""

import re
import sys
from typing import Any

from .....chain.links import Link, name_of
from .....chain.reasons import EMPTY_MEAN
from .....chain.sites import Owner, owner_of
from ..exhibits import TorchLink
from ..operators import CHOOSES
from ..records import Record
from ..sources import Source
from ..steps import steps
from ..storages import Held, Meaning, Tag, is_nan, known_tag, plain
from .verdict import Verdict, blame, is_meant, scale_can_mend

_SAYS_LOSS = re.compile(r"loss|perplexity|\bppl\b|\bnll\b|criterion", re.IGNORECASE)
BAD_OUTPUT = "the model's output is NaN{when}"


def _is_called_loss(tag: Tag) -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if owner_of(frame.f_code.co_filename) in (Owner.USER, Owner.LIBRARY):
            named = (v for name, v in list(frame.f_locals.items()) if _SAYS_LOSS.search(str(name)))
            if any(t is not None and known_tag(t) is tag for t in map(plain, named)):
                return True
    return False


def _is_loss(record: Record, held: Held, link: Link) -> bool:
    # Losses that are not yet reduced may still be masked.
    if held.tensor.numel() > 1:
        return False
    if held.tag.meaning is Meaning.LOSS:
        return True
    # A loss that is logged for each class or task has no value where there is no sample.
    if link.first.why == EMPTY_MEAN and not held.tensor.requires_grad:
        return False
    lines = (site.user for site in (record.place.site, link.first.site))
    return any(line and _SAYS_LOSS.search(line.text) for line in lines) or _is_called_loss(held.tag)


def _is_from_scaling(link: Link, since: int) -> bool:
    """A scaled loss may overflow, as may a penalty on scaled gradients. The step will show."""
    first = link.first
    assert isinstance(first, TorchLink)
    is_scaled = first.place.gradient_of is not None or (first is link and first.is_scaling)
    return is_scaled and first.step >= since and scale_can_mend(link)


class Results:
    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        # A model's NaN output, which is harm unless the script drops the bad part.
        self.output: tuple[Tag, Link] | None = None

    def before_backward(self, loss: Source) -> None:
        link = blame(loss)
        if not _is_from_scaling(link, steps.now):
            harm = f"loss is {name_of(loss.value)}{{when}}"
            self._verdict.find(harm, link, ("loss", "output", loss.held))

    def after_model(self, output: Source) -> None:
        link, tag = blame(output), output.held.tag
        if not is_meant(link):
            tag.meaning = max(tag.meaning, Meaning.MODEL_OUTPUT)
            if is_nan(link):
                self.output = tag, link

    def after_clean_result(self, record: Record) -> None:
        if self.output and any(held.tag is self.output[0] for held in record.inputs):
            self.output = None

    def after_test(self, record: Record, source: Source) -> None:
        """An operator made a truth value, an index or a Python number of a bad value."""
        link, op = blame(source), record.operator.name
        is_output = source.held.tag.meaning is Meaning.MODEL_OUTPUT and is_nan(link)
        if op == "multinomial" or (op in CHOOSES and is_output):
            harm = f"{op} was given {name_of(source.value)} to choose from{{when}}"
            self._verdict.find(harm, link)
        elif source.held.tensor.numel() == 1:
            self.after_reading(record, source)

    def after_reading(self, record: Record, source: Source) -> None:
        """The value left PyTorch, to be printed, logged or tested."""
        link, held = blame(source), source.held
        is_mask = is_meant(link) and held.tag.meaning is not Meaning.LOSS
        # A loss is often printed once its step is over.
        if is_mask or _is_from_scaling(link, steps.now - 1):
            return
        if _is_loss(record, held, link):
            may_be_skipped = steps.is_training and link.first.step == steps.now
            report = self._verdict.suspect if may_be_skipped else self._verdict.find
            report(f"loss is {name_of(source.value)}{{when}}", link, ("loss", "output", held))
        elif held.tag.meaning is Meaning.MODEL_OUTPUT and is_nan(link):
            self._verdict.suspect(BAD_OUTPUT, link)
