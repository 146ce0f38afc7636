"""Handing the reference's values on in the place of a model's own, so that errors do not add up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ...sink.frames import DTYPES, Frame, Item
from ...sink.reader import Dump, Line, Stored
from .isolation import cast
from .subclasses import Named

TYPES = {stored: name for name, stored in DTYPES.items()}
# A tensor's name, and the call of its layer.
Place = tuple[str, int]


def load(stored: Stored) -> torch.Tensor:
    dtype = getattr(torch, TYPES[stored.dtype])
    flat = torch.frombuffer(stored.read(), dtype=dtype) if stored.size else torch.empty(0)
    return flat.to(dtype).reshape(stored.shape)


def _is_plain(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided
    return type(tensor) in (torch.Tensor, nn.Parameter) and not special and tensor.numel() > 0


def _can_stand_for(stored: Stored, tensor: torch.Tensor) -> bool:
    """A mask of booleans cannot stand for one that is added to the scores."""
    same_kind = getattr(torch, TYPES[stored.dtype]).is_floating_point == tensor.is_floating_point()
    return _is_plain(tensor) and same_kind and stored.shape == list(tensor.shape)


def _memory_of(values: Iterable[Any]) -> set[int]:
    return {x.untyped_storage().data_ptr() for x in values if torch.is_tensor(x) and _is_plain(x)}


def _repeats_values(tensor: torch.Tensor) -> bool:
    return any(s == 0 and n > 1 for s, n in zip(tensor.stride(), tensor.shape, strict=True))


class Pins:
    """Values are written over the model's own, so that every alias and container sees them.

    Memory that belongs to the model or its caller is never written. As an output it is replaced by
    a new tensor. As an input it stays, since the layer may be about to store something in it.
    """

    def __init__(
        self,
        reference: Dump,
        *,
        only: Collection[Place] | None = None,
        left_out: Collection[str] = (),
        degrade: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor,
    ) -> None:
        self.pinned: set[Place] = set()
        self.calls: Counter[str] = Counter()
        self.types: set[str] = set()
        self._reference, self._only, self._left_out = reference, only, left_out
        self._degrade = degrade
        self._lines: defaultdict[tuple[Any, ...], dict[str, Line]] = defaultdict(dict)
        for line in reference.tensors:
            frame = line["batch"], line["layer"], line["call"], line["role"]
            self._lines[frame][line["name"]] = line
        self._owned: set[int] = set()

    def protect(self, state: Any) -> None:
        self._owned |= _memory_of(tree_leaves(state))

    def begin_call(self, frame: Frame) -> None:
        self.calls[frame.layer] += 1
        frame.left_out = frame.layer in self._left_out

    def pin(self, frame: Frame, items: list[Item], tensors: Named, holder: Any) -> Any:
        """Pins a call's inputs or outputs. Returns what is to be used for `holder`, or None."""
        self.types |= {item.value.dtype for item in items if item.role == "output"}
        partners = self._partners(frame, items) if items else []
        if frame.layer and any(
            item.role == "input" and partner and partner.shape != item.value.shape
            for item, partner in zip(items, partners, strict=True)
        ):
            frame.left_out = True
        leaves, structure = tree_flatten(holder)
        others: dict[int, torch.Tensor] = {}
        for item, (_, tensor), partner in zip(items, tensors, partners, strict=True):
            place = item.name, frame.call
            wanted = not frame.left_out and (self._only is None or place in self._only)
            if not (wanted and partner and _can_stand_for(partner, tensor)):
                continue
            owned = _memory_of([tensor]) <= self._owned
            in_place = not (owned or _repeats_values(tensor))
            can_replace = any(leaf is tensor for leaf in leaves)
            if (owned and item.role == "input") or not (in_place or can_replace):
                continue
            values = self._degrade(cast(load(partner).to(tensor.device), tensor.dtype))
            if in_place:
                tensor.data.copy_(values)
            elif not torch.equal(tensor, values):
                others[id(tensor)] = values
            item.pinned = True
            self.pinned.add(place)
        return tree_unflatten([others.get(id(x), x) for x in leaves], structure) if others else None

    def _partners(self, frame: Frame, items: list[Item]) -> list[Stored | None]:
        """The first tensor is the same one, whether it is passed bare, in a tuple or by a key."""
        lines = self._lines[frame.batch, frame.layer, frame.call, items[0].role]
        first = next(iter(lines), None)
        if (
            first is not None
            and items[0].name not in lines
            and all(item.name != first for item in items)
            and self._reference.locate(lines[first]).shape == items[0].value.shape
        ):
            items[0].name = first
        return [self._reference.locate(lines[i.name]) if i.name in lines else None for i in items]
