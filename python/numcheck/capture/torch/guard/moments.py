"""What the guard keeps of a call or a backward pass, in case its step goes bad."""

import itertools
import random
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from .variables import NUMBERS, is_input, is_plain, line_of, name_of, variables_of, walk

# Smaller tensors are copied, since the step may change them in place. Others are only held.
LARGEST_COPY = 1 << 18
_times = itertools.count()


def random_state() -> dict[str, Any]:
    state = {"torch": torch.get_rng_state(), "python": random.getstate()}
    state["numpy"] = np.random.get_state()
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(tuple(state["numpy"]))
    if "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"])


def site_of_call(frames: list[FrameType]) -> list[str]:
    """Tells a call from the script's others. It has no line numbers, which an edit would shift."""
    return [line_of(frame).text for frame in frames[:1]] + [name_of(frame) for frame in frames]


class Moment:
    """A module's call, or a backward pass if `module` is None."""

    def __init__(
        self,
        frames: list[FrameType],
        rng: dict[str, Any] | None,
        module: nn.Module | None = None,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        self.site = None if module is None else site_of_call(frames)
        self.lines = [(name_of(frame), line_of(frame)) for frame in frames]
        self.rng, self.time = rng, next(_times)
        self.values: dict[str, Any] = {}
        self.models: weakref.WeakValueDictionary[str, nn.Module] = weakref.WeakValueDictionary()
        # BatchNorm's statistics are spoiled in the forward pass, before any check.
        self.buffers: list[tuple[torch.Tensor, torch.Tensor]] = []
        if module is not None:
            self.models["module"] = module
            small = (b for b in module.buffers() if is_plain(b) and b.nbytes <= LARGEST_COPY)
            self.buffers = [(buffer, buffer.detach().clone()) for buffer in small]
        found = list(walk("", arguments, arguments or (), None))
        for frame in reversed(frames):
            with variables_of(frame) as variables:
                found += variables
        kept: dict[int, torch.Tensor] = {}
        for path, value, _, _ in found:
            if type(value) in NUMBERS:
                self.values[path] = value
            elif isinstance(value, nn.Module):
                self.models[path] = value
            elif is_input(value):
                if id(value) not in kept:
                    alias = value.detach()
                    kept[id(value)] = alias.clone() if alias.nbytes <= LARGEST_COPY else alias
                self.values[path] = kept[id(value)]

    def restore_buffers(self) -> None:
        for buffer, values in self.buffers:
            if buffer.shape == values.shape and not buffer.is_inference():
                buffer.detach().copy_(values)


def models_of(moments: Iterable[Moment]) -> list[nn.Module]:
    return list({id(m): m for moment in moments for m in moment.models.values()}.values())
