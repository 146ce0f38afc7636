"""Work that runs without the tracer, which then checks it as one operator.

For a few operators, autograd takes another formula while any dispatch mode is on. That would
change the gradients' last bits. Adam is nearly half of a step's operators, and seldom at fault
in f32.
"""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .operators import operator_of
from .screen import is_known_clean
from .storages import plain
from .tracer import Call, Tracer

_NODES_WITH_TWO_FORMULAS = re.compile(r"ProdBackward\d|CumprodBackward0|MaskedFillBackward1")
# Their schemas stand for a node, and for an update of some lists from another.
_NODE = operator_of(torch.ops.aten.cumprod_backward.default).standing_for("backward")
_ADAM = operator_of(torch.ops.aten._foreach_add_.List).standing_for("adam")
_WIDE = (torch.float32, torch.float64)
_C: Any = torch._C


def _take_off(tracer: Tracer) -> bool:
    """It cannot if another mode lies on top."""
    depth = _C._len_torch_dispatch_stack()
    is_on_top = depth > 0 and _C._get_dispatch_stack_at(depth - 1) is tracer
    if is_on_top:
        _C._pop_torch_dispatch_stack(None)
    return bool(is_on_top)


def _nodes_below(roots: Iterable[Any]) -> Iterator[Any]:
    waiting = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            yield node


def _run_untraced(tracer: Tracer, node: Any) -> None:
    """Autograd puts the modes back itself if the node fails."""
    is_off = False

    def before(_: Any) -> None:
        nonlocal is_off
        is_off = _take_off(tracer)

    def after(made: Any, given: Any) -> None:
        if is_off:
            _C._push_on_torch_dispatch_stack(tracer)
            tracer.check(Call(_NODE, (given,), {}, None), made)

    node.register_prehook(before)
    node.register_hook(after)


def keep_formulas(tracer: Tracer, roots: Iterable[Any]) -> None:
    # Walking the graph takes time, so only the scripts that need it pay.
    if tracer.has_seen_two_formulas:
        for node in _nodes_below(roots):
            if _NODES_WITH_TWO_FORMULAS.fullmatch(node.name()):
                _run_untraced(tracer, node)


def _is_wide_and_clean(value: Any) -> bool:
    tensor = plain(value)
    return tensor is not None and tensor.dtype in _WIDE and is_known_clean(tensor)


def run_adam(tracer: Tracer, original: Any, *lists: Any, **options: Any) -> None:
    """Stands in for torch.optim.adam.adam."""
    weights, gradients, _, squares = lists[:4] if lists[3:] else ([], [], [], [])
    tracer.settle()
    has_sound_settings = options.get("eps") and options.get("lr", 0) < math.inf
    is_plain = has_sound_settings and not options.get("fused") and not options.get("differentiable")
    if not (weights and is_plain and all(map(_is_wide_and_clean, (*weights, *gradients)))):
        original(*lists, **options)
        return
    is_off = _take_off(tracer)
    try:
        original(*lists, **options)
    finally:
        if is_off:
            _C._push_on_torch_dispatch_stack(tracer)
    if is_off:
        # The squares may overflow while the weights stay finite.
        call = Call(_ADAM, ([*squares, *weights], [*gradients, *gradients]), {}, sys._getframe())
        tracer.check(call, None)
