"""Deciding which frames are kept, checked and written."""

import os
import sys
from collections import Counter, deque
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from types import TracebackType
from typing import Any, Literal

from ._frames import ArrayValue, Frame, Item, Value
from ._writer import Writer

Mode = Literal["ring", "all", "stats"]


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


class Recording:
    """A context in which a model's calls are recorded. docs/recorder.md describes the settings."""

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
        raise_on_non_finite: bool = True,
        overwrite: bool = False,
    ) -> None:
        if mode not in ("ring", "all", "stats") or max_frames_to_save < 1:
            raise ValueError(
                'mode must be "ring", "all" or "stats", and max_frames_to_save at least 1'
            )
        self.path, self.batch = Path(path), 0
        self._model, self._enabled, self._mode, self._gradients = model, enabled, mode, gradients
        self._max_frames, self._max_bytes = max_frames_to_save, max_bytes
        self._traced, self._last_batch = set(trace_batch_nums), abort_after_batch_num
        self._include, self._exclude = _globs(include), _globs(exclude)
        self._raises, self._overwrite = raise_on_non_finite, overwrite
        self._writer: Writer | None = None
        self._hooks: Any = None
        self._ring: deque[Frame] = deque()
        self._unchecked: list[Frame] = []
        self._calls: Counter[str] = Counter()
        self._triggered = False

    def __enter__(self) -> "Recording":
        if not self._enabled:
            return self
        if self._model is not None:
            from ._torch import Hooks

            self._hooks = Hooks(self, self._model, self._gradients)
        self._writer = Writer(self.path, _rank(), self._overwrite)
        if self._hooks is not None:
            self._hooks.attach()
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
                self.check()
            elif not isinstance(error, Abort):
                self.save()
        finally:
            writer, self._writer = self._writer, None
            writer.close()

    def tensor(self, name: str, array: Any, role: str | None = None) -> None:
        """Records one named array of any framework, as a frame of its own."""
        if self._writer is None or not self.wants(name):
            return
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(array, torch.Tensor):
            from ._torch_values import capture

            value: Value = capture(array, self.keeps_values)
        else:
            value = ArrayValue(array)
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
        if self._hooks is not None:
            self._hooks.batch_has_run = False

    def save(self) -> None:
        """Writes the frames that are in memory, and waits until all is on disk."""
        if self._writer is not None:
            self._write([*self._ring, *self._unchecked])
            self._ring.clear()
            self._unchecked.clear()
            self._writer.flush()

    @property
    def keeps_values(self) -> bool:
        return self._mode != "stats" or self.batch in self._traced

    @property
    def writes_all(self) -> bool:
        return self._mode != "ring" or self.batch in self._traced

    def wants(self, layer: str) -> bool:
        included = not self._include or any(fnmatchcase(layer, glob) for glob in self._include)
        return included and not any(fnmatchcase(layer, glob) for glob in self._exclude)

    def next_call(self, layer: str) -> int:
        self._calls[layer] += 1
        return self._calls[layer] - 1

    def add(self, frame: Frame) -> None:
        """Frames are checked in groups, since each check waits for the device."""
        self._unchecked.append(frame)
        if (
            len(self._unchecked) >= 64
            or 2 * sum(f.nbytes for f in self._unchecked) > self._max_bytes
        ):
            self.check()

    def check(self) -> None:
        frames, self._unchecked = self._unchecked, []
        bad = None if self._triggered else self._first_abnormal(frames)
        end = len(frames) if bad is None else bad[0] + 1
        self._keep(frames[:end])
        if bad is None:
            return
        self._triggered = True
        self.save()
        self._keep(frames[end:])
        if self._raises and self.batch not in self._traced:
            raise NonFiniteError(
                f"NaN or Inf in {bad[1].name} in batch {self.batch}; run: numcheck scan {self.path}"
            )
        # Tracing a bad batch must not blind the recorder to the next.
        self._triggered = self.batch not in self._traced

    def _first_abnormal(self, frames: list[Frame]) -> tuple[int, Item] | None:
        excused = self._hooks is not None and self._hooks.scaler_skips_overflow()
        items = [
            (place, item)
            for place, frame in enumerate(frames)
            for item in frame.items
            if item.role != "weight" and not (excused and frame.backward)
        ]
        witnesses = [item.value.witness for _, item in items if item.value.witness is not None]
        finite: Any = iter(())
        if witnesses:
            from ._torch_values import are_finite

            finite = iter(are_finite(witnesses))
        suspects = (pair for pair in items if pair[1].value.witness is None or not next(finite))
        return next((pair for pair in suspects if pair[1].is_abnormal()), None)

    def _keep(self, frames: list[Frame]) -> None:
        if self.writes_all and frames:
            self._ring.clear()
            return self._write(frames)
        self._ring.extend(frames)
        size = sum(frame.nbytes for frame in self._ring)
        while len(self._ring) > self._max_frames or (
            len(self._ring) > 1 and 2 * size > self._max_bytes
        ):
            size -= self._ring.popleft().nbytes
        return None

    def _write(self, frames: list[Frame]) -> None:
        assert self._writer is not None
        for frame in frames:
            frame.items = [item.settled() for item in frame.items if not item.value.is_stale()]
            self._writer.put(frame)


def record(model: Any, path: str | os.PathLike[str], **settings: Any) -> Recording:
    """Records `model`, a torch.nn.Module or None, into the folder `path`. See Recording."""
    return Recording(model, path, **settings)
