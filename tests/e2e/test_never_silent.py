"""Wherever a writer can put a number, a NaN there is a finding or a note."""

import gzip
import pickle

import h5py
import hdf5plugin
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.planting import FLOATS, LEAVES, assert_never_silent, floats, nested, values

NATIVE = FLOATS[:-1]


def with_pickle(path, rng, value):
    path.with_suffix(".pkl").write_bytes(pickle.dumps(value, int(rng.integers(2, 6))))


def with_gzip(path, rng, value):
    path.write_bytes(gzip.compress(pickle.dumps(value, int(rng.integers(2, 6)))))


def with_save(path, rng, value):
    np.save(path, value)


def with_savez(path, rng, value):
    (np.savez, np.savez_compressed)[rng.integers(2)](path, first=np.ones(2), second=value)


def records(rng, bad):
    inner = floats(rng, bad)
    result = np.zeros(
        3, [("id", "i4"), ("part", [("name", "S3"), ("x", inner.dtype, inner.shape)])]
    )
    result["part"]["x"][rng.integers(3)] = inner
    return result


def writer(write, make):
    return lambda path, rng, bad: write(path, rng, make(rng, bad))


@pytest.mark.parametrize("write", [with_pickle, with_gzip, with_save, with_savez])
def test_pickled_values(tmp_path, write):
    writers = {place: writer(write, nested(leaf)) for place, leaf in LEAVES.items()}
    assert_never_silent(tmp_path, writers, rounds=6)


def test_plain_arrays(tmp_path):
    def with_safetensors(path, rng, bad):
        planted = np.ascontiguousarray(values(rng, bad, FLOATS[:3] + FLOATS[-1:]))
        save_file({"a": np.ones(3), "b": planted}, path.with_suffix(".safetensors"))

    writers = {
        f"{write.__name__} {make.__name__}": writer(write, make)
        for write in (with_save, with_savez)
        for make in (values, records)
    }
    assert_never_silent(tmp_path, writers | {"safetensors": with_safetensors}, rounds=10)


def test_hdf5(tmp_path):
    def dataset(**options):
        return lambda group, rng, bad: group.create_dataset(
            "x", data=values(rng, bad, NATIVE), **options
        )

    def attribute(owner, make):
        return lambda group, rng, bad: owner(group).attrs.create("x", make(rng, bad))

    def external(group, rng, bad):
        data = floats(rng, bad)
        raw = tmp_path / f"{rng.integers(1 << 60)}-{bad}"
        group.create_dataset("x", data=data, external=[(str(raw), 0, data.nbytes)])

    def virtual(group, rng, bad):
        layout = h5py.VirtualLayout((2, 3), "f8")
        layout[0] = h5py.VirtualSource(".", "healthy", (3,))
        group.create_virtual_dataset("x", layout, fillvalue=bad)

    def named_type(group):
        group["type"] = np.dtype("f4")
        return group["type"]

    places = {
        "contiguous": dataset(),
        "chunked": dataset(chunks=True),
        "gzip": dataset(compression="gzip", shuffle=True),
        "blosc": dataset(**hdf5plugin.Blosc()),
        "scalar": lambda group, rng, bad: group.create_dataset("x", data=bad),
        "compound": lambda group, rng, bad: group.create_dataset("x", data=records(rng, bad)),
        "fill": lambda group, rng, bad: group.create_dataset("x", (4,), "f4", fillvalue=bad),
        "external": external,
        "gap in a virtual dataset": virtual,
        "file's attribute": attribute(lambda group: group.file, lambda rng, bad: bad),
        "group's attribute": attribute(lambda group: group, lambda *it: values(*it, NATIVE)),
        "dataset's attribute": attribute(lambda group: group.file["healthy"], records),
        "type's attribute": attribute(named_type, floats),
    }

    def in_file(plant):
        def write(path, rng, bad):
            with h5py.File(path.with_suffix(".h5"), "w", track_order=rng.random() < 0.5) as file:
                file["healthy"] = np.ones(3)
                plant(file.create_group("/".join("g" * rng.integers(1, 4))), rng, bad)

        return write

    writers = {place: in_file(plant) for place, plant in places.items()}
    assert_never_silent(tmp_path, writers, rounds=4)
