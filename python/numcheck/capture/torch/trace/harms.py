"""Deciding when a bad value does harm. Most do none: masks, missing labels, skipped steps."""

import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ....chain.evidence import Evidence
from ....chain.links import Link, Start, likeliest, name_of
from ....chain.reasons import is_overflow
from ....chain.sites import Owner, owner_of
from ....sink.frames import Frame, Item
from ..values import capture
from .causes import Causes, Source
from .exhibits import Exhibits, TorchLink
from .layers import Layers
from .operators import CHOOSES
from .records import Record
from .steps import steps
from .storages import Held, Meaning, Tag, is_nan, plain

# A loss scaler may skip so many steps in a row for a cause that no scale can mend.
SKIPS_AT_THE_END = 3
SKIPS_AT_MOST = 10
# An assertion follows from a test of a bad value within so many operators.
OPERATORS_TO_AN_ASSERTION = 8
_SAYS_LOSS = re.compile(r"loss|perplexity|\bppl\b|\bnll\b|criterion", re.IGNORECASE)
_SAYS_BAD = re.compile(r"(?<![a-z])(nans?|infs?|infinit[ye]|finite|invalid values)(?![a-z])", re.I)


def _is_meant(link: Link) -> bool:
    return link.start is Start.CONSTANT and not is_nan(link)


def _scale_can_mend(link: Link) -> bool:
    first = link.first
    return first.start is Start.RECEIVED or is_overflow(first.why) or "finite values" in first.why


