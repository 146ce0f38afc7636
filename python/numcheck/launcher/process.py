"""The watches of this process, and its end when one of them finds harm."""

import ctypes
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from ..chain.evidence import Evidence, Watch
from .answer import leave_dump_and_answer
from .options import Options

FOUND_HARM = 1

_watches: list[Watch] = []
_options: Options | None = None
_has_answered = threading.Lock()


def watch(framework: str, given: dict[str, Any]) -> None:
    global _options
    _options = options = Options(**given)
    if framework == "jax":
        from ..capture.jax.trace.watch import JaxWatch

        _watches.append(JaxWatch(_stop))
    elif options.guard:
        from ..capture.torch.guard.watch import Guard

        _watches.append(Guard(_stop))
    else:
        from ..capture.torch.trace.watch import TorchWatch

        _watches.append(TorchWatch(_stop, whole_process=True))
        if options.replay:
            from ..capture.torch.guard.replay import Replay

            _watches.append(Replay(Path(options.replay), _watches[-1], _stop))


def end() -> None:
    error = getattr(sys, "last_value", None)
    if isinstance(error, KeyboardInterrupt):
        return
    for each in _watches:
        if not _has_answered.locked() and (evidence := each.harm_at_end(error)):
            _answer(evidence)


def _exit_with(status: int) -> None:
    """Once Python has finished, and even if the script catches SystemExit."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)


def _answer(evidence: Evidence) -> None:
    assert _options is not None
    if not _has_answered.acquire(blocking=False):
        return
    _exit_with(FOUND_HARM)
    if threading.current_thread() is not threading.main_thread():
        leave_dump_and_answer(evidence, _options)
        return
    # A launcher ends all ranks as soon as one has stopped.
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        leave_dump_and_answer(evidence, _options)
    finally:
        signal.signal(signal.SIGTERM, handler)


def _stop(evidence: Evidence) -> None:
    _answer(evidence)
    if threading.current_thread() is not threading.main_thread() or (_options and _options.replay):
        # The main thread might wait for this one for ever, and a replay must save no checkpoint.
        os._exit(FOUND_HARM)
    raise SystemExit(FOUND_HARM)
