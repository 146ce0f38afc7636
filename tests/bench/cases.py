"""The benchmark's work. Each case writes its files and returns the paths to give numcheck."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

GIB = 1 << 30


@dataclass
class Case:
    name: str
    make: Callable
    peers: dict = field(default_factory=dict)
    command: str = "scan"
    flags: tuple = ()
    rounds: int = 1000


def script(name):
    return lambda paths: [sys.executable, Path(__file__).with_name("peers.py"), name, *paths]


def activations(dtype, files=64, total=GIB):
    """Normal values. One draw, rolled for each file, keeps the set-up short."""
    count = total // files // np.dtype(dtype).itemsize
    values = np.random.default_rng(0).standard_normal(count, np.float32).astype(dtype)
    for i in range(files):
        yield f"{i:05}_layer{i}", np.roll(values, i).reshape(-1, 1024)


def npy(dtype, **options):
    def make(folder):
        for name, array in activations(dtype, **options):
            np.save(folder / f"{name}.npy", array)
        return [folder]

    return make


def sparse(folder):
    array = np.lib.format.open_memmap(folder / "huge.npy", "w+", np.float32, (30 * GIB // 4,))
    array[-1] = 1
    array.flush()
    return [folder]


SCAN_PEERS = {"NumPy": script("numpy_scan"), "PyTorch": script("torch_scan")}

CASES = [
    Case("scan 1 GiB of f32, .npy", npy(np.float32), SCAN_PEERS),
    Case("scan 1 GiB of f16, .npy", npy(np.float16), SCAN_PEERS),
    Case("scan 1 GiB of bf16, .npy", npy(ml_dtypes.bfloat16), SCAN_PEERS),
    Case("scan one sparse tensor of 30 GiB", sparse, rounds=1),
]
