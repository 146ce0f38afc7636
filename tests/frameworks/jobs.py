"""Real distributed jobs: gloo ranks on loopback."""

import os
import socket
import subprocess
import sys

from tests.support import ROOT


def torchrun(ranks, script, *arguments, env=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT / "python")} | (env or {})
    subprocess.run(
        [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}", script, *arguments],
        env=os.environ | settings,
        check=True,
        timeout=600,
    )
