"""Watching every top-level call of a jitted or differentiated function."""

import atexit
import contextlib
import os
import sys
import threading
import traceback
from collections import Counter
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util

from ....chain.evidence import Evidence, Stop
from ....chain.sites import site_of
from .calls import Call
from .flaws import flaws_of
from .harm import Harm, Judge
from .inquiry import Inquiry
from .install import installed
from .observers import observers

# A call with larger inputs is not kept until the next, to see which bad values are its habit.
MOST_BYTES_TO_KEEP = 256 << 20

# So that JAX's errors and profiles name the user's lines, and not the wrappers'.
source_info_util.register_exclusion(os.path.dirname(__file__))


class JaxWatch:
    def __init__(self, stop: Stop) -> None:
        self._stop, self._judge = stop, Judge()
        self._steps: Counter[Any] = Counter()
        self._previous: dict[Any, Call] = {}
        self._is_small: dict[Any, bool] = {}
        self._has_warned: set[Any] = set()
        self._lock = threading.RLock()
        self._busy_thread: int | None = None
        self._has_ended = False
        self._at_exit: Evidence | None = None
        self._undo = contextlib.ExitStack()
        if not observers:
            self._undo.enter_context(installed())
        observers.append(self)
        self._undo.callback(observers.remove, self)
        # JAX shuts its devices down at exit, before anyone asks for harm_at_end.
        atexit.register(self._look_back_at_exit)
        self._undo.callback(atexit.unregister, self._look_back_at_exit)

    def wants_calls(self) -> bool:
        return not self._has_ended and self._busy_thread != threading.get_ident()

    def see(self, call: Call) -> None:
        with self._lock:
            self._busy_thread = threading.get_ident()
            try:
                harm = self._judge_call(call)
            except Exception as failure:
                harm = None
                self._warn(call, failure)
            finally:
                self._busy_thread = None
            evidence = harm and self._end_with(harm)
        if evidence:
            self._stop(evidence)

    def harm_at_end(self, error: BaseException | None) -> Evidence | None:
        if self._has_ended:
            return self._at_exit
        harm = self._judge.harm_at_end(error)
        return harm and self._end_with(harm)

    def close(self) -> None:
        self._undo.close()
        self._judge, self._previous = Judge(), {}

    def _end_with(self, harm: Harm) -> Evidence:
        self._has_ended = True
        with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):
            return Inquiry().evidence(harm)

    def _look_back_at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        if not isinstance(error, KeyboardInterrupt):
            self._at_exit = self.harm_at_end(error)
        self._has_ended = True

    def _judge_call(self, call: Call) -> Harm | None:
        call.step = self._steps[call.key]
        self._steps[call.key] += 1
        previous = self._previous.pop(call.key, None)
        if call.key not in self._is_small:
            size = sum(getattr(each, "nbytes", 0) for each in call.inputs)
            self._is_small[call.key] = size <= MOST_BYTES_TO_KEEP
        if self._is_small[call.key]:
            self._previous[call.key] = call
        with jax.transfer_guard("allow"):
            call.flaws = flaws_of(call.outputs)
            if not call.flaws:
                return self._judge.see_clean(call)
            if previous is not None:
                call.previous, previous.previous = previous, None
            # The script may fill the same buffers with its next batch.
            call.inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in call.inputs]
            stack = traceback.walk_stack(sys._getframe())
            call.site = site_of((frame.f_code.co_filename, line) for frame, line in stack)
            return self._judge.see_bad(call)

    def _warn(self, call: Call, failure: Exception) -> None:
        """The script must go on, but must not seem to have been checked."""
        if call.key not in self._has_warned:
            self._has_warned.add(call.key)
            what = "gave NaN or Inf, and could not be judged" if call.flaws else "was not checked"
            print(f"numcheck: step {call.step} of {call.name} {what}: {failure!r}", file=sys.stderr)
