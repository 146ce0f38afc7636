"""A step as a dump: its tensors as frames, and a note of where each of them belongs."""

import ast
import linecache
import math
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from ....chain.sites import Line
from ....sink.frames import Frame, Item
from ..subclasses import is_wrapper
from ..values import can_capture, capture_weight
from .checks import flaw_of, local, parameters_of
from .moments import Moment, models_of
from .variables import MOST_ITEMS, NUMBERS, is_input

NOTE = "guard"
# A larger variable is a data set, which the script will load again.
LARGEST_VARIABLE = 1 << 30


def contents_of(model: nn.Module) -> dict[str, tuple[dict[str, Any], str]]:
    """Where its weights, buffers and plain attributes are held, by name."""
    places: dict[str, tuple[dict[str, Any], str]] = {}
    for name, module in model.named_modules():
        # The trace runs compiled models eagerly.
        parts = [part for part in name.split(".") if part not in ("", "_orig_mod")]
        own = vars(module)
        plain = [k for k, v in own.items() if k[0] != "_" and (type(v) in NUMBERS or is_input(v))]
        places |= {".".join([*parts, key]): (own, key) for key in plain}
        for holder in (module._parameters, module._buffers):
            places |= {
                ".".join([*parts, k]): (holder, k) for k, v in holder.items() if v is not None
            }
    return places


def _loop_bodies(lines: list[tuple[str, Line]]) -> dict[str, tuple[int, int]]:
    """For each frame out to the innermost loop, its first and last line before the moment."""
    bodies = {}
    for name, line in lines:
        try:
            nodes = ast.walk(ast.parse("".join(linecache.getlines(line.file))))
        except SyntaxError:
            continue
        blocks = [n for n in nodes if isinstance(n, ast.For | ast.While | ast.FunctionDef)]
        around = [n for n in blocks if n.lineno <= line.number <= (n.end_lineno or 0)]
        if around:
            bodies[name] = around[-1].body[0].lineno, line.number
            if not isinstance(around[-1], ast.FunctionDef):
                break
    return bodies


class SavedStep:
    def __init__(self, step: int, moments: list[Moment], optimizers: list[Optimizer]) -> None:
        self.frames: list[Frame] = []
        self._step = step
        # The tensors are held, so that no other gets the same id.
        self._names: dict[int, tuple[str, torch.Tensor]] = {}
        self._taken: set[str] = set()
        # The largest comes first, so its parts get their full names.
        models = sorted(models_of(moments), key=lambda model: -len(list(model.modules())))
        self._places = {id(model): place for place, model in enumerate(models)}
        self.note = {
            "step": step,
            "models": [self._model(model) for model in models],
            "optimizers": [self._optimizer(optimizer) for optimizer in optimizers],
            "moments": [
                self._moment(i, each, not (i and moments[i - 1].site))
                for i, each in enumerate(moments)
            ],
        }

    def name_of(self, weight: torch.Tensor | None) -> str:
        return self._names.get(id(weight), ("parameter", None))[0]

    def add(self, name: str, role: str | None, tensor: torch.Tensor, **keys: Any) -> str:
        """Only the tensor with `keys` counts as a finding. A mask among the inputs does not."""
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        value = capture_weight((tensor if tensor.is_sparse else local(tensor)).cpu(), True)
        item = Item(name, role, value, allowed=not keys, keys=keys)
        layer = name.rpartition(".")[0]
        if keys or not self.frames or self.frames[-1].layer != layer:
            self.frames.append(Frame(self._step, layer, None, 0))
        self.frames[-1].items.append(item)
        return name

    def _model(self, model: nn.Module) -> dict[str, Any]:
        held = {name: holder[key] for name, (holder, key) in contents_of(model).items()}
        return {name: self._encode(name, "weight", value) for name, value in held.items()}

    def _optimizer(self, optimizer: Optimizer) -> dict[str, Any]:
        weights = parameters_of([optimizer])
        groups = [{k: v for k, v in g.items() if k != "params"} for g in optimizer.param_groups]
        return {
            "class": type(optimizer).__name__,
            "groups": self._encode("param_groups", None, groups),
            "weights": self._encode("parameters", "weight", weights),
            "states": [
                self._encode(self.name_of(p), "weight", optimizer.state.get(p, {})) for p in weights
            ],
        }

    def _moment(self, place: int, moment: Moment, opens: bool) -> dict[str, Any]:
        values = moment.values.items()
        small = {k: v for k, v in values if getattr(v, "nbytes", 0) <= LARGEST_VARIABLE}
        # The replay then begins at the loop's top, so that the trace sees bad inputs being made.
        is_late = not moment.site or any(torch.is_tensor(v) and flaw_of(v) for v in small.values())
        return {
            "site": moment.site,
            "loop": _loop_bodies(moment.lines) if is_late and (opens or not moment.site) else {},
            "rng": self._encode(f"calls[{place}].rng", None, moment.rng),
            "values": self._encode(f"calls[{place}]", "input", small),
            "models": {k: self._places[id(m)] for k, m in moment.models.items()},
        }

    def _encode(self, name: str, role: str | None, value: Any) -> Any:
        """As JSON. What cannot be saved becomes None, and the replay keeps the script's own."""
        # As the words of NumPy's and Python's generators.
        is_long = isinstance(value, tuple) and len(value) > MOST_ITEMS
        if isinstance(value, np.ndarray) or (is_long and all(type(v) is int for v in value)):
            value = torch.tensor(np.asarray(value).tolist())
        if isinstance(value, torch.Tensor):
            if is_wrapper(local(value)) or not can_capture(name, value):
                return None
            if id(value) not in self._names:
                self._names[id(value)] = self.add(name, role, value), value
            facts = {"on_host": value.is_cpu, "is_part": local(value) is not value}
            return {"$tensor": self.name_of(value), "learns": value.requires_grad} | facts
        if isinstance(value, np.generic):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(k): self._encode(f"{name}.{k}", role, v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._encode(f"{name}[{i}]", role, each) for i, each in enumerate(value)]
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        return value if isinstance(value, str | int | float) else None
