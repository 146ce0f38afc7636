"""With the real mpirun, on loopback."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests.e2e import ported
from tests.e2e.test_scan_operators import BMM, overflow
from tests.support import FINE, NAN, PROGRAM, ROOT, make_huge, random_array, run, save

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and os.path.exists(f"{PROGRAM}-mpi")), reason="needs MPI"
)
MPIRUN = [
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "pml", "ob1", "--mca", "btl", "self,tcp"),
    *("--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"),
]


def launch(*arguments):
    return subprocess.run(
        [*MPIRUN, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


def on_hosts(folders, *arguments):
    """Each folder stands for a host's own disk, and gets two processes."""
    parts = [[":", "-n", 2, "-wdir", folder, PROGRAM, *arguments, "--mpi"] for folder in folders]
    return launch(*[word for part in parts for word in part][1:])


def timeless(result):
    report = json.loads(result.stdout)
    del report["summary"]["seconds"]
    return result.returncode, report


def write_rank(folder, rank, bad):
    (folder / f"dump/rank{rank}").mkdir(parents=True, exist_ok=True)
    for step in range(2):
        arrays = {"z": NAN if bad and step else FINE, "ids": np.array([2**63 - 1 - rank])}
        np.savez(folder / f"dump/rank{rank}/step{step}.npz", **arrays, a=NAN if step else FINE)


@pytest.mark.parametrize(
    "arguments",
    [
        ["scan", "overflow", "--batch-axis", "0"],
        ["scan", "overflow", "--fail-fast"],
        ["scan", "healthy"],
        ["diff", "healthy", "ported"],
        ["diff", "healthy", "ported", "--fail-fast"],
    ],
    ids=" ".join,
)
def test_the_report_is_that_of_one_process(arguments):
    samples = ROOT / "samples"
    together = launch("-n", 4, "-wdir", samples, PROGRAM, *arguments, "--json", "--mpi")
    assert timeless(together) == timeless(run(*arguments, "--json", cwd=samples))


def test_pairs_by_value_are_those_of_one_process(tmp_path):
    new = ported.rearranged(ported.forward(bugs={"layers.1.up": ported.BUGS["offset"]}))
    arguments = ["diff", *ported.saved(tmp_path, ported.forward(), new), "--json"]
    status, report = timeless(launch("-n", 3, PROGRAM, *arguments, "--mpi"))
    assert (status, report) == timeless(run(*arguments))
    assert report["first_divergent"]["name"] == "layers.1.up"


def test_one_large_tensor_is_divided_and_an_error_is_carried(tmp_path):
    save(tmp_path, {"large": random_array("f4", (4100, 4000))})
    np.savez_compressed(tmp_path / "spoiled.npz", x=random_array("f4", (300, 300)))
    with open(tmp_path / "spoiled.npz", "r+b") as file:
        file.seek(200_000)
        file.write(b"oops")
    together = launch("-n", 3, PROGRAM, "scan", tmp_path, "--json", "--mpi")
    assert timeless(together) == timeless(run("scan", tmp_path, "--json"))
    assert (together.returncode, together.stderr.count("spoiled.npz")) == (2, 1)


def test_dumps_on_the_hosts_own_disks(tmp_path):
    for rank in range(4):
        for folder in (f"host{rank // 2}", "all"):
            write_rank(tmp_path / folder, rank, bad=rank == 3)
    hosts, arguments = [tmp_path / "host0", tmp_path / "host1"], ["scan", "dump", "--json"]
    together = timeless(on_hosts(hosts, *arguments))
    assert together == timeless(run(*arguments, cwd=tmp_path / "all"))
    assert together[1]["first_abnormal"]["rank"] == 3
    assert "shared file system" in on_hosts(hosts, "diff", "dump", "dump").stderr


def test_a_trace_on_another_host_keeps_its_operators(tmp_path):
    hosts = [tmp_path / "host0", tmp_path / "host1"]
    for rank, host in enumerate(hosts):
        host.mkdir()
        overflow(host, BMM | {"received": rank == 0}, rank=rank)
    first = timeless(on_hosts(hosts, "scan", ".", "--json"))[1]["first_abnormal"]
    assert (first["rank"], first["source"]["line"], first["chain"][0]["op"]) == (1, 13, "softmax")


def test_hosts_whose_files_differ_only_in_their_values(tmp_path):
    hosts = [save(tmp_path / "a", {"x": FINE}), save(tmp_path / "b", {"x": NAN})]
    status, report = timeless(on_hosts(hosts, "scan", ".", "--json"))
    assert (status, report["summary"]["abnormal"]) == (2, 1)


def test_a_process_that_fails_gives_one_report(tmp_path):
    scan = [PROGRAM, "scan", save(tmp_path, {"x": FINE}), "--json", "--mpi"]
    status, report = timeless(launch("-n", 2, *scan, ":", "-n", 1, *scan, "--threads", 0))
    assert (status, "process 2" in report["errors"][0]["message"]) == (2, True)
    assert timeless(launch("-n", 3, *scan, "--nonsense"))[0] == 2


def test_a_process_that_is_killed(tmp_path):
    make_huge(tmp_path / "huge.npy")

    def children(pid):
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        return [child for task in tasks for child in task.read_text().split()]

    with subprocess.Popen([*MPIRUN, "-n", "2", PROGRAM, "scan", tmp_path, "--mpi"]) as job:
        while len(workers := [pid for own in children(job.pid) for pid in children(own)]) < 2:
            assert job.poll() is None
            time.sleep(0.05)
        os.kill(int(workers[1]), signal.SIGKILL)
        assert job.wait(60) == 2
