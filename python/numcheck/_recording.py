"""Deciding which frames are kept, checked and written."""

import itertools
import math
import os
import shlex
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from types import TracebackType
from typing import Any, Literal

from ._array_values import ArrayValue
from ._checks import fetch_figures, find_abnormal
from ._frames import ROLES, Frame, Item, Value
from ._ring import Ring
from ._writer import Writer

Mode = Literal["ring", "all", "stats"]

# Frames are checked in groups, since each check waits for the device.
FRAMES_PER_CHECK = 64


class Abort(RuntimeError):
    """The recorder ended the run, and has written its dump."""


class NonFiniteError(Abort):
    """A NaN or Inf appeared."""


def _rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(os.environ["RANK"]) if os.environ.get("RANK", "").isdigit() else None


def _globs(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _matches(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


class Recording:
    """A context in which the calls of `model`, a torch.nn.Module or None, are recorded into `path`.

    In "ring" mode the last `max_frames_to_save` frames are kept, and written on the first NaN or
    Inf, on an exception, or on save(). "all" writes every frame, and "stats" a few figures for
    each tensor. The batches in `trace_batch_nums` are written whole in every mode.
    """

    def __init__(
        self,
        model: Any,
        path: str | os.PathLike[str],
        *,
        enabled: bool = True,
        mode: Mode = "ring",
        gradients: bool = False,
        max_frames_to_save: int = 21,
        max_bytes: int = 1 << 30,
        trace_batch_nums: Iterable[int] = (),
        abort_after_batch_num: int | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        allow_neg_inf: str | Iterable[str] = (),
        raise_on_non_finite: bool = True,
        overwrite: bool = False,
    ) -> None:
        if mode not in ("ring", "all", "stats") or max_frames_to_save < 1:
            raise ValueError(
                'mode must be "ring", "all" or "stats", and max_frames_to_save at least 1'
            )
        self.path, self.batch = Path(path), 0
        self._model, self._enabled, self._mode, self._gradients = model, enabled, mode, gradients
        self._max_bytes = max_bytes
        self._traced, self._last_batch = set(trace_batch_nums), abort_after_batch_num
        self._include, self._exclude = _globs(include), _globs(exclude)
        self._allowed = _globs(allow_neg_inf)
        self._raises, self._overwrite = raise_on_non_finite, overwrite
        self._writer: Writer | None = None
        self._hooks: Any = None
        self._ring = Ring(max_frames_to_save, max_bytes // 2)
        self._unchecked: list[Frame] = []
        self._unchecked_bytes = 0
        self._calls: Counter[Hashable] = Counter()
        self._triggered = False
        self._batch_is_empty = True
        # Autograd runs each device's hooks on a thread of its own.
        self._lock = threading.RLock()

    def __enter__(self) -> "Recording":
        if not self._enabled:
            return self
        if self._writer is not None:
            raise RuntimeError("this recording has already begun")
        if self._model is not None:
            from ._torch import Hooks

            self._hooks = Hooks(self, self._model, self._gradients)
            self._warn_of_idle_globs()
        self._writer = Writer(self.path.absolute(), _rank(), self._overwrite)
        try:
            if self._hooks is not None:
                self._hooks.attach()
        except BaseException:
            self.__exit__(None, None, None)
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._writer is None:
            return
        if self._hooks is not None:
            self._hooks.detach()
        try:
            if error is None:
                if self._hooks is not None and not self._triggered:
                    self._hooks.weights.add_spoiled()
                self.check()
            elif not isinstance(error, Abort):
                self._save_despite(error)
        finally:
            writer, self._writer = self._writer, None
            writer.close()

    def tensor(self, name: str, array: Any, role: str | None = None) -> None:
        """Records one named array of any framework, as a frame of its own."""
        # With a model, `include` chooses among its modules.
        wanted = self.wants(name) if self._model is None else not _matches(name, self._exclude)
        if self._writer is None or not wanted:
            return
        if role is not None and role not in ROLES:
            raise ValueError(f"role must be one of {', '.join(ROLES)}, not {role!r}")
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(array, torch.Tensor):
            from ._torch_values import can_capture, capture

            if not can_capture(name, array):
                raise TypeError(f"numcheck cannot record {name}: {array.dtype} on {array.device}")
            value: Value = capture(array, self.keeps_values)
        else:
            value = ArrayValue(array, self.keeps_values)
        self.add(Frame(self.batch, name, None, self.next_call(name), [Item(name, role, value)]))

    def step(self) -> None:
        """Ends the batch. Each call of the model after the first does this by itself."""
        if self._writer is None:
            return
        self.check()
        if self.batch == self._last_batch:
            self.save()
            raise Abort(f"stopped after batch {self.batch}, as abort_after_batch_num asks")
        self.batch += 1
        self._calls.clear()
        self._batch_is_empty = True
        if self._hooks is not None:
            self._hooks.forget_batch()

    def save(self) -> None:
        """Writes the frames that are in memory, and waits until all is on disk."""
        self._raise_for(self._save())

    @property
    def keeps_values(self) -> bool:
        return self._mode != "stats" or self.batch in self._traced

    @property
    def writes_all(self) -> bool:
        return self._mode != "ring" or self.batch in self._traced

    def wants(self, layer: str) -> bool:
        included = not self._include or _matches(layer, self._include)
        return included and not _matches(layer, self._exclude)

    def next_call(self, key: Hashable) -> int:
        with self._lock:
            self._calls[key] += 1
            return self._calls[key] - 1

    def add(self, frame: Frame, may_check: bool = True) -> None:
        with self._lock:
            frame.after_gap = self._batch_is_empty and bool(self._include or self._exclude)
            self._batch_is_empty = False
            self._unchecked.append(frame)
            self._unchecked_bytes += frame.nbytes
            full = 2 * self._unchecked_bytes > self._max_bytes
            if may_check and (full or len(self._unchecked) >= FRAMES_PER_CHECK):
                self.check()

    def check(self) -> None:
        """Waits for the device, and acts on a bad value in the frames since the last check."""
        with self._lock:
            bad = self._keep_unchecked() if self._writer is not None else None
        self._raise_for(bad)

    def _warn_of_idle_globs(self) -> None:
        for glob in self._include:
            if not any(fnmatchcase(layer, glob) for layer in self._hooks.layers()):
                warnings.warn(f"numcheck: include={glob!r} matches no module's name", stacklevel=3)

    def _save(self) -> Item | None:
        with self._lock:
            if self._writer is None:
                return None
            bad = self._keep_unchecked()
            self._write_ring()
            return bad

    def _alarm(self, bad: Item) -> NonFiniteError:
        return NonFiniteError(
            f"NaN or Inf in {bad.name} in batch {self.batch}; "
            f"run: numcheck scan {shlex.quote(str(self.path))}"
        )

    def _raise_for(self, bad: Item | None) -> None:
        if bad is not None and self._raises and self.batch not in self._traced:
            raise self._alarm(bad)

    def _keep_unchecked(self) -> Item | None:
        """Writes the ring up to the first bad item, if there is one, and returns it."""
        assert self._writer is not None
        frames, self._unchecked, self._unchecked_bytes = self._unchecked, [], 0
        fetch_figures(frames)
        frames = [f for f in frames if not (f.only_if_bad and f.items[0].value.is_finite())]
        abnormal = self._unexpected(frames)
        if self._triggered or not abnormal:
            self._keep(frames)
            return None
        place, item = abnormal[0]
        # Tracing a bad batch must not blind the recorder to the next.
        self._triggered = self.batch not in self._traced
        try:
            with self._writer.unfinished():
                self._keep(frames[: place + 1])
                self._write_ring(*self._bad_inputs_around(frames[place], frames[place + 1 :]))
        except OSError as failure:
            raise failure from self._alarm(item)
        self._keep(frames[place + 1 :])
        return item

    def _open_frames(self) -> list[Frame]:
        return [] if self._hooks is None else list(self._hooks.open_frames())

    def _bad_inputs_around(self, part: Frame, later: list[Frame]) -> list[Frame]:
        """A module's frame follows its parts', but the bad value may have come in with it."""
        if self.writes_all and not (self._raises and self._triggered):
            return []
        around: dict[str, Frame] = {}
        for frame in ([] if self.writes_all else later) + self._open_frames():
            if frame.encloses(part):
                around.setdefault(frame.layer, frame)
        frames = list(around.values())
        fetch_figures(frames)
        places = {place for place, item in self._unexpected(frames) if item.role == "input"}
        return [frames[place].take_inputs() for place in sorted(places)]

    def _expects_neg_inf(self, frame: Frame, item: Item) -> bool:
        masked = item.role == "input" and (
            "mask" in item.name.removeprefix(frame.layer).lower()
            or frame.layer_class in ("Softmax", "LogSoftmax")
        )
        return masked or any(
            glob == item.name or fnmatchcase(item.name, glob) for glob in self._allowed
        )

    def _unexpected(self, frames: list[Frame]) -> list[tuple[int, Item]]:
        """The abnormal items, less those that it marks as allowed."""
        abnormal = find_abnormal(frames)
        for place, item in abnormal:
            only_neg_inf = item.value.figures["max"] < math.inf
            item.allowed = only_neg_inf and self._expects_neg_inf(frames[place], item)
        gradients = [item for _, item in abnormal if (item.role or "").startswith("grad")]
        if gradients and self._hooks is not None and self._hooks.scaler_skips_overflow():
            for item in gradients:
                item.allowed = True
        return [pair for pair in abnormal if not pair[1].allowed]

    def _save_despite(self, error: BaseException) -> None:
        """After a fault on the device nothing can be fetched. The user must still see the fault."""
        try:
            for frame in self._open_frames():
                self.add(frame, may_check=False)
            self._save()
        except Exception as failure:
            if failure is not error:
                warnings.warn(f"numcheck could not write its frames: {failure}", stacklevel=3)

    def _keep(self, frames: list[Frame]) -> None:
        if self.writes_all and frames:
            self._ring.clear()
            self._write(frames)
        else:
            self._ring.extend(frames)

    def _write_ring(self, *last: Frame) -> None:
        assert self._writer is not None
        for frame in itertools.chain(self._ring.drain(), last):
            # One at a time, since each holds a copy of its weights until it is written.
            self._write([frame])
        self._writer.flush()

    def _write(self, frames: list[Frame]) -> None:
        assert self._writer is not None
        for frame in frames:
            frame.settle()
        self._writer.put(frames)


# Called as a function, and with every setting in its signature for editors and type checkers.
record = Recording
