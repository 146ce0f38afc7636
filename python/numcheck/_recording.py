"""numcheck.record, which joins a framework's hooks to the sink."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from ._rules import glob_matches
from .capture.arrays import ArrayValue
from .capture.trees import arrays_in
from .sink.frames import ROLES, Value
from .sink.ranks import own_rank as own_rank
from .sink.reader import Dump
from .sink.sink import Abort, Mode, Settings, Sink
from .sink.writer import Writer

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
    """

    _marks_end = False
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
            raise_on_non_finite=raise_on_non_finite,
            overwrite=overwrite,
        )
        super().__init__(Path(path), settings)
        self._model, self._enabled, self._gradients = model, enabled, gradients
        self._weights, self._pin = weights, pin
        self._hooks: Any = None
        self._pins: Any = None
        self._taps: Any = None
        self._modes = contextlib.ExitStack()

    def __enter__(self) -> "Recording":
        if not self._enabled:
            return self
        if self._writer is not None:
            raise RuntimeError("this recording has already begun")
        choices = None if self._pin is None else self._read_pins(Path(self._pin))
        if self._model is not None:
            from .capture.torch.hooks import Hooks

            self._watcher = self._hooks = Hooks(
                self, self._model, self._gradients, self._weights, self._pins
            )
            self._warn_of_idle_globs()
        elif jax := sys.modules.get("jax"):
            # Code that was compiled earlier would pass the calls of tensor() in it by.
            jax.clear_caches()
        marks_end = self._marks_end or self._pins is not None
        self._writer = Writer(
            self.path.absolute(), own_rank(), self._settings.overwrite, marks_end, self._engine
        )
        try:
            if self._hooks is not None:
                self._hooks.attach()
            if choices is not None and choices.known:
                self._modes.enter_context(choices)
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
        self._modes.close()
        if self._hooks is not None:
            self._hooks.detach()
        try:
            if error is None:
                if self._hooks is not None and not self._triggered:
                    self._hooks.weights.add_spoiled()
                self._wait_for_values()
                self.check()
            elif not isinstance(error, Abort):
                self._save_despite(error)
        finally:
            taps, self._taps = self._taps, None
            if taps is not None:
                taps.close()
            writer, self._writer = self._writer, None
            writer.close(finished=error is None)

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
        self._pins = Pins(reference)
        return Choices.read(reference)

    def _warn_of_idle_globs(self) -> None:
        for glob in self._settings.include:
            if not any(glob_matches(glob, layer) for layer in self._hooks.layers()):
                warnings.warn(f"numcheck: include={glob!r} matches no module's name", stacklevel=3)


class PinnedRecording(Recording):
    """One of the runs of numcheck.reference and numcheck.compare, which make their own pins."""

    def __init__(self, model: Any, path: Path, pins: Any, **settings: Any) -> None:
        super().__init__(model, path, mode="all", raise_on_non_finite=False, **settings)
        self._pins = pins


# Called as a function, and with every setting in its signature for editors and type checkers.
record = Recording
