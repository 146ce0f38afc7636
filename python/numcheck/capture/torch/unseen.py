"""Hiding numcheck's own tensor operations from whatever watches or changes the model's."""

from typing import Any

import torch

_C: Any = torch._C


class unseen:
    """A context without dispatch modes, function modes, autocast and torch.func's transforms.

    Selective checkpointing, for one, counts the operators that it sees, and would hand the model a
    copy that numcheck made. The modes are taken off their stacks, since switching Python's dispatch
    off would also switch off tensor subclasses.
    """

    __slots__ = ("_dispatch_modes", "_function_modes", "_guards")

    def __enter__(self) -> None:
        self._dispatch_modes = [
            _C._pop_torch_dispatch_stack(None) for _ in range(_C._len_torch_dispatch_stack())
        ]
        self._function_modes = [
            _C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())
        ]
        self._guards = [_C._DisableAutocast()] if _C._is_any_autocast_enabled() else []
        if _C._are_functorch_transforms_active():
            self._guards.append(_C._DisableFuncTorch())
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *error: Any) -> None:
        while self._guards:
            self._guards.pop().__exit__(*error)
        for mode in reversed(self._function_modes):
            _C._push_on_torch_function_stack(mode)
        for mode in reversed(self._dispatch_modes):
            _C._push_on_torch_dispatch_stack(mode)
