"""Checking many tensors with one wait for the device, and undoing an update that spoiled some."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import Optimizer

from ..subclasses import is_wrapper, unwrap

Tensors = list[torch.Tensor]


def parameters_of(optimizers: Iterable[Optimizer]) -> Tensors:
    return [p for each in optimizers for group in each.param_groups for p in group["params"]]


def state_of(optimizer: Optimizer | None, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    state = optimizer.state.get(weight, {}) if optimizer else {}
    return {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}


def local(tensor: Any) -> Any:
    """This rank's values, in the tensor's own memory."""
    if tensor.is_sparse:
        return tensor._values()
    return getattr(tensor, "_local_tensor", tensor)


def _floats(tensors: Iterable[torch.Tensor]) -> Tensors:
    values = (unwrap(t) if is_wrapper(t) else t for t in map(local, tensors))
    return [
        each
        for each in values
        if each is not None
        and (each.is_floating_point() or each.is_complex())
        and each.element_size() > 1
        and each.layout == torch.strided
        and not each.is_meta
    ]


def norms_of(tensors: Iterable[torch.Tensor]) -> Tensors:
    """The sum of their norms, for each device and type. It stays on the device."""
    groups: dict[Any, Tensors] = {}
    for each in _floats(tensors):
        groups.setdefault((each.device, each.dtype), []).append(each)
    with torch.no_grad():
        norms = [torch.stack(torch._foreach_norm(group)) for group in groups.values()]
    return [each.float().sum() for each in norms]


def flaw_of(tensor: torch.Tensor, before: torch.Tensor | None = None) -> str:
    """ "NaN", "Inf" or "". Places that were not finite `before` do not count."""
    for values in _floats([tensor]):
        for earlier in _floats([] if before is None else [before]):
            if earlier.shape == values.shape:
                values = values[earlier.isfinite().to(values.device)]
        if not values.isfinite().all():
            return "NaN" if values.isnan().any() else "Inf"
    return ""


class Ranks:
    """Those that DDP or FSDP makes update together. They stop together, so each saves its part."""

    def __init__(self, weights: Tensors, models: Iterable[nn.Module]) -> None:
        self._groups: list[Any] = []
        self._device = weights[0].device if weights else None
        if not (weights and dist.is_available() and dist.is_initialized()):
            return
        if hasattr(weights[0], "device_mesh"):
            self._groups = weights[0].device_mesh.get_all_groups()
        for model in models:
            group, join = vars(model).get("process_group"), vars(model).get("_join_config")
            # With uneven inputs, a rank that has run out would not answer.
            is_shared = isinstance(group, dist.ProcessGroup) and not (join and join.enable)
            if is_shared and any(each is weights[0] for each in model.parameters()):
                self._groups = [group]

    def largest(self, value: Any) -> float:
        if self._groups:
            value = torch.as_tensor(value, dtype=torch.float32, device=self._device)
        for group in self._groups:
            dist.all_reduce(value, dist.ReduceOp.MAX, group)
        return float(value)

    def are_finite(self, norms: Tensors) -> bool:
        """A norm can overflow while its values are finite, so False calls for a closer look."""
        device = next((norm.device for norm in norms if not norm.is_cpu), "cpu")
        total = sum((n if n.is_cpu else n.to(device) for n in norms), torch.zeros(()))
        return not self.largest(~total.isfinite())


def may_spoil(optimizer: Optimizer) -> bool:
    """Whether finite gradients can give bad weights, even long after the first update."""
    for group in optimizer.param_groups:
        eps, rate = group.get("eps"), group.get("lr")
        if isinstance(rate, float) and not math.isfinite(rate):
            return True
        weights = [p for p in group["params"] if p.grad is not None]
        state = [each for p in weights[:1] for each in state_of(optimizer, p).values()]
        types = {each.dtype for each in (*weights, *state) if each.is_floating_point()}
        if torch.float16 in types:
            return True
        if isinstance(eps, int | float) and any(eps < torch.finfo(t).tiny for t in types):
            return True
    return isinstance(optimizer, torch.optim.LBFGS)


class Backup:
    """Weights and their optimizer's state, from before an update."""

    def __init__(self, optimizer: Optimizer | None, weights: Tensors, on_host: bool) -> None:
        self._optimizer = optimizer
        self.weights = [p for p in weights if p.grad is not None]
        states = optimizer.state.items() if optimizer else ()
        self._states = {p: {k: _shallow(v) for k, v in state.items()} for p, state in states}
        device = "cpu" if on_host else None
        self.copies = {t: local(t).detach().to(device, copy=True) for t in self.tensors()}

    def tensors(self) -> Tensors:
        return [t for p in self.weights for t in (p, *state_of(self._optimizer, p).values())]

    def restore(self) -> None:
        for tensor, values in self.copies.items():
            local(tensor).detach().copy_(values)
        if self._optimizer:
            self._optimizer.state.clear()
            self._optimizer.state.update(self._states)


def _shallow(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, list) else value
