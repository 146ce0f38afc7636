"""What is known of bad data before the tracer sees it: NumPy's warnings, and loaders' workers."""

import json
import math
import os
import re
import tempfile
from collections import deque
from typing import Any, NamedTuple

from ....chain.sites import Line, Site
from .places import current_site
from .steps import steps

_NUMPY_WARNING = re.compile(r"(invalid value|divide by zero|overflow) encountered in")
# Of NumPy's warnings, and of each worker's bad batches.
MOST_REPORTS = 100


class Hint(NamedTuple):
    site: Site
    why: str
    op: str | None
    is_nan: bool
    # Of the tensor, if that is known.
    shape: list[int] | None = None


def _site_from(fields: list[Any]) -> Site:
    user, library, in_library = fields
    return Site(user and Line(*user), library and Line(*library), in_library)


class Hints:
    def __init__(self) -> None:
        # Each with its step.
        self._warnings: deque[tuple[int, Hint]] = deque(maxlen=MOST_REPORTS)
        # Workers inherit it when they are forked.
        self._from_workers = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._reported: set[bytes] = set()

    def close(self) -> None:
        self._from_workers.close()

    def show_warning(self, original: Any, message: Any) -> Any:
        text = str(message.message)
        if message.category is RuntimeWarning and (match := _NUMPY_WARNING.match(text)):
            why = f"NumPy warned at this line: {text}"
            hint = Hint(current_site(), why, None, match[1] == "invalid value")
            self._warnings.append((steps.now, hint))
        return original(message)

    def report_from_worker(self, hint: Hint) -> None:
        line = json.dumps(hint).encode() + b"\n"
        if line not in self._reported and len(self._reported) < MOST_REPORTS:
            self._reported.add(line)
            self._from_workers.write(line)

    def about(self, value: float, shape: list[int], arrival_step: int) -> Hint | None:
        # Python shows a line's warning only once, and a data set is often made before step 0.
        hints = [hint for step, hint in self._warnings if step in (0, arrival_step)]
        descriptor = self._from_workers.fileno()
        lines = os.pread(descriptor, os.fstat(descriptor).st_size, 0).split(b"\n")[:-1]
        hints += [Hint(_site_from(site), *rest) for site, *rest in map(json.loads, lines)]
        fitting = (h for h in hints if h.is_nan == math.isnan(value) and h.shape in (None, shape))
        return next(reversed(list(fitting)), None)
