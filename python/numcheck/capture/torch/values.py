"""Capturing PyTorch tensors without waiting for their device."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from ...sink.frames import DTYPES, Value
from .subclasses import Named, inner_tensors, is_wrapper, unwrap, warn_of_unreadable
from .unseen import unseen

_readable: dict[tuple[type, ...], bool] = {}


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _plain(given: torch.Tensor) -> torch.Tensor | None:
    """The local, dense values of a tensor, outside autograd."""
    tensor = unwrap(given)
    if tensor is None or tensor.is_meta:
        return None
    if tensor.is_nested:
        return torch.cat([part.reshape(-1) for part in tensor.unbind()])
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def for_arithmetic(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point():
        return tensor if tensor.element_size() > 1 else tensor.float()
    if tensor.dtype.is_signed:
        return tensor
    return tensor.long() if tensor.element_size() < 8 else tensor.double()


def _extremes(values: torch.Tensor) -> dict[str, Any]:
    return dict(zip(("min", "max"), values.aminmax(), strict=True))


def _norm(values: torch.Tensor) -> torch.Tensor:
    """Row by row, since one f32 sum over millions of values loses three digits."""
    wide = torch.float64 if values.dtype == torch.float64 else torch.float32
    values = values if values.is_floating_point() else values.to(wide)
    rows = torch.linalg.vector_norm(values, dim=-1, dtype=wide)
    return torch.linalg.vector_norm(rows) if rows.dim() else rows


def _mask_figures(values: torch.Tensor) -> dict[str, Any]:
    hidden = values.isneginf()
    return {
        "neg_inf": hidden.sum(),
        "finite_min": values.masked_fill(hidden, 0).min(),
        "abs_min_nonzero": -values.masked_fill(values == 0, -torch.inf).max(),
    }


def abs_max(tensor: torch.Tensor) -> Any:
    """A scalar on its device, and NaN if any value is."""
    with unseen():
        values = _plain(tensor)
        if values is None or not values.numel():
            return 0
        return torch.stack(for_arithmetic(values).aminmax()).abs().max()


def is_capturing_graph() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def has_memory(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return not (tensor.is_meta or torch.nn.parameter.is_lazy(tensor))


def _has_known_type(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return tensor.is_quantized or dtype_name(tensor) in DTYPES


def _is_readable(tensor: torch.Tensor) -> bool:
    """It is tried once for each kind of wrapper, since dequantizing takes long."""
    if not is_wrapper(tensor):
        return True
    kind = type(tensor), *(type(part) for _, part in inner_tensors(tensor))
    if kind not in _readable:
        with unseen():
            values = unwrap(tensor)
        _readable[kind] = values is not None and _has_known_type(values)
    return _readable[kind]


def can_capture(name: str, tensor: torch.Tensor) -> bool:
    """It warns of a tensor that has values which it cannot read."""
    if not has_memory(tensor):
        return False
    if not _is_readable(tensor):
        warn_of_unreadable(tensor, name)
        return False
    known = is_wrapper(tensor) or _has_known_type(tensor)
    if not known:
        warnings.warn(f"numcheck: it leaves out {name}, whose type is {tensor.dtype}", stacklevel=1)
    return known


def readable_parts(tensors: Named) -> Named:
    """A wrapper that does not give its values is replaced by the tensors that it holds."""
    parts: Named = []
    for name, tensor in tensors:
        if has_memory(tensor) and not _is_readable(tensor) and (inner := inner_tensors(tensor)):
            parts += readable_parts([(f"{name}.{key}", part) for key, part in inner])
        elif can_capture(name, tensor):
            parts.append((name, tensor))
    return parts


class _Unread(Value):
    def __init__(self) -> None:
        super().__init__("float32", [])

    def settled(self) -> None:
        return None


class _OnDevice(Value):
    @staticmethod
    def on_host(scalars: list[Any]) -> list[Any]:
        return on_host(scalars)


class _Copy(_OnDevice):
    def __init__(self, tensor: torch.Tensor, checked: bool) -> None:
        super().__init__(dtype_name(tensor), list(tensor.shape))
        self._tensor = tensor.clone(memory_format=torch.contiguous_format)
        self.nbytes = tensor.nbytes
        if checked and self.nbytes and (tensor.is_floating_point() or tensor.is_complex()):
            self.figures = _extremes(for_arithmetic(self._tensor))

    def add_mask_figures(self) -> None:
        with unseen():
            self.figures |= _mask_figures(for_arithmetic(self._tensor))

    def bytes(self) -> memoryview:
        # The writer asks more than once for a weight's, and the device's copy is no longer needed.
        with unseen():
            self._tensor = self._tensor.cpu()
            return memoryview(self._tensor.reshape(-1).view(torch.uint8).numpy())


class _Figures(_OnDevice):
    has_values = False

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(dtype_name(tensor), list(tensor.shape))
        values = for_arithmetic(tensor)
        self.figures = _extremes(values) | {"l2": _norm(values)}
        # Kept until the check, which looks again if the extremes are those of a mask.
        self._values = values if values.dim() > 1 and not tensor.is_complex() else None
        self.nbytes = 0 if self._values is None else values.nbytes

    def add_mask_figures(self) -> None:
        if self._values is not None:
            with unseen():
                self.figures |= _mask_figures(self._values)

    def settled(self) -> Value:
        self._values = None
        return self


def _version(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return 0 if tensor.is_inference() else int(tensor._version)


class _Borrowed(Value):
    """A weight is copied only if it is written. By then the optimizer may have changed it."""

    def __init__(self, weight: torch.Tensor, has_changed: Callable[[], bool]) -> None:
        super().__init__("float32", [])
        self._weight, self._version, self._has_changed = weight, _version(weight), has_changed

    def settled(self) -> Value | None:
        if _version(self._weight) != self._version or self._has_changed():
            return None
        return capture_weight(self._weight, keep_values=True).settled()


def _shard_of(tensor: Any) -> int | str | None:
    """A DTensor's placement, if it is a plain one over all the ranks."""
    placements = getattr(tensor, "placements", [])
    if len(placements) != 1 or tensor.device_mesh.size() != torch.distributed.get_world_size():
        return None
    [placement] = placements
    kind = type(placement).__name__
    if kind == "Shard":
        return int(placement.dim)
    if kind == "Partial" and placement.reduce_op == "sum":
        return "sum"
    return "replica" if kind == "Replicate" else None


