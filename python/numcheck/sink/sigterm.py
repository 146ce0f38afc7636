"""Saving the recordings when a launcher or a scheduler ends the job with SIGTERM."""

import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Protocol

# A device that hangs gives no values. torchrun and Slurm kill the job after 30 seconds.
SECONDS_TO_SAVE = 10

# Unlike the signal module, these work on any thread and know of the handlers that C code has set.
_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class Savable(Protocol):
    def save_before_termination(self) -> None: ...

    def is_busy_on_this_thread(self) -> bool: ...


def _die() -> None:
    _set_c_handler(signal.SIGTERM, None)
    os.kill(os.getpid(), signal.SIGTERM)


class _Handler:
    """Python runs a handler only between bytecodes, which a rank that hangs in a collective never
    reaches. So a thread hears of the signal through a pipe, and ends the process."""

    def __init__(self) -> None:
        self._heard, self._tell = os.pipe()
        os.set_blocking(self._tell, False)
        self._listener = threading.Thread(target=self._listen, name="numcheck SIGTERM", daemon=True)
        self._listener.start()
        self._previous = signal.signal(signal.SIGTERM, self)
        self._replace_wakeup_fd(-1, self._tell)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # If the signal interrupted the recorder itself, the saving has to wait for this thread.
        may_wait = not any(each.is_busy_on_this_thread() for each in _recordings)
        if not self._is_fatal():
            _save_all(SECONDS_TO_SAVE if may_wait else 0)
            if callable(self._previous):
                self._previous(number, frame)
        elif self._listener.is_alive():
            os.write(self._tell, bytes([number]))
            if may_wait:
                self._listener.join()
        else:
            # The script has put this handler back after the recording ended.
            _die()

    def remove(self) -> None:
        if self._is_set():
            signal.signal(signal.SIGTERM, self._previous)
        self._replace_wakeup_fd(self._tell, -1)
        # A child of fork shares the pipe, but has no listener.
        if self._listener.is_alive():
            os.write(self._tell, b"\0")
            self._listener.join()
        os.close(self._tell)
        os.close(self._heard)

    @staticmethod
    def _replace_wakeup_fd(old: int, new: int) -> None:
        """An event loop's own stays."""
        if (found := signal.set_wakeup_fd(new)) != old:
            signal.set_wakeup_fd(found)

    def _is_set(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self

    def _is_fatal(self) -> bool:
        """Lightning, for one, sets a handler later that calls this one and then goes on."""
        return self._previous == signal.SIG_DFL and self._is_set()

    def _listen(self) -> None:
        while number := os.read(self._heard, 1)[0]:
            if number == signal.SIGTERM and self._is_fatal():
                _save_all(SECONDS_TO_SAVE)
                _die()
                return


_recordings: list[Savable] = []
_handler: _Handler | None = None
_before_fork = threading.local()


def _save_all(seconds: float) -> None:
    def save() -> None:
        for each in list(_recordings):
            each.save_before_termination()

    saving = threading.Thread(target=save, name="numcheck saving", daemon=True)
    saving.start()
    saving.join(seconds)


def _may_set_handler() -> bool:
    """Not if the signal is ignored, or if C code handles it, which Python could not call."""
    is_default = _c_handler(signal.SIGTERM) is None
    return is_default or callable(signal.getsignal(signal.SIGTERM))


def _remove_handler() -> None:
    global _handler
    handler, _handler = _handler, None
    if handler is not None:
        handler.remove()


@contextlib.contextmanager
def saved_on_sigterm(recording: Savable) -> Iterator[None]:
    """Only the main thread can set a handler. A recording on another just lacks its end mark."""
    global _handler
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and _handler is None and _may_set_handler():
        _handler = _Handler()
    _recordings.append(recording)
    try:
        yield
    finally:
        _recordings[:] = [each for each in _recordings if each is not recording]
        if is_main and not _recordings:
            _remove_handler()


def _hold_signal() -> None:
    """Until it has dropped the handler, a child would report its own SIGTERM to the parent."""
    held = [] if _handler is None else [signal.SIGTERM]
    _before_fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, held)


def _release_signal() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _before_fork.mask)


def _leave_to_parent() -> None:
    _recordings.clear()
    _remove_handler()
    _release_signal()


os.register_at_fork(
    before=_hold_signal, after_in_parent=_release_signal, after_in_child=_leave_to_parent
)
