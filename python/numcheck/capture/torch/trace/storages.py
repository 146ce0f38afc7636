"""What the tracer notes on each storage, which all views of it share."""

import enum
import math
from typing import Any

import torch

from ....chain.links import Link, Start
from ....chain.sites import Site
from .figures import Range

# The bytes of a storage, from the first that a tensor uses to the last.
Span = tuple[int, int]
MOST_SPANS = 1024
_PLAIN = torch.Tensor.__torch_dispatch__


class Meaning(enum.IntEnum):
    """What a tensor's bad values have passed through."""

    NOTHING = enum.auto()
    MODEL_OUTPUT = enum.auto()
    LOSS = enum.auto()


class Tag:
    """The defaults are the class's, since most tags never change."""

    # Counts the writes, to tell whether a tensor still holds what an operator read.
    writes = 0
    # No traced operator wrote all of it.
    is_foreign = False
    # Where it came into PyTorch, and in which step.
    arrival: tuple[Site, int] | None = None
    # The chains that its bad values may come from.
    marks: dict[Span, tuple[Link, ...]] | None = None
    # The extremes of what was last marked, which save a wait for the device.
    extent: tuple[Span, Range] | None = None
    meaning = Meaning.NOTHING
    # Of uninitialised memory.
    bytes_filled = 0
    lost_epsilon: float | None = None


def is_plain_type(kind: Any) -> bool:
    """Not so a subclass that has its own operators."""
    return kind.__torch_dispatch__ is _PLAIN


def has_memory(tensor: torch.Tensor) -> bool:
    """Autograd makes tensors of zeros that have none, and reading one would crash."""
    return bool(tensor.numel() and torch._C._has_storage(tensor) and not tensor._is_zerotensor())


def plain(value: Any) -> torch.Tensor | None:
    """The tensor that holds its floating-point values, if it has any."""
    if type(value) is not torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return None
        if not is_plain_type(type(value)):
            # A DTensor's shard.
            return plain(getattr(value, "_local_tensor", None))
    dtype = value.dtype
    if not (dtype.is_floating_point or dtype.is_complex) or value.is_meta or value.is_nested:
        return None
    if value.layout is not torch.strided:
        return None if value.is_mkldnn else value._values() if value.is_sparse else value.values()
    return value if has_memory(value) else None


def known_tag(tensor: torch.Tensor) -> Tag | None:
    return getattr(tensor.untyped_storage(), "_numcheck", None)


def tag_of(tensor: torch.Tensor, is_foreign: bool = True) -> Tag:
    # PyTorch keeps a storage's Python object for as long as the storage lives.
    notes = tensor.untyped_storage().__dict__
    tag: Tag | None = notes.get("_numcheck")
    if tag is None:
        tag = notes["_numcheck"] = Tag()
        if is_foreign:
            tag.is_foreign = True
    return tag


def note_write(tensor: torch.Tensor) -> None:
    tag_of(tensor, is_foreign=False).writes += 1


class Held:
    """A tensor as of one moment. It is not copied, so its values may be gone later."""

    __slots__ = ("_size", "_writes", "span", "tag", "tensor")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.tag = tensor, tag_of(tensor)
        self._writes, self._size = self.tag.writes, tensor.untyped_storage().nbytes()
        first, width = int(tensor.storage_offset()), tensor.element_size()
        extent = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        self.span = first * width, (first + extent + 1) * width

    @property
    def is_intact(self) -> bool:
        """FSDP frees a storage by resizing it."""
        fits = self.tensor.untyped_storage().nbytes() >= self.span[1]
        return bool(fits and self.tag.writes == self._writes)

    @property
    def is_whole(self) -> bool:
        return bool(self.tensor.nbytes >= self._size)

    def overlaps(self, value: Any) -> bool:
        tensor = plain(value)
        if tensor is None or known_tag(tensor) is not self.tag:
            return False
        begin, end = Held(tensor).span
        return bool(begin < self.span[1] and self.span[0] < end)

    def links(self) -> list[Link]:
        begin, end = self.span
        marks = (self.tag.marks or {}).items()
        return [
            link for span, links in marks if span[0] < end and begin < span[1] for link in links
        ]

    def mark(self, links: tuple[Link, ...]) -> None:
        """After a write. With no links, what was written is clean."""
        tag, (begin, end) = self.tag, self.span
        tag.extent = None
        if self.is_whole:
            tag.is_foreign, tag.marks, tag.meaning = False, None, Meaning.NOTHING
        elif tag.marks:
            tag.bytes_filled += self.tensor.nbytes
            is_dense, is_filled = self.tensor.nbytes == end - begin, tag.bytes_filled >= self._size
            tag.marks = {
                span: old
                for span, old in tag.marks.items()
                if not (is_dense and begin <= span[0] and span[1] <= end)
                and not (is_filled and old[0].start is Start.UNINITIALISED and not links)
            }
        self.add_mark(links)

    def add_mark(self, links: tuple[Link, ...]) -> None:
        if not links:
            return
        marks = self.tag.marks = self.tag.marks or {}
        marks[self.span] = links
        if len(marks) > MOST_SPANS:
            del marks[next(iter(marks))]


def is_nan(link: Link) -> bool:
    return math.isnan(link.value)
