"""What the command hands to the script's process, and to those that the script starts."""

import json
import os
import sys
from typing import NamedTuple

VARIABLE = "NUMCHECK_WATCH"


class Options(NamedTuple):
    out: str
    guard: bool
    replay: str | None
    # Recordings in `out` that are no newer than this, in nanoseconds, are an earlier run's.
    earlier: int
    # Other environments' Pythons are left alone.
    prefix: str = sys.prefix

    def export(self) -> None:
        os.environ[VARIABLE] = json.dumps(self._asdict())
