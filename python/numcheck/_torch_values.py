"""Capturing PyTorch tensors without waiting for their device."""

import math
from typing import Any

import torch

from ._frames import DTYPES, Value


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return (tensor.to_dense() if tensor.layout != torch.strided else tensor).detach()


def _for_arithmetic(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.is_floating_point() and tensor.element_size() > 1 else tensor.float()


def can_capture(tensor: torch.Tensor) -> bool:
    return str(tensor.dtype).removeprefix("torch.") in DTYPES and not (
        tensor.is_meta or tensor.is_nested
    )


class _Described:
    witness: torch.Tensor | None = None

    def __init__(self, tensor: torch.Tensor) -> None:
        self.dtype, self.shape = (
            DTYPES[str(tensor.dtype).removeprefix("torch.")],
            list(tensor.shape),
        )
        self.nbytes = 0

    def is_stale(self) -> bool:
        return False

    def settled(self) -> Any:
        return self

    def stats(self) -> dict[str, Any] | None:
        return None

    def bytes(self) -> memoryview:
        raise TypeError("only figures were kept")


class _Copy(_Described):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor)
        self._tensor = tensor.clone(memory_format=torch.contiguous_format)
        self.nbytes = tensor.nbytes
        self.witness = _for_arithmetic(self._tensor).sum(dtype=torch.float32)

    def bytes(self) -> memoryview:
        return memoryview(self._tensor.cpu().reshape(-1).view(torch.uint8).numpy())

    def is_abnormal(self, may_be_mask: bool) -> bool:
        values = _for_arithmetic(self._tensor)
        if values.isfinite().all():
            return False
        return not (
            may_be_mask and (values == 0).any() and ((values == 0) | values.isneginf()).all()
        )


class _Weight(_Described):
    """A parameter is copied only if it is written. By then the optimizer may have changed it."""

    def __init__(self, parameter: torch.Tensor, has_changed: Any) -> None:
        super().__init__(parameter)
        self._parameter, self._version, self._has_changed = (
            parameter,
            parameter._version,
            has_changed,
        )

    def is_stale(self) -> bool:
        return bool(self._parameter._version != self._version or self._has_changed())

    def settled(self) -> Value:
        return _Copy(self._parameter)

    def is_abnormal(self, may_be_mask: bool) -> bool:
        return False


class _Figures(_Described):
    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor)
        values = _for_arithmetic(tensor)
        self._figures = torch.stack([*values.aminmax(), torch.linalg.vector_norm(values)]).double()
        self.witness = (self._figures[0] + self._figures[1]).float()

    def stats(self) -> dict[str, Any]:
        least, most, l2 = self._figures.tolist()
        stats = {
            name: value if math.isfinite(value) else str(value)
            for name, value in [("min", least), ("max", most)]
        }
        if not math.isnan(most):
            absent = {"nan": True, "pos_inf": most < math.inf, "neg_inf": least > -math.inf}
            stats |= {name: 0 for name, is_absent in absent.items() if is_absent}
        return stats | ({"l2": l2} if math.isfinite(l2) else {})

    def is_abnormal(self, may_be_mask: bool) -> bool:
        least, most, _ = self._figures.tolist()
        return not (math.isfinite(most) and (math.isfinite(least) or (may_be_mask and most == 0)))


def capture(tensor: torch.Tensor, keep_values: bool) -> Value:
    tensor = _plain(tensor)
    with torch.autocast(tensor.device.type, enabled=False):
        return _Copy(tensor) if keep_values or tensor.numel() == 0 else _Figures(tensor)


def borrow(parameter: torch.Tensor, has_changed: Any) -> Value:
    return _Weight(_plain(parameter), has_changed)


def are_finite(witnesses: list[torch.Tensor]) -> list[bool]:
    device = witnesses[0].device
    return list(torch.stack([witness.to(device) for witness in witnesses]).isfinite().tolist())