def _capture(tensor: torch.Tensor, keep_values: bool, checked: bool) -> Value:
    with unseen():
        local = _plain(tensor)
        if local is None or not _has_known_type(local):
            warn_of_unreadable(tensor)
            return _Unread()
        value = _Copy(local, checked) if keep_values or local.numel() == 0 else _Figures(local)
    value.shard = _shard_of(tensor)
    return value


def capture(tensor: torch.Tensor, keep_values: bool) -> Value:
    return _capture(tensor, keep_values, checked=True)


def capture_weight(tensor: torch.Tensor, keep_values: bool) -> Value:
    """A copy is not checked, since a bad weight shows in its layer's output."""
    return _capture(tensor, keep_values, checked=False)


def borrow_weight(tensor: torch.Tensor, has_changed: Callable[[], bool]) -> Value:
    return _Borrowed(tensor, has_changed)


def on_host(scalars: list[Any]) -> list[Any]:
    """Python numbers for tensors' scalars, with one wait for each device and type."""
    groups: dict[Any, list[int]] = {}
    numbers = list(scalars)
    with unseen():
        for place, scalar in enumerate(scalars):
            if isinstance(scalar, torch.Tensor):
                groups.setdefault((scalar.device, scalar.dtype), []).append(place)
        for places in groups.values():
            fetched = torch.stack([scalars[place] for place in places]).tolist()
            for place, number in zip(places, fetched, strict=True):
                numbers[place] = number
    return numbers
