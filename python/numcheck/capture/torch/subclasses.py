"""The ordinary tensor behind a tensor subclass, which may support few operations or none."""

import warnings
from typing import Any

import torch

Named = list[tuple[str, torch.Tensor]]
_warned_of: set[type] = set()


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Other subclasses hold their values as any tensor does."""
    kind: Any = type(tensor)
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def inner_tensors(tensor: Any) -> Named:
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
    parts = [(name, getattr(tensor, name, None)) for name in names]
    return [(name, part) for name, part in parts if isinstance(part, torch.Tensor)]


def _unwrap_once(tensor: Any) -> torch.Tensor | None:
    """In this order: a DTensor, a collective's result, torchao's types, and a mere cover."""
    for method in ("to_local", "wait", "dequantize", "get_original_weight"):
        if getattr(type(tensor), method, None) is not getattr(torch.Tensor, method, None):
            values: torch.Tensor = getattr(tensor, method)()
            return values
    form = tensor.shape, tensor.dtype
    alike = [part for _, part in inner_tensors(tensor) if (part.shape, part.dtype) == form]
    return alike[0] if len(alike) == 1 else None


def unwrap(tensor: torch.Tensor) -> torch.Tensor | None:
    """Its values outside autograd, or None if it does not give them."""
    with torch._C.DisableTorchFunctionSubclass():
        if not is_wrapper(tensor) or tensor.is_nested:
            return tensor.detach()
    try:
        with torch.no_grad():
            inner = _unwrap_once(tensor)
    # This runs another library's code, whose failure must not end the user's run.
    except Exception:
        return None
    return None if inner is None or inner is tensor else unwrap(inner)


def warn_of_unreadable(tensor: torch.Tensor, name: str | None = None) -> None:
    kind = type(tensor)
    if kind not in _warned_of:
        _warned_of.add(kind)
        example = f", such as {name}" if name else ""
        text = f"numcheck: it cannot read a {kind.__name__}, and leaves all of them out{example}"
        warnings.warn(text, stacklevel=1)
