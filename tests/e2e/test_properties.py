"""Any array, in any container and layout, has NumPy's figures and equals its plain copy."""

import pickle

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import DTYPES, assert_figures, diff, random_array, scan, write_manifest

NATIVE = [name for name, dtype in DTYPES.items() if np.dtype(dtype).isbuiltin == 1]


def as_hdf5(path, array, rng):
    chunks = tuple(int(rng.integers(1, extent + 1)) for extent in array.shape)
    packed = {
        "chunks": chunks,
        "shuffle": rng.random() < 0.5,
        "compression": rng.choice(["gzip", "lzf"]),
    }
    with h5py.File(path / "x.h5", "w") as file:
        file.create_dataset("x", data=array, **(packed if rng.random() < 0.7 else {}))


def as_raw(path, array, rng):
    offset = int(rng.integers(0, 9))
    (path / "a.bin").write_bytes(bytes(offset) + array.tobytes())
    line = {"file": "a.bin", "name": "x", "offset": offset, "dtype": array.dtype.name}
    write_manifest(path, [line | {"shape": array.shape}])


ANY_LAYOUT = [
    lambda path, array, _: np.save(path / "x.npy", array),
    lambda path, array, _: np.savez(path / "x.npz", x=array),
    lambda path, array, _: np.savez_compressed(path / "x.npz", x=array),
    lambda path, array, rng: (path / "x.pkl").write_bytes(
        pickle.dumps({"x": array}, int(rng.integers(2, 6)))
    ),
    as_hdf5,
]
C_LAYOUT = [as_raw, lambda path, array, _: save_file({"x": array}, path / "x.safetensors")]


@pytest.mark.parametrize("seed", range(60))
def test_any_array_anywhere(tmp_path, seed):
    rng = np.random.default_rng(seed)
    name = rng.choice(list(DTYPES))
    shape = tuple(rng.choice([1, 2, 3, 7, 16, 33, 130], rng.integers(1, 4)))
    array = random_array(DTYPES[name], (*map(int, shape), 5)[-3:], seed)
    sides = [tmp_path / "ref", tmp_path / "new"]
    for side in sides:
        side.mkdir()
        writers = (ANY_LAYOUT if name in NATIVE else []) + C_LAYOUT[
            : 1 if name in ("c128", "e4m3fnuz", "e5m2fnuz") else 2
        ]
        write, stored = writers[rng.integers(len(writers))], array
        if write in ANY_LAYOUT:
            stored = array.astype(
                array.dtype.newbyteorder(rng.choice(["<", ">"])), order=rng.choice(["C", "F"])
            )
        write(side, stored, rng)
        assert_figures(
            scan(side, "--threads", rng.integers(1, 5), status=None)["tensors"][0], array
        )
    assert diff(*sides, "--exact")["summary"]["identical"] == 1
