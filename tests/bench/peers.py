"""What users would write instead. Each computes the figures that numcheck does.

python peers.py PEER PATH...
"""

import sys
from pathlib import Path

import numpy as np


def load_all(folder):
    for path in sorted(Path(folder).iterdir()):
        array = np.load(path, mmap_mode="c")
        if array.dtype.kind == "V":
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
