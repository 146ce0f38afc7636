"""Bad values in what a script is run for: its loss, its model's output, and what it keeps."""

import torch

from .....chain.links import Link, Start, name_of
from .....chain.reasons import is_overflow
from ..exhibits import TorchLink
from ..meanings import is_loss
from ..operators import CHOOSES
from ..records import Record
from ..sources import Source
from ..steps import steps
from ..storages import Meaning, Tag, is_nan
from .verdict import Verdict, blame, is_meant, scale_can_mend

# A tensor of so many values that are all NaN is no metric.
MANY = 32


def _is_from_scaling(link: Link, since: int) -> bool:
    """A scaled loss may overflow, as may a penalty on scaled gradients. The step will show."""
    first = link.first
    assert isinstance(first, TorchLink)
    is_scaled = first.place.gradient_of is not None or (first is link and first.is_scaling)
    return is_scaled and first.step >= since and scale_can_mend(link)


def _is_no_mask(link: Link) -> bool:
    """Other infinities may be meant, as in log(0)."""
    return is_nan(link) or (link.value > 0 and is_overflow(link.why))


def _is_all_nan(tensor: torch.Tensor) -> bool:
    return bool(tensor.numel() >= MANY and tensor.isnan().all())


def _loss_is(source: Source) -> str:
    return f"loss is {name_of(source.value)}{{when}}"


def output_is(link: Link) -> str:
    return f"the model's output is {name_of(link.value)}{{when}}"


class Results:
    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        # A model's bad output, which is harm unless the script drops the bad part.
        self.output: tuple[Tag, Link] | None = None
        # A bad loss that the script has tested, so it may be about to skip the batch.
        self._tested: Link | None = None

    def before_backward(self, loss: Source) -> None:
        link = blame(loss)
        if not _is_from_scaling(link, steps.now):
            self._verdict.find(_loss_is(loss), link, ("loss", "output", loss.held))

    def before_gradient(self, roots: list[Source]) -> None:
        """Of torch.autograd.grad and torch.func, whose samplers drop a bad point and go on."""
        self._verdict.go_on()
        for root in roots:
            link = blame(root)
            if is_nan(link) and not _is_from_scaling(link, steps.now):
                self._verdict.suspect(_loss_is(root), link, ("loss", "output", root.held), True)

    def after_model(self, output: Source) -> None:
        link, tag = blame(output), output.held.tag
        if not is_meant(link):
            tag.meaning = max(tag.meaning, Meaning.MODEL_OUTPUT)
            if _is_no_mask(link):
                self.output = tag, link

    def after_clean_result(self, record: Record) -> None:
        if self.output and any(held.tag is self.output[0] for held in record.inputs):
            self.output = None

    def after_test(self, record: Record, source: Source) -> None:
        """An operator made a truth value, an index or a Python number of a bad value."""
        link, op = blame(source), record.operator
        is_output = source.held.tag.meaning is Meaning.MODEL_OUTPUT and is_nan(link)
        if op.name == "multinomial" or (op.name in CHOOSES and is_output):
            harm = f"{op.name} was given {name_of(source.value)} to choose from{{when}}"
            self._verdict.find(harm, link)
        elif source.held.tensor.numel() == 1:
            self._tested = self._tested if op.reads_a_number else link
            self.after_reading(record, source)

    def after_reading(self, record: Record, source: Source) -> None:
        """The value left PyTorch, to be printed, logged or tested."""
        link, held = blame(source), source.held
        # A loss is often printed once its step is over.
        if _is_from_scaling(link, steps.now - 1):
            return
        if is_loss(record, held):
            harmed = "loss", "output", held
            # Losses that are not yet reduced may still be masked.
            if held.tensor.numel() > 1 or (steps.is_training and link.first.step == steps.now):
                self._verdict.suspect(_loss_is(source), link, harmed)
            elif link is self._tested:
                self._verdict.suspect(_loss_is(source), link, harmed, True)
            else:
                self._verdict.find(_loss_is(source), link, harmed)
        elif held.tag.meaning is Meaning.MODEL_OUTPUT and _is_no_mask(link):
            self._verdict.suspect(output_is(link), link)
        elif link.start is Start.ARITHMETIC and _is_all_nan(held.tensor):
            self._verdict.suspect("a result is all NaN{when}", link, ("result", "output", held))

    def before_saving(self, name: str, source: Source) -> None:
        link = blame(source)
        # A checkpoint also holds metrics, and buffers that are not yet full.
        if link.start is Start.ARITHMETIC and _is_no_mask(link) and source.held.tensor.numel() > 1:
            harm = f"a tensor was saved with {name_of(link.value)} in it{{when}}"
            self._verdict.suspect(harm, link, (name, None, source.held))