def _variables_of(tag: Tag) -> Iterator[str]:
    """The names that the callers have for a tensor."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if owner_of(frame.f_code.co_filename) in (Owner.USER, Owner.LIBRARY):
            for name, value in list(frame.f_locals.items()):
                tensor = plain(value) if _SAYS_LOSS.search(name) else None
                if tensor is not None and Held(tensor).tag is tag:
                    yield name


class Harms:
    def __init__(self, causes: Causes, exhibits: Exhibits, layers: Layers) -> None:
        self._causes, self._exhibits, self._layers = causes, exhibits, layers
        self.found: Evidence | None = None
        # Harm unless a later step of training is clean, since the script may skip bad batches.
        self._unless_it_recovers: Evidence | None = None
        # A model's NaN output, which is harm unless the script drops the bad part.
        self.output: tuple[Tag, Link] | None = None
        self.in_optimizer = False
        self._spoiled: list[tuple[Held, Link]] = []
        self._bad_gradients: list[Link] = []
        self._skips = 0
        self._loss_was_bad = False
        self.operators = 0
        self._tested: tuple[Link, int] | None = None
        self._failed: tuple[int, Link] | None = None

    def _evidence(
        self, harm: str, link: Link, item: tuple[str, Any, Held] | None = None
    ) -> Evidence:
        harmed = None
        if item is not None and item[2].is_intact:
            name, role, held = item
            harmed = Frame(steps.now, name, None, 0, [Item(name, role, capture(held.tensor, True))])
        is_training = steps.now > 0 or steps.has_gradients or torch.is_grad_enabled()
        harm += f" in step {steps.now}" if is_training else ""
        return self._exhibits.evidence(harm, link, self._layers.history, harmed)

    def _raise(self, harm: str, link: Link, item: tuple[str, Any, Held] | None = None) -> None:
        self.found = self.found or self._evidence(harm, link, item)

    @staticmethod
    def _blame(source: Source) -> Link:
        same = [link for link in source.links if is_nan(link) == math.isnan(source.value)]
        faults = [link for link in source.links if link.start <= Start.DATA]
        return likeliest(same or faults or source.links)[0]

    def after_operator(self, record: Record, before: list[list[Link]]) -> None:
        """`before` are the links that each result had before it was written."""
        name = record.operator.name
        if name.startswith("amp_foreach"):
            self._bad_gradients += [link for held in record.results for link in held.links()]
        elif record.operator.written and not record.place.in_backward:
            for held, old, extent in zip(record.results, before, record.ranges, strict=True):
                new = [link for link in held.links() if link not in old and not _is_meant(link)]
                if new and extent.is_bad:
                    self._note_write(held, likeliest(new)[0])
        if self.output and record.results and not any(each.is_bad for each in record.ranges):
            if any(held.tag is self.output[0] for held in record.inputs):
                self.output = None
        if name in CHOOSES or not record.results:
            for source in self._causes.sources(record, only_marked=True):
                self._note_test(record, source)

    def _note_write(self, held: Held, link: Link) -> None:
        if self.in_optimizer:
            self._spoiled.append((held, link))
        elif steps.has_gradients and held.tensor.requires_grad and held.tensor.is_leaf:
            self._raise_for_weight(held, link)

    def _raise_for_weight(self, held: Held, link: Link) -> None:
        names = (name for name, weight in self._layers.weights() if _overlaps(weight, held))
        name = next(names, None)
        subject = f"weight {name}" if name else "a weight"
        self._raise(
            f"{subject} became {name_of(link.value)}", link, (name or "weight", "weight", held)
        )

    def _note_test(self, record: Record, source: Source) -> None:
        """An operator made a truth value, an index or a Python number of a bad value."""
        link, op = self._blame(source), record.operator
        if _is_meant(link):
            return
        self._tested = link, self.operators
        is_output = source.held.tag.meaning is Meaning.MODEL_OUTPUT
        if op.name == "multinomial" or (op.name in CHOOSES and is_output and is_nan(link)):
            self._raise(f"{op.name} was given {name_of(source.value)} to choose from", link)
        elif op.reads_a_number or source.held.tensor.numel() == 1:
            self.after_reading(record, source)

    def after_reading(self, record: Record, source: Source) -> None:
        """The value left PyTorch, to be printed, logged or tested."""
        link, held, value = self._blame(source), source.held, name_of(source.value)
        if _is_meant(link) or _is_the_scalers(link):
            return
        self._tested = link, self.operators
        if self._is_loss(record, held, link):
            evidence = self._evidence(f"loss is {value}", link, ("loss", "output", held))
            self._loss_was_bad = True
            if torch.is_grad_enabled() and link.first.step == steps.now:
                self._unless_it_recovers = self._unless_it_recovers or evidence
            else:
                self.found = self.found or evidence
        elif held.tag.meaning is Meaning.MODEL_OUTPUT and is_nan(link):
            self._unless_it_recovers = self._unless_it_recovers or self._output_evidence(link)

    @staticmethod
    def _is_loss(record: Record, held: Held, link: Link) -> bool:
        if held.tag.meaning is Meaning.LOSS:
            # Losses that are not yet reduced may still be masked.
            return held.tensor.numel() == 1
        # A loss for each class or task has no value where there is no sample.
        if (
            held.tensor.numel() > 1
            or "empty tensor" in link.first.why
            and not held.tensor.requires_grad
        ):
            return False
        lines = (site.user for site in (record.place.site, link.first.site))
        says_so = any(line and _SAYS_LOSS.search(line.text) for line in lines)
        return says_so or any(_variables_of(held.tag))

    def _output_evidence(self, link: Link) -> Evidence:
        return self._evidence("the model's output is NaN", link)

    def after_model(self, source: Source) -> None:
        link = self._blame(source)
        if not _is_meant(link):
            source.held.tag.meaning = max(source.held.tag.meaning, Meaning.MODEL_OUTPUT)
            if is_nan(link):
                self.output = source.held.tag, link

    def before_backward(self, source: Source) -> None:
        link = self._blame(source)
        if not _is_the_scalers(link):
            self._raise(f"loss is {name_of(source.value)}", link, ("loss", "output", source.held))

    def after_optimizer(self, optimizer: Any) -> None:
        spoiled, self._spoiled = self._spoiled, []
        if not spoiled:
            self._recover()
            return
        spoiled.sort(key=lambda pair: pair[1].suspicion())
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        for held, link in spoiled:
            if any(_overlaps(weight, held) for weight in weights):
                return self._raise_for_weight(held, link)
        states = [
            pair
            for each in optimizer.state.values()
            if isinstance(each, dict)
            for pair in each.items()
        ]
        for held, link in spoiled:
            for key, state in states:
                if _overlaps(state, held) and held.links():
                    harm = f"the optimizer's {key} became {name_of(link.value)}"
                    return self._raise(harm, link, (f"optimizer.{key}", None, held))

    def _recover(self) -> None:
        if not self._bad_gradients and not self._loss_was_bad:
            self._unless_it_recovers = self.output = None
        self._loss_was_bad = False

    def after_scaler(self, scale: float) -> None:
        """The scaler has taken or skipped its step, and chosen its next scale."""
        links, self._bad_gradients = likeliest(self._bad_gradients), []
        lasting = [link for link in links if not _scale_can_mend(link)]
        self._skips = self._skips + 1 if lasting else 0
        if links and scale < 1:
            self._raise(
                "the loss scale fell below 1, as the gradients stay bad,", (lasting or links)[0]
            )
        elif self._skips >= SKIPS_AT_THE_END:
            harm = (
                f"the loss scaler has skipped {self._skips} steps in a row, and no scale can help,"
            )
            self._unless_it_recovers = self._evidence(harm, lasting[0])
            if self._skips >= SKIPS_AT_MOST:
                self.found = self.found or self._unless_it_recovers

    def after_failure(self, record: Record, error: Exception) -> None:
        if sources := self._causes.sources(record):
            link = likeliest(map(self._blame, sources))[0]
            if not _is_meant(link):
                self._failed = id(error), link

    def at_end(self, error: BaseException | None) -> Evidence | None:
        if self.found or self._unless_it_recovers:
            return self.found or self._unless_it_recovers
        if error is not None and (link := self._cause_of(error)):
            return self._evidence(
                f"{type(error).__name__} was raised over {name_of(link.value)}", link
            )
        return self.output and self._output_evidence(self.output[1])

    def _cause_of(self, error: BaseException) -> Link | None:
        if self._failed and self._failed[0] in (id(error), id(error.__cause__)):
            return self._failed[1]
        link, time = self._tested or (None, 0)
        is_recent = link is not None and self.operators - time <= OPERATORS_TO_AN_ASSERTION
        if _SAYS_BAD.search(str(error)):
            latest = self._causes.latest
            return (
                link if is_recent else latest if latest and latest.step >= steps.now - 1 else None
            )
        is_check = isinstance(error, AssertionError | FloatingPointError)
        return link if link and is_recent and is_check and not link.first.is_habit else None


def _overlaps(value: Any, held: Held) -> bool:
    tensor = plain(value)
    if tensor is None or (other := Held(tensor)).tag is not held.tag:
        return False
    return other.span[0] < held.span[1] and held.span[0] < other.span[1]


def _is_the_scalers(link: Link) -> bool:
    """A scaled loss may overflow, as may a penalty on scaled gradients. The step will show."""
    first = link.first
    assert isinstance(first, TorchLink)
    is_scaled = first.place.gradient_of is not None or (first is link and first.is_scaling)
    return is_scaled and first.step == steps.now and _scale_can_mend(link)
