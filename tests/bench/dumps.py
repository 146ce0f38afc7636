"""The benchmark's files. A maker fills a folder, and returns the paths to give numcheck."""

import zipfile

import h5py
import numpy as np
from safetensors.numpy import save_file

GIB = 1 << 30


def activations(dtype, files=64, total=GIB, nan_every=None):
    """Normal values. One draw, rolled for each file, keeps the set-up short."""
    count = total // files // np.dtype(dtype).itemsize
    values = np.random.default_rng(0).standard_normal(count, np.float32).astype(dtype)
    if nan_every:
        values[::nan_every] = np.nan
    for i in range(files):
        yield f"{i:06}_layer{i}", np.roll(values, i).reshape(-1, min(count, 1024))


def _save_npy(folder, arrays):
    for name, array in arrays:
        np.save(folder / f"{name}.npy", array)


def _save_hdf5(folder, arrays, **options):
    with h5py.File(folder / "run.h5", "w") as file:
        for name, array in arrays:
            opaque = array.dtype.kind == "V"
            file.create_dataset(name, data=array.view("V2") if opaque else array, **options)


def _save_torch(folder, arrays):
    import torch

    for name, array in arrays:
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        torch.save(bits.view(getattr(torch, array.dtype.name)), folder / f"{name}.pt")


SAVERS = {
    ".npy": _save_npy,
    "HDF5": _save_hdf5,
    "safetensors": lambda folder, arrays: save_file(dict(arrays), folder / "run.safetensors"),
    ".pt": _save_torch,
    "gzip HDF5": lambda folder, arrays: _save_hdf5(
        folder, arrays, compression="gzip", shuffle=True
    ),
    "compressed .npz": lambda folder, arrays: np.savez_compressed(
        folder / "run.npz", **dict(arrays)
    ),
}


def one_run(container, dtype, **options):
    def make(folder):
        SAVERS[container](folder, activations(dtype, **options))
        return [folder]

    return make


def one_tensor(size, sparse=False):
    def make(folder):
        shape = (size // 4096, 1024)
        with open(folder / "huge.npy", "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            if sparse:
                file.truncate(file.tell() + size)
            else:
                file.writelines(array for _, array in activations(np.float32, total=size))
        return [folder]

    return make


def chunks(count):
    def make(folder):
        [(_, array)] = activations(np.float32, files=1, total=1024 * count)
        _save_hdf5(folder, [("x", array.reshape(count, 256))], chunks=(1, 256), shuffle=True)
        return [folder]

    return make


def two_runs(container, new_dtype, **options):
    """REF in f32, and NEW a rounding away from it."""

    def rounded(array):
        return np.nextafter(array, 9) if new_dtype == np.float32 else array.astype(new_dtype)

    def make(folder):
        for side, change in (("ref", np.asarray), ("new", rounded)):
            (folder / side).mkdir()
            arrays = ((name, change(x)) for name, x in activations(np.float32, **options))
            SAVERS[container](folder / side, arrays)
        return folder / "ref", folder / "new"

    return make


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
