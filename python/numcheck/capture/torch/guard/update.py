"""Judging one update of the weights: before it if that is enough, and otherwise after it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from .checks import Ranks, Tensors, flaw_of, local, norms_of, state_of

# The optimizer's state is checked once in so many steps, a slice in each.
SLICES = 16
# From the first cause to the last. A rank that has only a later one got it from another rank.
KINDS = ("loss", "gradient", "update", "state")


class Harm(NamedTuple):
    kind: str
    flaw: str
    tensor: torch.Tensor
    weight: torch.Tensor | None = None
    # In the optimizer's state.
    key: str = ""


class Verdict(NamedTuple):
    """All ranks must stop. This one may have no harm of its own."""

    harm: Harm | None
    received: bool = False


def _may_spoil(optimizer: Optimizer) -> bool:
    """Whether finite gradients can give bad weights, even long after the first update."""
    for group in optimizer.param_groups:
        eps, rate = group.get("eps"), group.get("lr")
        weights = [p for p in group["params"] if p.requires_grad]
        state = [each for p in weights[:1] for each in state_of(optimizer, p).values()]
        types = [t for t in {each.dtype for each in (*weights, *state)} if t.is_floating_point]
        is_lost = isinstance(eps, int | float) and any(eps < torch.finfo(t).tiny for t in types)
        if is_lost or torch.float16 in types or (type(rate) is float and not math.isfinite(rate)):
            return True
    return isinstance(optimizer, torch.optim.LBFGS)


class Update:
    """With no `optimizer`, the script changes the weights itself."""

    def __init__(
        self, optimizer: Optimizer | None, weights: Tensors, losses: Tensors, scaler: Any
    ) -> None:
        self.optimizer, self._weights = optimizer, weights
        self._losses, self._scaler = losses, scaler
        self._gradients = {p: p.grad for p in weights if p.grad is not None}
        self._copies: dict[torch.Tensor, torch.Tensor] | None = None

    @property
    def has_backup(self) -> bool:
        return self._copies is not None

    @property
    def scale(self) -> float | None:
        return None if self._scaler is None else float(self._scaler.get_scale())

    def before(self, step: int, ranks: Ranks, moved: set[int]) -> Verdict | None:
        """`moved` has the ids of the weights that were updated before. It waits once."""
        turn = self._weights[step % SLICES :: SLICES]
        state = [each for p in turn for each in state_of(self.optimizer, p).values()]
        self._ranks = ranks
        self._norms = norms_of([*self._losses, *self._gradients.values(), *state])
        # With a backup, the wait can come after the update.
        if self.optimizer and _may_spoil(self.optimizer):
            self._back_up(None)
            return None
        is_first = self.optimizer is not None and not moved.issuperset(map(id, self._gradients))
        doubt = ranks.doubt(self._norms, at_least=0.5 * is_first)
        if doubt == 1:
            if verdict := self._judge():
                return verdict
            is_skipped = self._scaler and any(map(flaw_of, self._gradients.values()))
            if ranks.largest(bool(is_skipped)):
                return None
        # Where the norm overflowed, so may the optimizer's squares. The device may have no room.
        if doubt:
            moved.update(map(id, self._gradients))
            self._back_up("cpu")
        return None

    def after(self) -> Verdict | None:
        if self.has_backup and self._ranks.doubt(self._norms + norms_of(self._changing())):
            return self._judge()
        return None

    def _changing(self) -> Tensors:
        return [t for p in self._gradients for t in (p, *state_of(self.optimizer, p).values())]

    def _back_up(self, device: str | None) -> None:
        self._copies = {t: local(t).detach().to(device, copy=True) for t in self._changing()}
        states = self.optimizer.state.items() if self.optimizer else ()
        self._states = {p: dict(state) for p, state in states}

    def _restore(self) -> None:
        for tensor, values in (self._copies or {}).items():
            if local(tensor).shape == values.shape:
                local(tensor).detach().copy_(values)
        if self.optimizer and self.has_backup:
            self.optimizer.state.clear()
            self.optimizer.state.update(self._states)

    def first_harm(self) -> Harm | None:
        return next((each for each in self._suspects() if each.flaw), None)

    def _suspects(self) -> Iterator[Harm]:
        yield from (Harm("loss", flaw_of(loss), loss) for loss in self._losses)
        copies = self._copies or {}
        weights = [
            Harm("update", flaw_of(p, copies[p]), p, p) for p in self._weights if p in copies
        ]
        # With no optimizer, only the weights tell whether the script applied its gradients.
        is_applied = self.optimizer or any(each.flaw for each in weights)
        # Once the scale is below 1, overflow is no longer why the scaler skips.
        if is_applied and (self.scale or 0) < 1:
            for p, gradient in reversed(self._gradients.items()):
                yield Harm("gradient", flaw_of(gradient), gradient, p)
        yield from weights
        for p in self._weights:
            for key, each in state_of(self.optimizer, p).items():
                is_new = p in copies and not (each in copies and flaw_of(copies[each]))
                # An average of a weight that is -Inf on purpose is -Inf too.
                yield Harm("update" if is_new else "state", flaw_of(each, p), each, p, key)

    def _judge(self) -> Verdict | None:
        harm = self.first_harm()
        own = KINDS.index(harm.kind) if harm else len(KINDS)
        first = -self._ranks.largest(-own)
        if first == len(KINDS):
            return None
        harm = harm and harm._replace(tensor=harm.tensor.detach().clone())
        self._restore()
        return Verdict(harm, received=own > first)
