"""The guard: it stops a run before a bad step spoils the weights, and saves that step."""

import contextlib
import functools
import os
import shlex
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from ....chain.evidence import Evidence, Stop
from ....sink.ranks import world_size
from .checks import Backup, Ranks, Tensors, flaw_of, may_spoil, norms_of, parameters_of, state_of
from .moments import Moment, models_of, random_state
from .saved import NOTE, SavedStep
from .training import Function, Training, aside
from .variables import calling_frames, variables_of, walk

# Later calls before a backward pass follow from these, and each costs a walk of the stack.
MOST_CALLS = 4
# A script may run backward passes for ever, and never update.
MOST_MOMENTS = 4096
# The optimizer's state is checked once in so many steps, a slice in each.
SLICES = 16
# From the first cause to the last. A rank that has only a later one got it from another rank.
KINDS = ("loss", "gradient", "update", "state")


class Harm(NamedTuple):
    kind: str
    flaw: str
    tensor: torch.Tensor
    weight: torch.Tensor | None = None
    # The key in the optimizer's state.
    key: str = ""


def _tensors_in(value: Any) -> Tensors:
    return [each.value for each in walk("", [value], [0], None) if torch.is_tensor(each.value)]


def _learning_in(frames: list[FrameType]) -> Tensors:
    """The tensors that need gradients in these frames' variables and models."""
    found: Tensors = []
    for frame in frames:
        with variables_of(frame) as variables:
            for _, value, _, _ in variables:
                found += value.parameters() if isinstance(value, nn.Module) else [value]
    return list(dict.fromkeys(t for t in found if torch.is_tensor(t) and t.requires_grad))


def _replay_command() -> str:
    main: Any = sys.modules["__main__"]
    module = getattr(main.__spec__, "name", "__mp_main__").removesuffix(".__main__")
    script = sys.argv[:1] if module in ("__main__", "__mp_main__") else ["-m", module]
    ranks = os.environ.get("LOCAL_WORLD_SIZE")
    python = f"torchrun --nproc-per-node {ranks}" if ranks else "python"
    return f"{python} -m numcheck --replay {{dump}} {shlex.join(script + sys.argv[1:])}"


