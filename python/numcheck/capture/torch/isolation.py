"""Running a model again and again from the same state, and leaving it as it was."""

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

Change = Callable[[torch.Tensor], torch.Tensor]
# What every module has, such as its hooks, is no state of its own.
BOOKKEEPING = frozenset(vars(nn.Module())) - {"_buffers"}


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Finite values stay finite, so that a mask of f32's lowest value is still a mask."""
    if tensor.dtype == dtype or not (tensor.is_floating_point() and dtype.is_floating_point):
        return tensor.to(dtype)
    wide = (
        tensor.to(torch.promote_types(tensor.dtype, torch.float32))
        if tensor.itemsize > 1
        else tensor.float()
    )
    most = min(torch.finfo(dtype).max, torch.finfo(wide.dtype).max)
    return torch.where(wide.isinf(), wide, wide.clamp(-most, most)).to(dtype)


class _Copying(TorchFunctionMode):
    """Lets deepcopy take tensors that are part of a graph, and changes each on the way."""

    def __init__(self, change: Change) -> None:
        super().__init__()
        self._change = change

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__:
            return self._change(args[0].detach().clone())
        return func(*args, **(kwargs or {}))


def _may_be_state(value: Any) -> bool:
    """Containers and what holds tensors, such as a cache. Configurations are left alone."""
    if isinstance(value, torch.Tensor | list | dict | deque):
        return True
    return any(map(torch.is_tensor, tree_leaves([value, getattr(value, "__dict__", None)])))


def _copy_state(value: Any, memo: dict[int, Any]) -> Any:
    # A list of files or locks cannot be copied, and holds no result.
    with contextlib.suppress(TypeError):
        return copy.deepcopy(value, memo)
    return value


@contextlib.contextmanager
def isolated(
    model: nn.Module, arguments: Any, on_inputs: Change, on_weights: Change | None = None
) -> Iterator[Any]:
    """Yields a copy of `arguments`. Meanwhile the model has copies of its buffers and caches."""
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    weights = [(weight, weight.data) for weight in model.parameters()]
    memo = {id(shared): shared for shared in (*model.modules(), *model.parameters())}
    with _Copying(on_inputs):
        copied = copy.deepcopy(arguments, memo)
    try:
        with _Copying(on_weights or (lambda tensor: tensor)):
            for module, own in attributes:
                vars(module).update(
                    (name, _copy_state(value, memo))
                    for name, value in own.items()
                    if name not in BOOKKEEPING and _may_be_state(value)
                )
        if on_weights:
            for weight, data in weights:
                weight.data = on_weights(data)
        devices = {weight.device for weight, _ in weights if weight.is_cuda}
        with torch.random.fork_rng(devices), torch.no_grad():
            yield copied
    finally:
        for weight, data in weights if on_weights else ():
            weight.data = data
        for module, own in attributes:
            vars(module).clear()
            vars(module).update(own)
