"""The runs that a reference and a comparison are made of."""

import contextlib
import itertools
from typing import Any, NamedTuple

import torch
from torch import nn

from .choices import Choices
from .isolation import cast, isolated
from .rounding import PRECISIONS, Rounding


class Call(NamedTuple):
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, model: Any, args: Any, kwargs: Any) -> "Call":
        if not isinstance(model, nn.Module):
            raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        if isinstance(args, dict) or hasattr(args, "keys"):
            raise TypeError("args takes a tuple or one tensor; give a dict as kwargs")
        return cls(
            model, tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs or {})
        )

    def run(
        self, recording: Any, rounding: Rounding | None = None, choices: Choices | None = None
    ) -> None:
        """Floating inputs take the model's type, and all inputs go to its device."""
        held = list(itertools.chain(self.model.parameters(), self.model.buffers()))
        dtype = next((x.dtype for x in held if x.is_floating_point() and x.itemsize > 1), None)

        def prepare(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.to(held[0].device) if held else tensor
            tensor = cast(tensor, dtype) if dtype and tensor.is_floating_point() else tensor
            return rounding.input(tensor) if rounding else tensor

        arguments = self.args, self.kwargs
        with contextlib.ExitStack() as stack:
            args, kwargs = stack.enter_context(
                isolated(self.model, arguments, prepare, rounding.weight if rounding else None)
            )
            stack.enter_context(recording)
            for mode in (rounding and rounding.applied(), choices):
                if mode is not None:
                    stack.enter_context(mode)
            self.model(*args, **kwargs)


def _uses_tf32(model: nn.Module) -> bool:
    """PyTorch allows it in convolutions by default."""
    if not any(weight.is_cuda for weight in model.parameters()):
        return False
    convolves = any(isinstance(m, nn.modules.conv._ConvNd | nn.RNNBase) for m in model.modules())
    try:
        return bool(
            torch.backends.cuda.matmul.allow_tf32 or (convolves and torch.backends.cudnn.allow_tf32)
        )
    except RuntimeError:
        # These two cannot be read once tf32 has been set through fp32_precision.
        return True


def precision_of(types: set[str], *models: nn.Module) -> str:
    """The coarsest among `types`, which are named as in safetensors."""
    names = [name for name in PRECISIONS if name.upper() in types]
    coarsest = names[-1] if names else "f32"
    return "tf32" if coarsest == "f32" and any(map(_uses_tf32, models)) else coarsest
