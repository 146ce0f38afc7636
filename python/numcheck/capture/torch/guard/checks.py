"""Checking many tensors, on all ranks, with one wait for the device."""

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
        self._device = weights[0].device if weights else torch.device("cpu")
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
        for group in self._groups:
            # FSDP may keep the weights on the host, which NCCL does not reach.
            types = [device.type for device in group._device_types]
            device = self._device if self._device.type in types else types[0]
            value = torch.as_tensor(value, dtype=torch.float32, device=device)
            dist.all_reduce(value, dist.ReduceOp.MAX, group)
        return float(value)

    def doubt(self, norms: Tensors, at_least: float = 0) -> float:
        """1 if any rank has a norm that is not finite. Its values may still be."""
        device = next((norm.device for norm in norms if not norm.is_cpu), "cpu")
        total = sum((n if n.is_cpu else n.to(device) for n in norms), torch.zeros((), device="cpu"))
        return self.largest((~total.isfinite()).float().clamp(min=at_least))
