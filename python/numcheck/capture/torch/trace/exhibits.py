"""Keeping each link's tensors within a budget, and making the dump's frames of them.

A link cannot hold them itself: a storage holds its links, so nothing would ever be freed.
"""

from dataclasses import dataclass, field, replace

import torch

from ....chain.evidence import Evidence, Witness, evidence_of
from ....chain.links import Link, Start
from ....chain.reasons import why_came_in
from ....sink.frames import DTYPES, Frame, Item, Value
from ..values import capture, dtype_name
from .figures import Range, bad_places, first_index, value_at
from .layers import Call, History
from .places import Place
from .storages import Held

# For copies, and again for the tensors of masks and other habits, which are only referred to.
MOST_COPIED_BYTES = 1 << 30
MOST_REFERRED_BYTES = 128 << 20
MOST_EXHIBITS = 512


class Outline(Value):
    """What is left of a tensor whose values are gone."""

    has_values = False

    def __init__(self, tensor: torch.Tensor, extent: Range) -> None:
        dtype = dtype_name(tensor)
        super().__init__(dtype if dtype in DTYPES else "float32", list(tensor.shape))
        self.figures = {"min": extent.least, "max": extent.most, "l2": float("nan")}


@dataclass(eq=False)
class TorchLink(Link):
    place: Place = field(kw_only=True)
    # Memory that nobody has read has none yet, nor a true value.
    outline: Outline | None = field(default=None, kw_only=True)
    # It multiplied a single number, as a loss scaler does.
    is_scaling: bool = field(default=False, kw_only=True)
    # Of bad data: the module's input or the weight that it is.
    role: str = field(default="input", kw_only=True)
    input_name: str | None = field(default=None, kw_only=True)
    in_batch: bool = field(default=False, kw_only=True)


@dataclass
class Exhibit:
    result: Held
    operands: list[Held]
    history: History

    @property
    def nbytes(self) -> int:
        return sum(held.tensor.nbytes for held in (self.result, *self.operands))


class _Shelf:
    def __init__(self, most_bytes: int) -> None:
        self.exhibits: dict[Link, Exhibit] = {}
        self._bytes, self._most_bytes = 0, most_bytes

    def put(self, link: Link, exhibit: Exhibit) -> None:
        self.drop(link)
        self.exhibits[link] = exhibit
        self._bytes += exhibit.nbytes
        while len(self.exhibits) > 1 and (
            self._bytes > self._most_bytes or len(self.exhibits) > MOST_EXHIBITS
        ):
            self.drop(next(iter(self.exhibits)))

    def drop(self, link: Link) -> None:
        if exhibit := self.exhibits.pop(link, None):
            self._bytes -= exhibit.nbytes


def _value_of(held: Held) -> Value | None:
    is_known = dtype_name(held.tensor) in DTYPES
    return capture(held.tensor, keep_values=True) if held.is_intact and is_known else None


def _frame_of(call: Call) -> Frame:
    values = ((name, _value_of(held)) for name, held in call.tensors)
    items = [Item(name, call.role, value) for name, value in values if value is not None]
    return Frame(call.step, call.layer, call.layer_class, 0, items)


class Exhibits:
    def __init__(self) -> None:
        self._copied, self._referred = _Shelf(MOST_COPIED_BYTES), _Shelf(MOST_REFERRED_BYTES)
        # Only the latest is kept, since each holds a step's frames.
        self._with_history: list[Exhibit] = []

    def keep(self, link: Link, exhibit: Exhibit, copies: bool) -> None:
        def kept(held: Held) -> Held:
            tensor = held.tensor.detach()
            return Held(tensor.clone() if copies else tensor)

        self._copied.drop(link)
        self._referred.drop(link)
        if not exhibit.result.is_intact:
            return
        copies = copies and exhibit.nbytes < MOST_COPIED_BYTES // 2
        operands = [kept(held) for held in exhibit.operands if held.is_intact]
        exhibit = Exhibit(kept(exhibit.result), operands, exhibit.history if copies else History())
        (self._copied if copies else self._referred).put(link, exhibit)
        if copies and link.parent is None:
            self._with_history.append(exhibit)
            if self._with_history[2:]:
                self._with_history.pop(0).history = History()

    def of(self, link: Link) -> Exhibit | None:
        exhibit = self._copied.exhibits.get(link) or self._referred.exhibits.get(link)
        return exhibit if exhibit and exhibit.result.is_intact else None

    def evidence(self, harm: str, last: Link, now: History, harmed: Frame | None) -> Evidence:
        first = last.first
        exhibit = self.of(first)
        inputs, outputs = exhibit.history if exhibit and any(exhibit.history) else now
        frames = [_frame_of(call) for call in (*inputs, *outputs) if call.step == first.step]
        chain = [self._witness(link) for link in last.chain()]
        shown = {witness.name for _, witness in chain}
        for frame in frames:
            frame.items = [item for item in frame.items if item.name not in shown]
        return evidence_of(harm, chain, [frame for frame in frames if frame.items], harmed)

    def _witness(self, link: Link) -> tuple[Link, Witness]:
        assert isinstance(link, TorchLink) and link.outline is not None
        exhibit = self.of(link)
        result = (exhibit and _value_of(exhibit.result)) or link.outline
        layer = link.place.layer or ""
        if link.start is not Start.DATA or link.parent is not None:
            values = map(_value_of, exhibit.operands if exhibit else [])
            return link, Witness(result, [value for value in values if value is not None], layer)
        index, value = [], link.value
        if exhibit is not None:
            tensor = exhibit.result.tensor
            index = first_index(bad_places(tensor))
            value = value_at(tensor, index, tensor.shape)
        name = link.input_name or "data"
        subject = link.input_name or f"a tensor of shape {result.shape}"
        came_in = why_came_in(value, subject, index, link.in_batch)
        link = replace(link, why="; ".join(filter(None, (came_in, link.why))))
        return link, Witness(result, [], name.rpartition(".")[0], name, link.role)
