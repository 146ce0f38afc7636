"""Putting a saved step's weights, optimizer state and inputs in the place of the script's own."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ....sink.reader import Dump
from ..pins import load
from .checks import flaw_of, local, parameters_of
from .saved import contents_of
from .variables import NUMBERS, Variable, is_input


class Misfit(Exception):
    """The script is not the one that left the dump."""


def _is_tensor(saved: Any) -> bool:
    return isinstance(saved, dict) and "$tensor" in saved


def _is_as_good(own: torch.Tensor, saved: torch.Tensor) -> bool:
    """The script's own tensor stays if it can, since the trace knows who made its bad values."""
    if (own.shape, own.dtype) != (saved.shape, saved.dtype):
        return False
    saved = saved.to(own.device)
    if not flaw_of(saved):
        return bool(torch.equal(own, saved))
    # A frozen layer need not round the same way twice.
    return bool(torch.isclose(own, saved, rtol=1e-2, atol=1e-3, equal_nan=True).all())


class Restorer:
    def __init__(self, dump: Dump, note: dict[str, Any]) -> None:
        self._dump, self._note = dump, note
        self._lines = {line["name"]: line for line in dump.tensors}
        self._models_done: set[int] = set()

    def decode(self, saved: Any) -> Any:
        """What `SavedStep` encoded."""
        if _is_tensor(saved):
            return load(self._dump.locate(self._lines[saved["$tensor"]]))
        if isinstance(saved, list):
            return [self.decode(each) for each in saved]
        if not isinstance(saved, dict):
            return saved
        if "$float" in saved:
            return float(saved["$float"])
        return {key: self.decode(each) for key, each in saved.items()}

    def variables(self, moment: dict[str, Any], found: Iterable[Variable], early: bool) -> None:
        """If `early`, the script is still preparing them, and may yet compute the bad ones."""
        for path, own, holder, key in found:
            if isinstance(own, nn.Module) and path in moment["models"]:
                self.model(moment["models"][path], own)
            elif not early:
                self._input(holder, key, moment["values"].get(path))
            elif is_input(own) and _is_tensor(saved := moment["values"].get(path)):
                values = self.decode(saved)
                if (own.dim(), own.dtype) == (values.dim(), values.dtype) and not flaw_of(values):
                    self._input(holder, key, saved)

    def _input(self, holder: Any, key: Any, saved: Any) -> None:
        own, value = holder[key], self.decode(saved)
        if type(own) in NUMBERS and type(value) in NUMBERS and not isinstance(holder, tuple):
            holder[key] = value
        elif is_input(own) and _is_tensor(saved) and not _is_as_good(own, value):
            # Every name for this tensor follows, and the data set that it is a view of stays.
            own.data = value.to(own.device)

    def model(self, place: int, model: nn.Module) -> None:
        if place in self._models_done:
            return
        self._models_done.add(place)
        own = contents_of(model)
        for name, saved in self._note["models"][place].items():
            if name in own:
                holder, key = own[name]
                if isinstance(holder[key], nn.Parameter) or (_is_tensor(saved) and saved["learns"]):
                    self._weight(holder[key], saved)
                else:
                    self._input(holder, key, saved)
            elif _is_tensor(saved) and saved["learns"]:
                raise Misfit(f"its {type(model).__name__} has no {name}")
        torch.clear_autocast_cache()

    def _weight(self, weight: torch.Tensor, saved: Any) -> None:
        if saved is None:
            return
        own, values = local(weight).detach(), self.decode(saved)
        if (own.shape, own.dtype) != (values.shape, values.dtype):
            now, then = (f"{each.dtype} {list(each.shape)}" for each in (own, values))
            raise Misfit(f"{saved['$tensor']} is {now} here, and {then} in the dump")
        if not _is_as_good(own, values):
            own.copy_(values)
        if weight.is_leaf:
            weight.requires_grad_(saved["learns"])

    def optimizers(self, own: list[Optimizer]) -> Optimizer | None:
        """Returns the one whose update ends the step."""
        last, unused = None, list(own)
        for place, saved in enumerate(self._note["optimizers"]):
            form = saved["class"], len(saved["weights"])
            alike = [o for o in unused if (type(o).__name__, len(parameters_of([o]))) == form]
            if alike:
                unused.remove(alike[0])
                self._optimizer(alike[0], saved)
            if place in self._note["last"]:
                if not alike:
                    raise Misfit(f"it has no {form[0]} optimizer of {form[1]} parameters")
                last = alike[0]
        return last

    def _optimizer(self, optimizer: Optimizer, saved: dict[str, Any]) -> None:
        for group, options in zip(optimizer.param_groups, saved["groups"], strict=False):
            for key, value in self.decode(options).items():
                if torch.is_tensor(group.get(key)) and torch.is_tensor(value):
                    group[key].copy_(value)
                elif value is not None:
                    group[key] = tuple(value) if isinstance(group.get(key), tuple) else value
        weights = parameters_of([optimizer])
        for weight, values, state in zip(weights, saved["weights"], saved["states"], strict=True):
            self._weight(weight, values)
            optimizer.state[weight] = {k: self._state(weight, each) for k, each in state.items()}

    def _state(self, weight: torch.Tensor, saved: Any) -> Any:
        value = self.decode(saved)
        if not _is_tensor(saved):
            return value
        if not saved["is_part"]:
            return value if saved["on_host"] else value.to(weight.device)
        whole = torch.zeros_like(weight, dtype=value.dtype)
        local(whole).copy_(value)
        return whole
