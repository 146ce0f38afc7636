"""Running the step that the guard saved, in the place of the script's first step."""

import contextlib
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import nn
from torch.optim import Optimizer

from ....chain.evidence import Stop, Watch
from ....sink.ranks import own_rank, world_size
from ....sink.reader import Dump
from ..trace.steps import count_from
from .checkpoints import spare_checkpoints
from .moments import set_random_state, site_of_call
from .restore import Misfit, Restorer
from .saved import NOTE
from .training import Function, Training, aside
from .variables import calling_frames, name_of, variables_of, walk

FAILED = 2
# The script may run backward passes that the saved step lacks, as for another optimizer.
MOST_OTHER_PASSES = 64


def _say(text: str) -> None:
    print(f"numcheck: {text}", file=sys.stderr, flush=True)


class Replay(Training):
    """Before it gives up, it asks the `trace` whether that has seen harm after all."""

    def __init__(self, folder: Path, trace: Watch, stop: Stop) -> None:
        super().__init__()
        self._folder, self._watch, self._stop = folder, trace, stop
        self._note: dict[str, Any] = {}
        self._moments: deque[dict[str, Any]] = deque()
        self._has_begun = self._is_in_loop = self._has_scale = False
        self._last: Optimizer | None = None
        self._other_passes = 0
        spare_checkpoints(self, _say, self._fail)
        self._load(must=False)

    def _load(self, must: bool = True) -> None:
        """A spawned process learns its rank late, and its parent has no part."""
        if self._note:
            return
        try:
            dump = Dump(self._folder, own_rank())
        except FileNotFoundError:
            if must:
                self._fail(f"{self._folder} has no part for this process; start as many as before")
            return
        except ValueError:
            self._fail(f"{self._folder} is cut short or damaged")
        self._note = next((line[NOTE] for line in dump.headers if NOTE in line), {})
        if not self._note:
            self._fail(f"{self._folder} holds no saved step; give the folder that --guard wrote")
        self._restorer = Restorer(dump, self._note)
        self._moments += self._note["moments"]
        if any(moment["loop"] for moment in self._moments):
            sys.settrace(self._trace)
            for frame in calling_frames():
                frame.f_trace = self._trace(frame, "call", None)

    def _construct(self, init: Function, /, *args: Any, **kwargs: Any) -> None:
        super()._construct(init, *args, **kwargs)
        self._load(must=False)

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        try:
            if not self._has_begun:
                self._begin()
            yield
        except Misfit as misfit:
            self._fail(f"the script does not fit the dump: {misfit}")
        except (OSError, ValueError) as failure:
            self._fail(f"the dump cannot be read: {str(failure).partition(';')[0]}")

    def _begin(self) -> None:
        self._has_begun = True
        if (then := self._note["ranks"] or 1) != (now := world_size() or 1):
            raise Misfit(f"it has {now} ranks, and the dump has {then}")
        self._last = self._restorer.optimizers(self.optimizers)
        count_from(self._note["step"])
        if not own_rank():
            _say(f"running step {self._note['step']} again")

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        """Follows the loop's lines, where the step computes something before it calls a module."""
        if event == "call":
            name = name_of(frame)
            return self._trace if any(name in each["loop"] for each in self._moments) else None
        if event == "line" and self._moments:
            first, last = self._moments[0]["loop"].get(name_of(frame), (0, -1))
            if first <= frame.f_lineno <= last:
                aside(self._before_line, frame, self._moments[0])
        return self._trace

    def _before_line(self, frame: FrameType, moment: dict[str, Any]) -> None:
        with self._restoring(), variables_of(frame) as found:
            if not self._is_in_loop and not moment["site"] and moment["rng"]:
                set_random_state(self._restorer.decode(moment["rng"]))
            self._is_in_loop = True
            self._restorer.variables(moment, found, early=True)

    def before_call(self, module: nn.Module, arguments: dict[str, Any]) -> None:
        self._load()
        frames = calling_frames()
        if not self._moments or self._moments[0]["site"] != site_of_call(frames):
            return
        moment, self._is_in_loop = self._moments.popleft(), False
        with self._restoring():
            if "module" in moment["models"]:
                self._restorer.model(moment["models"]["module"], module)
            for frame in frames:
                with variables_of(frame, writable=True) as found:
                    self._restorer.variables(moment, found, early=False)
            self._restorer.variables(moment, walk("", arguments, arguments, None), early=False)
            set_random_state(self._restorer.decode(moment["rng"]))

    def before_scaling(self, scaler: Any, loss: Any) -> None:
        if self._has_begun and not self._has_scale and self._note["scale"] is not None:
            self._has_scale = True
            scaler.load_state_dict(scaler.state_dict() | {"scale": self._note["scale"]})

    def after_backward(self) -> None:
        self._load()
        if self._has_begun and self._moments and not self._moments[0]["site"]:
            self._moments.popleft()
            self._is_in_loop = False
            return
        self._other_passes += 1
        if self._other_passes > (MOST_OTHER_PASSES if self._note["last"] else 0):
            self._give_up()

    def after_update(self, optimizer: Optimizer) -> None:
        self._load()
        if optimizer is self._last or (not self._has_begun and len(self.optimizers) == 1):
            if not self._has_scale:
                self._give_up()
            # The trace judges a skipped step by the scaler's next scale.
            self.wrap(torch.amp.GradScaler, "update", self._last_scaler_update)
        elif self._has_begun:
            # The trace cannot know yet that another optimizer belongs to this step.
            count_from(self._note["step"])

    def _last_scaler_update(self, update: Function, /, *args: Any, **kwargs: Any) -> None:
        update(*args, **kwargs)
        self._give_up()

    def harm_at_end(self, error: BaseException | None) -> None:
        if self._has_begun or (self._note and multiprocessing.parent_process() is None):
            self._give_up()

    def _give_up(self) -> NoReturn:
        if evidence := self._watch.harm_at_end(None):
            self._stop(evidence)
        step = self._note["step"]
        if self._moments or not self._has_begun:
            site = next((each["site"] for each in self._moments if each["site"]), None)
            goal = f"the call `{site[0]}` of step {step}" if site else f"the end of step {step}"
            self._fail(f"the script does not fit the dump: its first step did not reach {goal}")
        self._fail(
            f"step {step} did not go bad again (the guard found: {self._note['harm']}). It may "
            "need state that was not saved, compiled kernels, or the same hardware. Trace the "
            "run from its last checkpoint instead, without --guard and --replay."
        )

    def _fail(self, text: str) -> NoReturn:
        """At once, since a script may save a checkpoint on its way out."""
        sys.stdout.flush()
        _say(text)
        os._exit(FAILED)
