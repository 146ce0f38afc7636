"""Deciding which frames are kept, checked and written."""

import contextlib
import itertools
import math
import shlex
import threading
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from .._rules import matches_any, says_mask
from .checks import fetch_figures, find_abnormal
from .frames import Frame, Item, Value
from .ring import Ring
from .writer import Writer

Mode = Literal["ring", "all", "stats"]

# Frames are checked in groups, since each check waits for the device.
FRAMES_PER_CHECK = 64


class Abort(RuntimeError):
    """The recorder ended the run, and has written its dump."""


class NonFiniteError(Abort):
    """A NaN or Inf appeared."""


@dataclass
class Settings:
    """Those of numcheck.record that do not depend on the framework."""

    mode: Mode
    max_frames_to_save: int
    max_bytes: int
    trace_batch_nums: set[int]
    abort_after_batch_num: int | None
    include: list[str]
    exclude: list[str]
    allow_neg_inf: list[str]
    raise_on_non_finite: bool
    overwrite: bool


class Watcher(Protocol):
    """What the sink asks of the hooks on a model."""

    def open_frames(self) -> Iterator[Frame]:
        """The inputs of the calls that have not returned, from the inside out."""

    def scaler_skips_overflow(self) -> bool: ...

    def forget_batch(self) -> None: ...


@contextlib.contextmanager
def _warning_of_failure(known: BaseException | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        if failure is not known:
            warnings.warn(f"numcheck: it could not write its frames: {failure}", stacklevel=1)


class Sink:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.batch = path, 0
        self._settings = settings
        self._writer: Writer | None = None
        self._watcher: Watcher | None = None
        self._ring = Ring(settings.max_frames_to_save, settings.max_bytes // 2)
        self._unchecked: list[Frame] = []
        self._unchecked_bytes = 0
        self._calls: Counter[Hashable] = Counter()
        self._triggered = False
        self._batch_is_empty = True
        self._has_frames = self._is_terminated = False
        # Found on a thread that could not raise for it.
        self._unreported: Item | None = None
        # Autograd runs each device's hooks on a thread of its own.
        self._lock = threading.RLock()

    def step(self) -> None:
        """Ends the batch. Each call of the model after the first does this by itself."""
        if self._writer is None:
            return
        self._wait_for_values()
        self.check()
        if self.batch == self._settings.abort_after_batch_num:
            self.save()
            raise Abort(f"stopped after batch {self.batch}, as abort_after_batch_num asks")
        self.batch += 1
        self._calls.clear()
        self._batch_is_empty = True
        if self._watcher is not None:
            self._watcher.forget_batch()

    def save(self) -> None:
        """Writes the frames that are in memory, and waits until all is on disk."""
        self._wait_for_values()
        self._raise_for(self._save())

    @property
    def keeps_values(self) -> bool:
        return self._settings.mode != "stats" or self.batch in self._settings.trace_batch_nums

    @property
    def writes_all(self) -> bool:
        return self._settings.mode != "ring" or self.batch in self._settings.trace_batch_nums

    def wants(self, layer: str) -> bool:
        included = not self._settings.include or matches_any(layer, self._settings.include)
        return included and not matches_any(layer, self._settings.exclude)

    def wants_alone(self, *names: str) -> bool:
        """Of an array outside any module, by its own name and that of the pytree which holds it.

        With a model, `include` chooses among its modules.
        """
        include = self._settings.include if self._watcher is None else []
        included = not include or any(matches_any(name, include) for name in names)
        return included and not any(matches_any(name, self._settings.exclude) for name in names)

    def add_alone(self, name: str, value: Value, role: str | None = None) -> None:
        self.add(Frame(self.batch, name, None, self.next_call(name), [Item(name, role, value)]))

    def next_call(self, key: Hashable) -> int:
        with self._lock:
            self._calls[key] += 1
            return self._calls[key] - 1

    def add(self, frame: Frame, may_check: bool = True) -> None:
        with self._lock:
            frame.after_gap = self._batch_is_empty and bool(
                self._settings.include or self._settings.exclude
            )
            self._batch_is_empty, self._has_frames = False, True
            self._unchecked.append(frame)
            self._unchecked_bytes += frame.nbytes
            full = 2 * self._unchecked_bytes > self._settings.max_bytes
            if may_check and (full or len(self._unchecked) >= FRAMES_PER_CHECK):
                self.check()

    def check(self) -> None:
        """Waits for the device, and acts on a bad value in the frames since the last check."""
        with self._lock:
            bad = self._keep_unchecked() if self._writer is not None else None
            bad, self._unreported = bad or self._unreported, None
        self._raise_for(bad)

    def save_before_termination(self) -> None:
        self._is_terminated = True
        with self._lock, _warning_of_failure():
            self._unreported = self._save() or self._unreported

    def is_busy_on_this_thread(self) -> bool:
        return bool(self._lock._is_owned())  # type: ignore[attr-defined]

    def _wait_for_values(self) -> None:
        """Waits for the frames that compiled code has yet to add. The lock must not be held."""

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
        if (
            bad is not None
            and self._settings.raise_on_non_finite
            and self.batch not in self._settings.trace_batch_nums
        ):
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
        self._triggered = self.batch not in self._settings.trace_batch_nums
        try:
            with self._writer.unfinished():
                self._keep(frames[: place + 1])
                self._write_ring(*self._bad_inputs_around(frames[place], frames[place + 1 :]))
        except OSError as failure:
            raise failure from self._alarm(item)
        self._keep(frames[place + 1 :])
        return item

    def _open_frames(self) -> list[Frame]:
        return [] if self._watcher is None else list(self._watcher.open_frames())

    def _bad_inputs_around(self, part: Frame, later: list[Frame]) -> list[Frame]:
        """A module's frame follows its parts', but the bad value may have come in with it."""
        if self.writes_all and not (self._settings.raise_on_non_finite and self._triggered):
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
            says_mask(item.name.removeprefix(frame.layer))
            or frame.layer_class in ("Softmax", "LogSoftmax")
        )
        return masked or matches_any(item.name, self._settings.allow_neg_inf)

    def _unexpected(self, frames: list[Frame]) -> list[tuple[int, Item]]:
        """The abnormal items, less those that it marks as allowed."""
        abnormal = find_abnormal(frames)
        for place, item in abnormal:
            only_neg_inf = item.value.figures["max"] < math.inf
            item.allowed = only_neg_inf and self._expects_neg_inf(frames[place], item)
        gradients = [item for _, item in abnormal if (item.role or "").startswith("grad")]
        if gradients and self._watcher is not None and self._watcher.scaler_skips_overflow():
            for item in gradients:
                item.allowed = True
        return [pair for pair in abnormal if not pair[1].allowed]

    def _save_despite(self, error: BaseException) -> bool:
        """After a fault on the device nothing can be fetched. The user must still see the fault."""
        with _warning_of_failure(known=error):
            with contextlib.suppress(NonFiniteError):
                self._wait_for_values()
            for frame in self._open_frames():
                self.add(frame, may_check=False)
            self._save()
            return True
        return False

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
