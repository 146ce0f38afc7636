"""Running a script alone, or under python -m numcheck."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT


def run(script, folder, *args, watched=True, flags=()):
    """A script whose name says "ranks" runs as two, under torchrun."""
    command = ["-m", "numcheck", *flags, str(script)] if watched else [str(script)]
    if "ranks_" in Path(script).name:
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
        command = [*torchrun, "--local-addr=127.0.0.1", *command]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *command, *args],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
