"""The tracers behind numcheck.record(ops=True)."""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import Any

from ._reports import answer_of_scan
from .chain.evidence import Evidence, Stop, Watch
from .sink.sink import NonFiniteError


def start_watches(model: Any, stop: Stop, closing: contextlib.ExitStack) -> list[Watch]:
    """One for the model's framework, or without a model for each that has been imported."""
    watches: list[Watch] = []
    if "torch" in sys.modules:
        from .capture.torch.trace.watch import TorchWatch

        watches.append(TorchWatch(stop, whole_process=False, model=model))
        closing.callback(watches[-1].close)
    if model is None and "jax" in sys.modules:
        from .capture.jax.trace.watch import JaxWatch

        watches.append(JaxWatch(stop))
        closing.callback(watches[-1].close)
    if not watches:
        raise RuntimeError(
            "ops=True traces PyTorch and JAX; import one before the recording begins"
        )
    return watches


def alarm_of(evidence: Evidence, folder: Path) -> NonFiniteError:
    """The dump must be whole. Without the program, the message only lacks the answer."""
    answer = ""
    with contextlib.suppress(OSError):
        answer = answer_of_scan(folder)
    lines = [evidence.harm, answer, f"run: numcheck scan {shlex.quote(str(folder))}"]
    # The answer itself begins with the harm, unless another rank's came first.
    return NonFiniteError("\n".join(filter(None, lines[1:] if evidence.harm in answer else lines)))
