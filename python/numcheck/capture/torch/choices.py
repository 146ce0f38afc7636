"""Pinning what topk, sort and argmax choose, since rounding decides a near tie either way."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...sink.reader import Dump, Line

CHOOSERS = (torch.ops.aten.topk, torch.ops.aten.sort, torch.ops.aten.argmax, torch.ops.aten.max)
# More would not fit a line of the manifest.
MOST_INDICES = 1 << 20
# Two scores are tied if they are this many times the measured noise apart, or less.
TIE_MARGIN = 4

# The number of rows, of scores in each and of those chosen, and how many such calls came before.
Key = tuple[int, ...]


@dataclass
class Choice:
    indices: torch.Tensor
    slack: float = 0
    # The chosen scores, while their noise is being measured.
    scores: torch.Tensor | None = None


class Choices(TorchDispatchMode):
    """Hands on the reference's indices in each row where they are as good as the model's own.

    Without `known` it only takes notes. To "force" is to hand them on in every row, and to
    "measure" is to widen each choice's slack as well.
    """

    def __init__(
        self,
        known: dict[Key, Choice] | None = None,
        task: Literal["pin", "force", "measure"] = "pin",
    ) -> None:
        super().__init__()
        self.known = {} if known is None else known
        self._learns, self._task = known is None, task
        self._calls: Counter[Key] = Counter()

    @classmethod
    def read(cls, dump: Dump) -> "Choices":
        stored = [header["choice"] for header in dump.headers if "choice" in header]
        return cls(
            {tuple(c["key"]): Choice(torch.tensor(c["indices"]), c["slack"]) for c in stored}
        )

    def lines(self) -> list[Line]:
        return [
            {
                "numcheck_manifest": 1,
                "choice": {"key": key, "slack": choice.slack, "indices": choice.indices.tolist()},
            }
            for key, choice in self.known.items()
        ]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket not in CHOOSERS or not args[0].is_floating_point():
            return result
        defaults = {each.name: each.default_value for each in func._schema.arguments}
        given = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
        scores, axis = args[0], given.get("dim")
        parts = result if isinstance(result, tuple) else (result,)
        if axis is None or scores.dim() == 0 or not 0 < parts[-1].numel() <= MOST_INDICES:
            return result
        # Views with the choices along the last axis, through which the results are changed.
        rows = [
            (x if x.dim() == scores.dim() else x.unsqueeze(axis)).movedim(axis, -1) for x in parts
        ]
        scores = scores.movedim(axis, -1).reshape(-1, scores.shape[axis])
        own = rows[-1].reshape(len(scores), -1)
        indices = self._choose(scores.double(), own, given.get("sorted", True))
        if len(rows) == 2:
            rows[0].copy_(scores.gather(1, indices).view(rows[0].shape))
        rows[-1].copy_(indices.view(rows[-1].shape))
        return result

    def _choose(self, scores: torch.Tensor, own: torch.Tensor, in_order: bool) -> torch.Tensor:
        kind = (*scores.shape, own.shape[1])
        key = (*kind, self._calls[kind])
        self._calls[kind] += 1
        if self._learns:
            self.known[key] = Choice(own.clone(), scores=scores.gather(1, own))
        if self._learns or key not in self.known:
            return own.clone()
        choice = self.known[key]
        indices = choice.indices.to(own.device)
        ours, theirs = scores.gather(1, own), scores.gather(1, indices)
        if self._task == "measure" and choice.scores is not None:
            noise = (theirs - choice.scores).nan_to_num(0, 0, 0).abs().max().item()
            choice.slack = max(choice.slack, TIE_MARGIN * noise)
        if not in_order:
            ours, theirs = ours.sort().values, theirs.sort().values
        slack = choice.slack if self._task == "pin" else math.inf
        tied = ((ours == theirs) | ((ours - theirs).abs() <= slack)).all(1, keepdim=True)
        return torch.where(tied, indices, own)
