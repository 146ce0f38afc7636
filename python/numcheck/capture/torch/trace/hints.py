"""What is known of bad data before the tracer sees it: NumPy's warnings, and loaders' workers."""

import json
import math
import os
import re
import tempfile
from typing import Any, NamedTuple

from ....chain.sites import Line, Site
from .places import current_site
from .steps import steps

_NUMPY_WARNING = re.compile(r"(invalid value|divide by zero|overflow) encountered in")
# A worker reports so many of its bad batches.
MOST_REPORTS = 1000


class Hint(NamedTuple):
    site: Site
    why: str
    op: str | None
    is_nan: bool
    step: int


def _site_from(fields: list[Any]) -> Site:
    user, library, in_library = fields
    return Site(user and Line(*user), library and Line(*library), in_library)


class Hints:
    def __init__(self) -> None:
        self._warnings: list[Hint] = []
        # Workers inherit it when they are forked.
        self._from_workers = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._reports = 0

    def close(self) -> None:
        self._from_workers.close()

    def note_warning(self, message: Any) -> None:
        text = str(message.message)
        if message.category is RuntimeWarning and (match := _NUMPY_WARNING.match(text)):
            why = f"NumPy warned at this line: {text}"
            hint = Hint(current_site(), why, None, match[1] == "invalid value", steps.now)
            self._warnings = [*self._warnings[-15:], hint]

    def report_from_worker(self, hint: Hint) -> None:
        self._reports += 1
        if self._reports <= MOST_REPORTS:
            self._from_workers.write(json.dumps(hint).encode() + b"\n")

    def about(self, value: float, arrival_step: int | None) -> Hint | None:
        """A tensor from a worker has no step of arrival."""
        # Python shows a line's warning only once, and a data set is often made before step 0.
        hints = [hint for hint in self._warnings if hint.step in (0, arrival_step)]
        if arrival_step is None:
            descriptor = self._from_workers.fileno()
            lines = os.pread(descriptor, os.fstat(descriptor).st_size, 0).split(b"\n")[:-1]
            hints += [Hint(_site_from(site), *rest) for site, *rest in map(json.loads, lines)]
        return next((hint for hint in reversed(hints) if hint.is_nan == math.isnan(value)), None)
