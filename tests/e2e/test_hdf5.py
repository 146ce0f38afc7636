import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from tests.support import (
    DTYPES,
    FINE,
    NAN,
    assert_figures,
    by_name,
    messages,
    names,
    random_array,
    scan,
)


def write(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=array, **options)
    return path


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "e5m2"])
@pytest.mark.parametrize("options", [{}, {"chunks": (3, 4, 5)}, {"compression": "gzip"}], ids=str)
def test_every_dtype(tmp_path, dtype, options):
    array = random_array(DTYPES[dtype])
    flags = ["--dtype", dtype] if dtype.startswith("e") else []
    [tensor] = scan(write(tmp_path / "a.h5", array, **options), *flags, status=None)["tensors"]
    assert tensor["dtype"] == dtype
    assert_figures(tensor, array)


FILTERS = {
    "gzip and shuffle": {"compression": "gzip", "shuffle": True},
    "lzf": {"compression": "lzf"},
    "checksum": {"compression": "lzf", "shuffle": True, "fletcher32": True},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=4096),
    "blosc": hdf5plugin.Blosc(),
    "blosc with zstd and bits": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosc and a checksum": {**hdf5plugin.Blosc("blosclz"), "fletcher32": True},
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("code", ["<f4", ">f8"])
def test_filters(tmp_path, name, code):
    array = random_array("f4", (500, 701)).round().astype(code)
    path = write(tmp_path / "a.h5", array, chunks=(90, 200), **FILTERS[name])
    assert_figures(scan(path, status=1)["tensors"][0], array)


def test_an_unknown_filter_is_named_and_the_rest_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("packed", data=np.ones(1000, "f4"), **hdf5plugin.BZip2())
        file["plain"] = FINE
    found = scan(tmp_path, status=2, env={"HDF5_PLUGIN_PATH": str(tmp_path)})
    assert (names(found), found["errors"][0]["name"]) == (["plain"], "packed")
    assert "307" in messages(found)


def test_compact_scalar_compound_and_unwritten(tmp_path):
    records = np.array([(1, np.inf, b"a"), (2, 3, b"b")], [("n", "i2"), ("v", ">f4"), ("s", "S1")])
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as file:
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=NAN, dcpl=compact)
        file["plain"], file["scalar"], file["records"], file["text"] = NAN, 2.5, records, "words"
        part = file.create_dataset(
            "part", (8, 8), "f4", chunks=(4, 4), fillvalue=np.nan, compression="gzip"
        )
        part[:4] = 1
        expected = {name: file[name][()] for name in ("compact", "plain", "scalar", "part")}
    found = scan(tmp_path, status=1)
    for name, array in (expected | {"records.n": records["n"], "records.v": records["v"]}).items():
        assert_figures(by_name(found)[name], array)
    assert {skipped["name"] for skipped in found["skipped"]} == {"text", "records.s"}


def test_a_dataset_is_read_once_however_it_is_linked(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/x"] = FINE
        file["hard"], file["g/loop"] = file["g/x"], file["g"]
        file["alias"], file["dangling"] = h5py.SoftLink("/g/x"), h5py.SoftLink("/nowhere")
    found = scan(tmp_path)
    assert names(found) == ["g/x"]
    assert [skipped["name"] for skipped in found["skipped"]] == ["dangling"]


def test_external_links(tmp_path):
    write(tmp_path / "other.h5", NAN)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"] = h5py.ExternalLink("other.h5", "/x")
    assert_figures(by_name(scan(tmp_path / "a.h5", status=1))["link"], NAN)
    assert len(scan(tmp_path, status=1)["tensors"]) == 1
    (tmp_path / "other.h5").unlink()
    assert "other.h5" in messages(scan(tmp_path, status=2))


def test_a_virtual_dataset_without_its_source_is_not_clean(tmp_path):
    layout = h5py.VirtualLayout((2, 2), "f4")
    layout[:] = h5py.VirtualSource(write(tmp_path / "source.h5", NAN), "x", (2, 2))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    assert_figures(scan(tmp_path / "a.h5", status=1)["tensors"][0], NAN)
    (tmp_path / "source.h5").unlink()
    assert "source.h5" in messages(scan(tmp_path / "a.h5", status=2))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_file_that_a_writer_holds_open(tmp_path, libver):
    script = (
        "import h5py, sys; f = h5py.File(sys.argv[1], 'w', libver=sys.argv[2]);"
        "f['x'] = [1, float('nan')]; f.flush(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.h5", libver]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        found = scan(tmp_path, status=1)
        writer.kill()
    assert found["tensors"][0]["nan"] == 1
    assert "writer" in found["notes"][0]


def test_a_corrupt_chunk_is_an_error(tmp_path):
    path = write(tmp_path / "a.h5", np.arange(5000.0), compression="gzip", chunks=(5000,))
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(0).byte_offset
    data = bytearray(path.read_bytes())
    data[offset + 2000] ^= 0xFF
    path.write_bytes(data)
    assert "corrupt" in messages(scan(path, status=2))


def test_a_file_that_is_growing_in_swmr_mode(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        dataset = file.create_dataset("x", (0, 2), "f4", maxshape=(None, 2), chunks=(2, 2))
        file.swmr_mode = True
        for values in (FINE, FINE, NAN):
            dataset.resize(len(dataset) + 2, 0)
            dataset[-2:] = values
            dataset.flush()
        assert scan(tmp_path, status=1)["first_abnormal"]["first_bad_index"] == [5, 0]
