"""Keeping gradients the same to the bit.

For a few operators, autograd takes another formula while any dispatch mode is on. Their nodes run
without the tracer, which then checks each as a whole.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

OPERATORS = {"prod", "prod.dim_int", "cumprod", "masked_fill.Tensor", "masked_fill_.Tensor"}
_NODES = re.compile(r"ProdBackward\d|CumprodBackward0|MaskedFillBackward1")
_C: Any = torch._C


def _nodes_below(roots: Iterable[Any]) -> Iterator[Any]:
    waiting = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            yield node


def run_without(mode: Any, roots: Iterable[Any], check: Callable[[Any, Any], None]) -> None:
    """`check` is given the gradients that came into such a node, and those that it made."""

    def attach(node: Any) -> None:
        taken_off = []

        def before(_: Any) -> None:
            depth = _C._len_torch_dispatch_stack()
            if depth and _C._get_dispatch_stack_at(depth - 1) is mode:
                taken_off.append(_C._pop_torch_dispatch_stack(None))

        def after(made: Any, given: Any) -> None:
            if taken_off:
                _C._push_on_torch_dispatch_stack(taken_off.pop())
                check(given, made)

        node.register_prehook(before)
        node.register_hook(after)

    for node in _nodes_below(roots):
        if _NODES.fullmatch(node.name()):
            attach(node)
