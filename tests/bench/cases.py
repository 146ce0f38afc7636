"""The benchmark's work. Each case writes its files and returns the paths to give numcheck."""

import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import h5py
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


def torch_files(folder):
    import torch

    for name, array in activations(np.float32):
        torch.save(torch.from_numpy(array), folder / f"{name}.pt")
    return [folder]


def sparse(folder):
    array = np.lib.format.open_memmap(folder / "huge.npy", "w+", np.float32, (30 * GIB // 4,))
    array[-1] = 1
    array.flush()
    return [folder]


def two_runs(new_dtype, hdf5=False, files=64):
    """REF in f32, and NEW a rounding away from it."""

    def make(folder):
        sides = folder / "ref", folder / "new"
        for side in sides:
            side.mkdir()
        for name, array in activations(np.float32, files):
            rounded = np.nextafter(array, 9) if new_dtype == np.float32 else array.astype(new_dtype)
            for side, values in zip(sides, (array, rounded), strict=True):
                if hdf5:
                    with h5py.File(side / "run.h5", "a") as file:
                        file[name] = values
                else:
                    np.save(side / f"{name}.npy", values)
        return sides

    return make


def h5diff(paths):
    return ["h5diff", "--relative=0.01", *(path / "run.h5" for path in paths)]


def crosswise(folder):
    """The worst layouts for each other: two deflate streams, one of them in Fortran order."""
    [(_, array)] = activations(np.float32, files=1, total=GIB // 2)
    array = array.reshape(16384, -1).round()
    for side, values in (("ref", array), ("new", np.asfortranarray(array))):
        (folder / side).mkdir()
        with (
            zipfile.ZipFile(
                folder / side / "x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1
            ) as archive,
            archive.open("x.npy", "w") as member,
        ):
            np.save(member, values)
    return folder / "ref", folder / "new"


DIFF_PEERS = {"NumPy": script("numpy_diff")}
SCAN_PEERS = {"NumPy": script("numpy_scan"), "PyTorch": script("torch_scan")}

CASES = [
    Case("scan 1 GiB of f32, .npy", npy(np.float32), SCAN_PEERS),
    Case("scan 1 GiB of f16, .npy", npy(np.float16), SCAN_PEERS),
    Case("scan 1 GiB of bf16, .npy", npy(ml_dtypes.bfloat16), SCAN_PEERS),
    Case("scan 1 GiB of f32, .pt", torch_files),
    Case("scan one sparse tensor of 30 GiB", sparse, rounds=1),
    Case("diff 1 GiB of f32 against f32, .npy", two_runs(np.float32), DIFF_PEERS, "diff"),
    Case("diff 1 GiB of f32 against bf16, .npy", two_runs(ml_dtypes.bfloat16), DIFF_PEERS, "diff"),
    Case(
        "diff 1 GiB of f32 against f32, HDF5",
        two_runs(np.float32, hdf5=True),
        {"h5diff": h5diff},
        "diff",
    ),
    Case(
        "diff one deflated 512 MiB tensor against its Fortran twin",
        crosswise,
        command="diff",
        rounds=1,
    ),
]
