"""Writes the dumps of the porting jobs, to look at or to work on.

usage: python -m tests.ports.make FOLDER [JOB...]
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.ports.jobs import JOBS


def make(name: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        job = JOBS[name](Path(scratch))
        job.write_reference(folder / "ref")
        for port in job.ports:
            job.write_port(port, folder / port.name)
            if not port.bug:
                (folder / "true_pairs.json").write_text(json.dumps(job.true_pairs(), indent=1))
        expected = {port.name: port.culprit for port in job.ports}
        (folder / "expected.json").write_text(json.dumps(expected, indent=1))


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(JOBS):
        sys.exit(f"{__doc__}\njobs: {' '.join(JOBS)}")
    for name in sys.argv[2:] or JOBS:
        make(name, Path(sys.argv[1]) / name)
