"""The gradient that one call of a layer gives each of its inputs, summed over the input's uses."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from .subclasses import Named
from .unseen import unseen

# Each autograd node that takes an input, with the input's positions among the node's own.
Uses = dict[Any, list[int]]


def _dense(grad: torch.Tensor) -> torch.Tensor:
    return grad.to_dense() if grad.is_sparse else grad


class _Sum:
    def __init__(self, report: Callable[[torch.Tensor | None], None]) -> None:
        self._report = report
        self._total: torch.Tensor | None = None

    def watch(self, uses: Uses) -> None:
        """Autograd runs the newest node first. A hook holds only older nodes, as the graph itself
        does, since a cycle through the graph would never be freed."""
        nodes = sorted(uses, key=lambda node: node._sequence_nr(), reverse=True)
        for place, node in enumerate(nodes):
            node.register_hook(functools.partial(self._add, uses[node], nodes[place + 1 :]))

    def _add(self, positions: list[int], to_come: list[Any], grads: Any, _: Any) -> None:
        for grad in (grads[at] for at in positions if grads[at] is not None):
            with unseen(), torch.no_grad():
                self._total = grad if self._total is None else _dense(self._total) + grad
        # A use that only leads to an unused output never runs.
        if not any(map(torch._C._will_engine_execute_node, to_come)):
            total, self._total = self._total, None
            self._report(total)


class CallInputs:
    """Made before the call, which may change an input in place."""

    def __init__(self, inputs: Named) -> None:
        # By their place in the graph. A tensor that is passed twice goes by its first name.
        self._names: dict[tuple[Any, int], str] = {}
        for name, x in reversed(inputs) if torch.is_grad_enabled() else ():
            # A leaf's place is found through a view, which a tensor subclass may not have.
            with contextlib.suppress(NotImplementedError):
                if x.requires_grad:
                    self._names[torch.autograd.graph.get_gradient_edge(x)[:2]] = name
        self._first_node = torch.autograd._get_sequence_nr()

    def came_from(self, node: Any) -> bool:
        return any(node is source for source, _ in self._names)

    def _is_new(self, node: Any) -> bool:
        """Whether the call, which has just returned, made this node."""
        made = range(self._first_node, torch.autograd._get_sequence_nr())
        return node is not None and node._sequence_nr() in made

    def watch(self, last_nodes: list[Any], report: Callable[[str, Any], None]) -> None:
        for name, uses in self._uses(last_nodes).items():
            _Sum(functools.partial(report, name)).watch(uses)

    def _uses(self, last_nodes: list[Any]) -> dict[str, Uses]:
        uses: dict[str, Uses] = defaultdict(lambda: defaultdict(list))
        pending, seen = list(dict.fromkeys(last_nodes)), set(last_nodes)
        while pending and self._names:
            node = pending.pop()
            for position, edge in enumerate(node.next_functions):
                if edge in self._names:
                    uses[self._names[edge]][node].append(position)
                elif edge[0] not in seen and self._is_new(edge[0]):
                    seen.add(edge[0])
                    pending.append(edge[0])
        return uses
