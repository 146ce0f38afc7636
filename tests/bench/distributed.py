"""numcheck flight beside torchfrtrace, and what MPI adds for each tensor."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.bench.run import peak_mib, timed
from tests.flight_dumps import call, write_rank


def flight(program, folder, ranks):
    """Tensor-parallel groups of 8 within one data-parallel job. Rank 5 skips the last call."""
    groups = {"0": range(ranks)} | {f"tp{i}": range(8 * i, 8 * i + 8) for i in range(ranks // 8)}
    for rank in range(ranks):
        calls = [
            call(group=f"tp{rank // 8}" if i % 4 < 3 else "0", size=1024 + i % 40)
            for i in range(2000)
        ]
        write_rank(folder, rank, calls[:-1] if rank == 5 else calls, groups)
    ours = [program, "flight", folder, "--json"]
    assert json.loads(subprocess.run(ours, capture_output=True).stdout)["findings"][0][
        "culprits"
    ] == [5]
    seconds = statistics.median(timed(ours) for _ in range(3))
    print(
        f"flight, {ranks} ranks of 2,000 entries: {seconds:.1f} s in {peak_mib(ours):.0f} MiB",
        flush=True,
    )
    theirs = timed([sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", folder])
    print(f"torchfrtrace takes {theirs / seconds:.0f}x as long")


def mpi(program, folder):
    """The difference between a small and a large dump leaves out the cost of starting."""
    launcher = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "2"]
    launcher += ["--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "self,vader"]
    count, extra = 100_000, []
    for size in (1, count):
        np.savez(folder / "run.npz", **{f"t{i}": np.ones(4, "f4") for i in range(size)})
        scan = [program, "scan", folder, "-q", "--threads", "1"]
        rounds = [(timed([*launcher, *scan, "--mpi"]), timed(scan)) for _ in range(7)]
        extra.append([statistics.median(column) for column in zip(*rounds, strict=True)])
    together, alone = (1e6 * (large - small) / count for small, large in zip(*extra, strict=True))
    print(f"each tiny tensor: {alone:.1f} us in one process, {together:.1f} us in two with MPI")
    print(f"starting MPI: {extra[0][0] - extra[0][1]:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--ranks", type=int, default=1024)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
        mpi(options.build / "numcheck", Path(one))
        flight(options.build / "numcheck", Path(two), options.ranks)


if __name__ == "__main__":
    main()