class Guard(Training):
    def __init__(self, stop: Stop) -> None:
        super().__init__()
        self._stop, self._command = stop, _replay_command()
        self._step = 0
        # Calls whose graph is alive, and which no backward pass has reached. The graph owns them.
        self._open: weakref.WeakSet[Moment] = weakref.WeakSet()
        self._reached: list[Moment] = []
        self._moments: deque[Moment] = deque(maxlen=MOST_MOMENTS)
        self._losses: deque[torch.Tensor] = deque(maxlen=MOST_MOMENTS)
        self._unscaled: Tensors = []
        self._scaler: Any = None
        self._rng: dict[str, Any] | None = None
        # The gradients as the last backward pass left them.
        self._gradients: set[tuple[int, int]] = set()
        self._updated: set[int] = set()
        self._is_over = False
        self._has_moved: set[int] = set()
        self._backup: Backup | None = None
        self._norms: Tensors = []
        self.wrap(sys, "exit", self._exit)

    def before_call(self, module: nn.Module, arguments: dict[str, Any]) -> Function | None:
        self._end_own_update()
        if len(self._open) + len(self._reached) >= MOST_CALLS:
            return None
        moment = Moment(calling_frames(), random_state(), module, arguments)
        return functools.partial(self._tie_to_graph, moment)

    def _tie_to_graph(self, moment: Moment, output: Any) -> None:
        """So a call that leads to no loss, as in validation, is no part of the step."""

        def reach(_: Any) -> None:
            if moment in self._open:
                self._open.discard(moment)
                self._reached.append(moment)

        self._open.add(moment)
        for tensor in _tensors_in(output):
            # A view that is changed in place gets another node.
            for each in (tensor, tensor._base):
                if each is not None and each.grad_fn is not None:
                    each.grad_fn.register_prehook(reach)

    def before_scaling(self, scaler: Any, loss: Any) -> None:
        self._scaler = scaler
        # A gradient penalty brings the scaler's own overflow into the second loss that it scales.
        self._unscaled = self._unscaled or [
            t.detach() for t in _tensors_in(loss) if t.requires_grad
        ]

    def before_backward(self, loss: Any) -> None:
        self._end_own_update()
        was_dropped = bool(self._gradients) and self._gradients.isdisjoint(self._marks())
        if self._is_over or was_dropped:
            # The script has skipped a step itself, if it cleared the gradients with no update.
            self._step += not self._is_over
            self._forget_step()
        losses = self._unscaled or _tensors_in(loss)
        self._losses += [each.detach().clone() for each in losses if each.numel() == 1]
        self._unscaled = []

    def after_backward(self) -> None:
        # The variables stand in for calls that were not seen, as in a step that is compiled whole.
        frames = [] if self._reached else calling_frames()
        self._add_calls(self._reached)
        self._moments.append(Moment(frames, self._rng if frames else None))
        self._gradients, self._rng = self._marks(), random_state()
        if not self.optimizers:
            self._begin(None, [t for t in _learning_in(calling_frames()) if t.is_leaf])

    def _forget_step(self) -> None:
        self._is_over = False
        self._moments.clear()
        self._losses.clear()

    def _add_calls(self, calls: list[Moment]) -> None:
        if calls and self._is_over:
            self._forget_step()
        self._moments += sorted(calls, key=lambda moment: moment.time)
        self._reached = []

    def _marks(self) -> set[tuple[int, int]]:
        gradients = (p.grad for p in parameters_of(self.optimizers))
        return {(id(each), each._version) for each in gradients if each is not None}

    def before_update(self, optimizer: Optimizer) -> None:
        # The gradients may have come from torch.autograd.grad.
        self._add_calls(self._reached)
        self._begin(optimizer, parameters_of([optimizer]))

    def _begin(self, optimizer: Optimizer | None, weights: Tensors) -> None:
        if id(optimizer) in self._updated:
            self._step += 1
            self._updated.clear()
        self._updated.add(id(optimizer))
        self._is_over = True
        self._optimizer, self._weights = optimizer, weights
        self._ranks = Ranks(weights, models_of(self._moments))
        moving = [p for p in weights if p.grad is not None]
        turn = weights[self._step % SLICES :: SLICES]
        state = [each for p in turn for each in state_of(optimizer, p).values()]
        self._norms = norms_of([*self._losses, *(p.grad for p in moving), *state])
        self._backup = None
        # With a backup, the one wait can come after the update.
        if optimizer and may_spoil(optimizer):
            self._backup = Backup(optimizer, weights, on_host=False)
            return
        is_finite = self._ranks.are_finite(self._norms)
        if not is_finite:
            self._judge(has_run=False)
            if self._loss_scale() is not None and any(flaw_of(p.grad) for p in moving):
                return
        # An update is tried if it is a weight's first, or if the gradients' squares may overflow.
        if not is_finite or (optimizer and not self._has_moved.issuperset(map(id, moving))):
            self._has_moved.update(map(id, moving))
            self._backup = Backup(optimizer, weights, on_host=True)

    def after_update(self, optimizer: Optimizer | None) -> None:
        if self._backup and not self._ranks.are_finite(
            self._norms + norms_of(self._backup.tensors())
        ):
            self._judge(has_run=True)
        self._backup = None

    def _end_own_update(self) -> None:
        """With no torch.optim, only the weights tell whether bad gradients were applied."""
        if self._backup and self._optimizer is None:
            self.after_update(None)

    def _loss_scale(self) -> float | None:
        return None if self._scaler is None else float(self._scaler.get_scale())

    def _harms(self, has_run: bool) -> Iterator[Harm]:
        yield from (Harm("loss", flaw_of(loss), loss) for loss in self._losses)
        copies = self._backup.copies if self._backup and has_run else {}
        is_applied = self._optimizer or any(flaw_of(t, old) for t, old in copies.items())
        # Once the scale is below 1, overflow is no longer why the scaler skips.
        if is_applied and ((scale := self._loss_scale()) is None or scale < 1):
            for p in reversed(self._weights):
                if p.grad is not None:
                    yield Harm("gradient", flaw_of(p.grad), p.grad, p)
        for p in self._weights:
            if p in copies:
                yield Harm("update", flaw_of(p, copies[p]), p, p)
        for p in self._weights:
            for key, each in state_of(self._optimizer, p).items():
                # An average of a weight that is -Inf on purpose is -Inf too.
                kind = "update" if p in copies and not flaw_of(copies.get(each, p)) else "state"
                yield Harm(kind, flaw_of(each, p), each, p, key)

    def _judge(self, has_run: bool) -> None:
        harm = next((each for each in self._harms(has_run) if each.flaw), None)
        own = KINDS.index(harm.kind) if harm else len(KINDS)
        first = -self._ranks.largest(-own)
        if first < len(KINDS):
            self._stop(self._evidence(harm, received=own > first))

    def _evidence(self, harm: Harm | None, received: bool = False) -> Evidence:
        if harm and harm.kind == "update":
            harm = harm._replace(tensor=harm.tensor.detach().clone())
        if self._backup:
            self._backup.restore()
            self._backup = None
        for moment in reversed(self._moments):
            for buffer, values in moment.buffers:
                if buffer.shape == values.shape and not buffer.is_inference():
                    buffer.detach().copy_(values)
        optimizers = self.optimizers
        saved = SavedStep(self._step, list(self._moments), optimizers)
        text = f"another rank went bad in step {self._step}"
        if harm:
            name, role, subject, why = self._describe(harm, saved)
            text = f"{subject} is {harm.flaw} in step {self._step}"
            saved.add(name, role, harm.tensor, chain=0, harm=text, why=why, received=received)
        last = [place for place, each in enumerate(optimizers) if each is self._optimizer]
        facts = {"harm": text, "scale": self._loss_scale(), "last": last, "ranks": world_size()}
        advice = f"To find the operator and its line, run: {self._command}"
        if harm and harm.kind == "state":
            advice = "An earlier step or a checkpoint did this. Trace the run without --guard."
        return Evidence(text, saved.frames, received, [{NOTE: saved.note | facts}], advice)

    def _describe(self, harm: Harm, saved: SavedStep) -> tuple[str, str, str, str]:
        """The bad tensor's name, its role, what the answer calls it, and why."""
        kept = "the dump has the weights from before this step"
        if harm.weight is None:
            return "loss", "output", "loss", f"the forward pass made it or was given it; {kept}"
        name = ".".join(filter(None, (saved.name_of(harm.weight), harm.key)))
        subject = f"{'optimizer state' if harm.key else 'weight'} {name}"
        if harm.kind == "gradient":
            scale = "" if self._scaler is None else f", even at a loss scale of {self._loss_scale():g}"
            why = f"the backward pass made it from a finite loss{scale}; {kept}"
            return f"{name}.grad", "grad", f"the gradient of {name}", why
        if harm.kind == "update":
            return f"{name}[after]", "weight", subject, f"the update made it; {kept}"
        return f"{name}[found]", "weight", subject, "it was so before this step"

    def _own_stop(self, frames: list[FrameType]) -> Evidence | None:
        """The script gives up, perhaps since it saw a bad loss before any update could."""
        if self._is_over:
            self._forget_step()
            self._step, self._updated = self._step + 1, set()
        self._add_calls([*self._reached, *self._open])
        self._losses += [t.detach() for t in _learning_in(frames) if t.grad_fn and t.numel() == 1]
        self._optimizer = next(iter(self.optimizers), None)
        self._weights = parameters_of(self.optimizers[:1])
        harm = next((each for each in self._harms(False) if each.flaw), None)
        return harm and self._evidence(harm)

    def _exit(self, exit: Function, status: Any = None) -> None:
        if status and (evidence := aside(self._own_stop, calling_frames())):
            self._stop(evidence)
        exit(status)

    def harm_at_end(self, error: BaseException | None) -> Evidence | None:
        with contextlib.suppress(SystemExit):
            aside(self._end_own_update)
        if error is None:
            return None
        evidence: Evidence | None = aside(
            self._own_stop, [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        )
        return evidence
