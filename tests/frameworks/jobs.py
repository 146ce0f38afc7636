"""Real distributed jobs: gloo ranks on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def torchrun(ranks, script, *arguments, env=None):
    """Runs a script, which must end with leave_together()."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    with tempfile.TemporaryDirectory() as finished:
        settings = {
            "GLOO_SOCKET_IFNAME": "lo",
            "PYTHONPATH": f"{ROOT / 'python'}:{ROOT}",
            "FINISHED_RANKS": finished,
        }
        subprocess.run(
            [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", script, *arguments],
            env=os.environ | settings | (env or {}),
            check=True,
            timeout=600,
        )


def leave_together():
    """Ends this rank once all have finished, without shutting Python down.

    gloo's threads outlive destroy_process_group() while a mesh or a model holds the group, and one
    that frees a tensor during the shutdown aborts the process. The ranks meet through files, since
    a barrier could not follow a broken collective.
    """
    finished = Path(os.environ["FINISHED_RANKS"])
    (finished / os.environ["RANK"]).touch()
    while len(os.listdir(finished)) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.05)
    os._exit(0)
