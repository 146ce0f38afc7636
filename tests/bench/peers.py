"""What users would write instead. Each computes the figures that numcheck does.

python peers.py PEER PATH...
"""

import sys
from pathlib import Path

import numpy as np


def _from_torch(tensor):
    import ml_dtypes  # noqa: F401  It teaches NumPy the names of torch's types.
    import torch

    bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return bits.numpy().view(str(tensor.dtype).removeprefix("torch."))


def _load(path):
    if path.suffix == ".npy":
        yield np.load(path, mmap_mode="c" if path.stat().st_size > 1 << 20 else None)
    elif path.suffix == ".npz":
        yield from np.load(path).values()
    elif path.suffix == ".h5":
        import h5py
        import hdf5plugin  # noqa: F401  It gives h5py the blosc filter.

        yield from (dataset[()] for dataset in h5py.File(path).values())
    elif path.suffix == ".pt":
        import torch

        yield _from_torch(torch.load(path, mmap=True))
    elif path.suffix == ".onnx":
        import onnx

        yield from map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    elif path.suffix == ".msgpack":
        from flax.serialization import msgpack_restore

        yield from msgpack_restore(path.read_bytes()).values()
    elif path.suffix == ".zarr":
        import zarr

        yield zarr.open_array(path, mode="r")[...]
    elif path.suffix == ".orbax":
        import orbax.checkpoint as ocp

        yield from ocp.StandardCheckpointer().restore(path.absolute()).values()
    elif path.suffix == ".txt":
        yield np.loadtxt(path)
    else:
        import ml_dtypes  # noqa: F401
        from safetensors import safe_open

        # Its NumPy side lacks fp8.
        as_torch = "torch" in sys.modules
        with safe_open(path, "pt" if as_torch else "np") as file:
            tensors = map(file.get_tensor, file.keys())
            yield from map(_from_torch, tensors) if as_torch else tensors


def load_all(folder):
    for path in sorted(Path(folder).iterdir()):
        for array in _load(path):
            if array.dtype.type is np.void:
                import ml_dtypes

                array = array.view(ml_dtypes.bfloat16)
            yield array


def numpy_scan(folder):
    import ml_dtypes

    for array in load_all(folder):
        tiny = float(ml_dtypes.finfo(array.dtype).smallest_normal)
        # NumPy's arithmetic on 16-bit floats is slower than widening them.
        x = np.asarray(array, np.float32).ravel()
        finite = np.isfinite(x)
        counts = (0, 0, 0)
        if not finite.all():
            counts = [np.count_nonzero(bad) for bad in (np.isnan(x), x == np.inf, x == -np.inf)]
            x = x[finite]
        size = np.abs(x)
        zero = np.count_nonzero(size == 0)
        subnormal = np.count_nonzero(size < tiny) - zero
        yield (
            counts,
            zero,
            subnormal,
            x.min(),
            x.max(),
            size.min(),
            x.mean(),
            x.std(),
            np.linalg.norm(x),
        )


def torch_scan(folder):
    import torch

    for array in load_all(folder):
        x = torch.from_numpy(array.view(f"i{array.itemsize}")).view(
            getattr(torch, array.dtype.name)
        )
        tiny = torch.finfo(x.dtype).smallest_normal
        x = x.float().ravel()
        finite = x.isfinite()
        counts = (0, 0, 0)
        if not finite.all():
            counts = [bad.count_nonzero() for bad in (x.isnan(), x.isposinf(), x.isneginf())]
            x = x[finite]
        size = x.abs()
        zero = x.numel() - x.count_nonzero()
        subnormal = (size < tiny).count_nonzero() - zero
        yield (
            counts,
            zero,
            subnormal,
            x.aminmax(),
            size.min(),
            x.mean(),
            x.std(correction=0),
            x.norm(),
        )


def _fused(x):
    nan = pos_inf = neg_inf = zero = subnormal = 0
    low = least = np.float32(np.inf)
    high, tiny = -low, np.float32(2.0**-126)
    shift, total, squares = np.float64(x[0]), 0.0, 0.0
    for i in prange(x.size):
        value = x[i]
        size = abs(value)
        finite = size < np.inf
        nan += value != value
        pos_inf += value == np.inf
        neg_inf += value == -np.inf
        zero += size == 0
        subnormal += (size < tiny) & (size > 0)
        low = min(low, value if finite else np.float32(np.inf))
        high = max(high, value if finite else np.float32(-np.inf))
        least = min(least, size if finite else np.float32(np.inf))
        deviation = value - shift if finite else 0.0
        total += deviation
        squares += deviation * deviation
    return nan, pos_inf, neg_inf, zero, subnormal, low, high, least, total, squares


def numba_scan(folder):
    """One loop on all threads. The benchmark runs it once beforehand, to compile it."""
    global prange
    from numba import njit, prange

    fused = njit(parallel=True, cache=True, fastmath={"reassoc", "contract", "nsz"})(_fused)
    return (fused(np.asarray(array).ravel()) for array in load_all(folder))


def numpy_diff(ref, new):
    for a, b in zip(load_all(ref), load_all(new), strict=True):
        a, b = np.asarray(a, np.float32).ravel(), np.asarray(b, np.float32).ravel()
        difference = b - a
        norm_a, norm_b = np.linalg.norm(a), np.linalg.norm(b)
        yield (
            np.linalg.norm(difference) / norm_a,
            a @ b / norm_a / norm_b,
            np.abs(difference).argmax(),
        )


if __name__ == "__main__":
    for result in globals()[sys.argv[1]](*sys.argv[2:]):
        print(result)
