"""Where an operator runs. One of the backward pass is placed at its forward operator's line."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from ....chain.sites import Owner, Site, owner_of, site_of

# Autograd's nodes that are remembered, at the least.
MOST_NODES = 100_000
# An in-place operator on a view makes a few more nodes once it has run.
_LATE_NODES = 4
_USER, _LIBRARY = Owner.USER, Owner.LIBRARY
_ENGINE = torch.autograd.graph._engine_run_backward.__code__
_running_node: Any = torch._C._current_autograd_node
_next_node: Any = torch.autograd._get_sequence_nr


class Place(NamedTuple):
    op: str
    site: Site
    layer: str | None
    # Checkpointing runs forward operators there too.
    in_backward: bool = False
    # The forward operator, if this one computes its gradient. Empty if that is not known.
    gradient_of: str | None = None

    @property
    def title(self) -> str:
        return f"{self.gradient_of} backward" if self.gradient_of else self.op


def _stack(frame: FrameType | None, into_engine: bool = True) -> Iterator[tuple[str, int]]:
    """Past a library's innermost frame only the user's matter, and a line's number takes time."""
    is_past_library = False
    while frame is not None and (into_engine or frame.f_code is not _ENGINE):
        owner = owner_of(file := frame.f_code.co_filename)
        if owner is _USER or not is_past_library:
            is_past_library = owner is _LIBRARY
            yield file, frame.f_lineno
        frame = frame.f_back


def current_site() -> Site:
    return site_of(_stack(sys._getframe(1)))


class Places:
    def __init__(self) -> None:
        self._nodes: dict[int, Place] = {}
        self._older_nodes: dict[int, Place] = {}
        self._next_node = _next_node()
        # The call of backward, for the nodes that no operator made.
        self.backward_site = Site()

    def makes_node(self) -> bool:
        """Autograd makes an operator's node just before the tracer sees the operator."""
        return bool(_next_node() != self._next_node)

    def note_node(self, place: Place) -> None:
        self._next_node = _next_node()
        if len(self._nodes) >= MOST_NODES:
            self._nodes, self._older_nodes = {}, self._nodes
        self._nodes[self._next_node - 1] = place

    def place_of(self, op: str, layer: str | None, caller: FrameType | None) -> Place:
        node = _running_node()
        if node is None:
            return Place(op, site_of(_stack(caller)), layer)
        live = site_of(_stack(caller, into_engine=False))
        forward = self._forward_place(node._sequence_nr())
        is_gradient = not torch.is_grad_enabled() or live == Site()
        if live.user or live.in_library:
            # A custom function's backward, a hook, or a checkpoint's second forward pass.
            site = live if live.user else live._replace(user=forward.site.user)
            layer = forward.layer if layer is None else layer
            return Place(op, site, layer, True, "" if is_gradient else None)
        if not is_gradient:
            return Place(op, live._replace(user=forward.site.user), layer, True)
        return Place(op, forward.site, forward.layer, True, forward.gradient_of or forward.op)

    def _forward_place(self, node: int) -> Place:
        for number in range(node, node - _LATE_NODES, -1):
            if place := self._nodes.get(number) or self._older_nodes.get(number):
                return place
        return Place("", self.backward_site, None)
