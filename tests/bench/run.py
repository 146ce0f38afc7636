"""Whole-process medians of numcheck, the floor and the peers, taken in turns in one run."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.cases import CASES


def timed(command):
    start = time.perf_counter()
    result = subprocess.run(command, stdout=subprocess.DEVNULL)
    if result.returncode > 1:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start


def peak_mib(command):
    """The peak resident memory of the process and its helpers, mapped files included."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
                pids = [process.pid, *(pid for task in tasks for pid in task.read_text().split())]
                statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
                peak = max(peak, sum(int(s.split("VmHWM:")[1].split()[0]) for s in statuses))
            except (OSError, IndexError):
                continue
    return peak / 1024


def measure(case, folder, options):
    paths = case.make(folder)
    os.sync()
    threads = str(options.threads)
    ours = [
        options.build / "numcheck",
        case.command,
        *paths,
        "--json",
        "--threads",
        threads,
        *case.flags,
    ]
    floors = [[options.build / "tests/floor", how, threads, *paths] for how in ("mmap", "pread")]
    rounds = [
        [timed(command) for command in [ours, *floors]]
        for _ in range(1 + min(options.rounds, case.rounds))
    ]
    seconds, *floor = (statistics.median(column) for column in zip(*rounds[1:], strict=True))
    peers = []
    for name, peer in ({} if options.no_peers else case.peers).items():
        slower = timed(peer(paths)) / seconds
        peers.append(f"{name} {slower:.0f}x" if slower >= 10 else f"{name} {slower:.1f}x")
    cells = [
        f"{seconds * 1000:.0f} ms",
        f"{seconds / min(floor):.2f}x",
        f"{peak_mib(ours):.0f} MiB",
    ]
    print("|", " | ".join([case.name, *cells, ", ".join(peers)]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose name holds any of these")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    print("| Work | numcheck | Over the floor | Peak memory | Peers take |\n|---|---|---|---|---|")
    for case in CASES:
        if not options.only or any(word in case.name for word in options.only):
            folder = Path(tempfile.mkdtemp(prefix="bench-", dir=options.build))
            try:
                measure(case, folder, options)
            finally:
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
