"""Zarr and Orbax for the benchmark: their inputs, and the time that their own libraries take.

python zarr_stores.py FOLDER [MEBIBYTES]
"""

import sys
import time
from pathlib import Path

import numpy as np

ROW = 4096
# The options of zarr.create_array for each store.
ZARR = {
    "zarr_plain": {"compressors": None},
    "zarr_zstd": {},
    "zarr_sharded": {"shards": (4096, ROW)},
    "zarr_blosc": {"zarr_format": 2, "compressors": {"id": "blosc", "cname": "lz4"}},
}
KINDS = [*ZARR, "orbax"]


def write(kind, path, mebibytes):
    """Eight f32 arrays of that size in all."""
    rng = np.random.default_rng(0)
    shape = (mebibytes * 2**20 // (8 * 4 * ROW), ROW)
    arrays = ((f"w{i}", rng.standard_normal(shape, np.float32)) for i in range(8))
    if kind == "orbax":
        import orbax.checkpoint as ocp

        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(Path(path).absolute(), dict(arrays))
        return
    import zarr

    for name, array in arrays:
        zarr.create_array(Path(path, name), data=array, chunks=(256, ROW), **ZARR[kind])


def load(kind, path):
    """The arrays, as the library reads them."""
    if kind == "orbax":
        import orbax.checkpoint as ocp

        yield from ocp.StandardCheckpointer().restore(Path(path).absolute()).values()
        return
    import zarr

    yield from (zarr.open_array(folder, mode="r")[...] for folder in sorted(Path(path).iterdir()))


def seconds_to_load(kind, path, tries=3):
    """The best try, which leaves out the time to import. It computes no statistics."""
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        for _array in load(kind, path):
            pass
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    for kind in KINDS:
        path = Path(sys.argv[1], kind)
        if not path.exists():
            write(kind, path, int(sys.argv[2]) if len(sys.argv) > 2 else 1024)
        print(f"{kind}: {seconds_to_load(kind, path):.2f} s")
