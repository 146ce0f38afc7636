"""numcheck.record, which joins a framework's hooks to the sink."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from ._rules import glob_matches
from ._tracing import alarm_of, start_watches
from .capture.arrays import ArrayValue
from .capture.trees import arrays_in
from .chain.evidence import Evidence, Watch
from .sink.earlier import make_room
from .sink.frames import ROLES, Frame, Value
from .sink.ranks import own_rank as own_rank
from .sink.reader import Dump
from .sink.sigterm import saved_on_sigterm
from .sink.sink import Abort, Mode, Settings, Sink
from .sink.writer import Writer, require_writable

Result = TypeVar("Result")


def _globs(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


class Recording(Sink):
    """A context in which the calls of `model`, a torch.nn.Module or None, are recorded into `path`.

    In "ring" mode the last `max_frames_to_save` frames are kept, and written on the first NaN or
    Inf, on an exception, or on save(). "all" writes every frame, and "stats" a few figures for
    each tensor. The batches in `trace_batch_nums` are written whole in every mode.

    `pin` is a folder that numcheck.reference wrote. Every frame is then written, and each module's
    inputs and outputs are replaced by the reference's once they are recorded.

    With `ops`, every operator is traced, and only a NaN or Inf that does harm ends the run. The
    error then names the operator and the line that made it.
    """

    # Whether the frames of a run that did not reach its end are of use.
    _may_end_early = True
    _engine: str | None = None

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
        weights: bool = True,
        pin: str | os.PathLike[str] | None = None,
        ops: bool = False,
    ) -> None:
        if pin is not None and (model is None or mode == "stats"):
            raise ValueError('pin needs a model, and values, which mode="stats" does not keep')
        if pin is not None and Path(pin).resolve() == Path(path).resolve():
            raise ValueError(f"{path} is the reference itself; record into another folder")
        if mode not in ("ring", "all", "stats") or max_frames_to_save < 1:
            raise ValueError(
                'mode must be "ring", "all" or "stats", and max_frames_to_save at least 1'
            )
        settings = Settings(
            mode=mode if pin is None else "all",
            max_frames_to_save=max_frames_to_save,
            max_bytes=max_bytes,
            trace_batch_nums=set(trace_batch_nums),
            abort_after_batch_num=abort_after_batch_num,
            include=_globs(include),
            exclude=_globs(exclude),
            allow_neg_inf=_globs(allow_neg_inf),
            raise_on_non_finite=raise_on_non_finite and not ops,
            overwrite=overwrite,
        )
        self._ops, self._raises_on_harm = ops, raise_on_non_finite
        # The tracer keeps the last frames by itself.
        self._needs_hooks = not ops or settings.mode != "ring"
        if not self._needs_hooks and (
            settings.trace_batch_nums or abort_after_batch_num is not None
        ):
            raise ValueError(
                "with ops=True, trace_batch_nums and abort_after_batch_num need "
                'mode="stats" or mode="all"'
            )
        super().__init__(Path(path), settings)
        self._model, self._enabled, self._gradients = model, enabled, gradients
        self._weights, self._pin = weights, pin
        self._hooks: Any = None
        self._pins: Any = None
        self._taps: Any = None
        self._watches: list[Watch] = []
        self._folder, self._has_evidence = self.path, False
        self._watching, self._until_closed = contextlib.ExitStack(), contextlib.ExitStack()

    def __enter__(self) -> "Recording":
        if not self._enabled:
            return self
        if self._writer is not None:
            raise RuntimeError("this recording has already begun")
        choices = None if self._pin is None else self._read_pins(Path(self._pin))
        self._prepare_capture()
        folder = self.path.absolute()
        require_writable(folder)
        make_room(folder, own_rank(), self._settings.overwrite)
        header: dict[str, Any] = {"engine": self._engine} if self._engine else {}
        header |= {"may_end_early": True} if self._may_end_early else {}
        self._folder, self._writer = folder, Writer(folder, own_rank(), header)
        try:
            self._until_closed.enter_context(saved_on_sigterm(self))
            if self._hooks is not None:
                self._watching.callback(self._hooks.detach)
                self._hooks.attach()
            if choices is not None and choices.known:
                self._watching.enter_context(choices)
            if self._ops:
                self._watches = start_watches(self._model, self._stop, self._watching)
        except BaseException:
            self._watching.close()
            self._close(is_whole=False)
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
        is_whole = False
        try:
            with self._watching:
                evidence = self._harm_at_end(error)
            is_whole = self._finish(error)
            if evidence is not None:
                self._stop(evidence, error)
        except Abort:
            is_whole = self._may_end_early
            raise
        finally:
            self._close(is_whole)
        if error is None:
            self._warn_if_nothing_was_seen()

    def tensor(self, name: str, array: Any, role: str | None = None) -> None:
        """Records a named array of any framework, or each array in a pytree, as a frame of its own.

        Inside `jax.jit`, the values are recorded each time that the compiled code runs.
        """
        if self._writer is None:
            return
        if role is not None and role not in ROLES:
            raise ValueError(f"role must be one of {', '.join(ROLES)}, not {role!r}")
        for part, leaf in arrays_in(name, array):
            if self.wants_alone(name, part):
                self._add_array(part, leaf, role)

    def call_jax(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """Calls it, and records the output of each Flax module, or else of each operator."""
        if self._writer is None:
            return function(*args, **kwargs)
        from .capture.jax.calls import call_recorded

        result: Result = call_recorded(self, self._jax_taps(), function, args, kwargs)
        return result

    def _prepare_capture(self) -> None:
        if self._model is not None:
            from .capture.torch.hooks import Hooks, require_module

            require_module(self._model)
            if self._needs_hooks:
                self._watcher = self._hooks = Hooks(
                    self, self._model, self._gradients, self._weights, self._pins
                )
                self._warn_of_idle_globs()
        elif jax := sys.modules.get("jax"):
            # Code that was compiled earlier would pass the calls of tensor() in it by.
            jax.clear_caches()

    def _finish(self, error: BaseException | None) -> bool:
        """Checks or saves the last frames, and returns whether the recording is whole."""
        if error is None:
            if self._hooks is not None and not self._triggered:
                self._hooks.weights.add_spoiled()
            self._wait_for_values()
            self.check()
            return True
        # Another recording's Abort may leave frames that nobody has checked.
        has_saved = self._triggered or self._has_evidence or not self._unchecked
        is_saved = (isinstance(error, Abort) and has_saved) or self._save_despite(error)
        return is_saved and self._may_end_early and not self._is_terminated

    def _close(self, is_whole: bool) -> None:
        with self._until_closed:
            taps, self._taps = self._taps, None
            if taps is not None:
                taps.close()
            with self._lock:
                writer, self._writer = self._writer, None
                assert writer is not None
                writer.close(is_whole)

    def _harm_at_end(self, error: BaseException | None) -> Evidence | None:
        if self._has_evidence or isinstance(error, KeyboardInterrupt):
            return None
        return next(filter(None, (watch.harm_at_end(error) for watch in self._watches)), None)

    def _stop(self, evidence: Evidence, error: BaseException | None = None) -> None:
        """`error` is already ending the run."""
        with self._lock:
            if self._has_evidence or self._writer is None:
                return
            self._has_evidence = True
            self._keep_unchecked()
            self._number_after_own(evidence.frames)
            with self._writer.unfinished():
                self._write_ring(*evidence.frames)
            for note in evidence.notes:
                self._writer.note(note)
            self._writer.mark_end()
        if not self._raises_on_harm:
            return
        alarm = alarm_of(evidence, self._folder)
        if error is None:
            raise alarm
        logging.getLogger("numcheck").warning("numcheck: %s", alarm)

    def _number_after_own(self, frames: list[Frame]) -> None:
        """The tracer counts steps and calls by itself, and two tensors must not share a place."""
        first_free = max(self._calls.values(), default=0)
        for frame in frames if self._has_frames else ():
            frame.batch, frame.call = self.batch, first_free + frame.call
            self._calls[frame.layer] = frame.call + 1

    def _add_array(self, name: str, array: Any, role: str | None) -> None:
        jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
        if jax is not None and isinstance(array, jax.core.Tracer):
            self._jax_taps().add(name, None, role, [(name, array)])
            return
        self._wait_for_values()
        if torch is not None and isinstance(array, torch.Tensor):
            from .capture.torch.values import can_capture, capture

            if not can_capture(name, array):
                raise TypeError(f"numcheck cannot record {name}: {array.dtype} on {array.device}")
            value: Value = capture(array, self.keeps_values)
        else:
            value = ArrayValue(array, self.keeps_values)
        self.add_alone(name, value, role)

    def _jax_taps(self) -> Any:
        from .capture.jax.taps import Taps

        self._taps = self._taps or Taps(self)
        return self._taps

    def _wait_for_values(self) -> None:
        if self._taps is not None:
            self._taps.wait()

    def _read_pins(self, folder: Path) -> Any:
        from .capture.torch.choices import Choices
        from .capture.torch.pins import Pins

        reference = Dump(folder, own_rank())
        reference.require_noise()
        self._pins, self._may_end_early = Pins(reference), False
        return Choices.read(reference)

    def _warn_of_idle_globs(self) -> None:
        for glob in self._settings.include:
            if not any(glob_matches(glob, layer) for layer in self._hooks.layers()):
                warnings.warn(f"numcheck: include={glob!r} matches no module's name", stacklevel=4)

    def _warn_if_nothing_was_seen(self) -> None:
        """An empty folder would pass for a healthy run."""
        if self._hooks is not None and not self._hooks.saw_call:
            warnings.warn(
                "numcheck: it saw no call of the model, so no layer was checked; "
                "call model(x), not model.forward(x), on the very model that is recorded",
                stacklevel=3,
            )
        elif self._model is None and not (self._has_frames or self._ops):
            warnings.warn("numcheck: no array was recorded, so nothing was checked", stacklevel=3)


class PinnedRecording(Recording):
    """One of the runs of numcheck.reference and numcheck.compare, which make their own pins."""

    _may_end_early = False

    def __init__(self, model: Any, path: Path, pins: Any, **settings: Any) -> None:
        super().__init__(model, path, mode="all", raise_on_non_finite=False, **settings)
        self._pins = pins


# Called as a function, and with every setting in its signature for editors and type checkers.
record = Recording
