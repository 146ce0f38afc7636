"""Zarr as zarr-python and TensorStore write it, in folders and in OCDBT."""

import json
import os
import shutil
import zipfile

import numcodecs
import numpy as np
import pytest
import tensorstore as ts
import zarr
from zarr import codecs

from tests.support import (
    DTYPES,
    FINE,
    NAN,
    assert_figures,
    by_name,
    diff,
    messages,
    names,
    random_array,
    scan,
)

X = random_array(np.float32)
CHUNKS = (4, 6, 7)
ZSTD = {"id": "zstd", "level": 1}
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
VERSION2 = {
    "plain": {"compressors": None},
    "fortran": {"order": "F"},
    "nested": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "blosc": {"compressors": numcodecs.Blosc("lz4")},
    "bitshuffle": {"compressors": numcodecs.Blosc("zstd", shuffle=2)},
    "gzip": {"compressors": numcodecs.GZip()},
    "lz4": {"compressors": numcodecs.LZ4()},
    "shuffle": {"filters": [numcodecs.Shuffle(4)], "compressors": numcodecs.Zlib()},
    "twice": {"filters": [numcodecs.Zlib(0), numcodecs.CRC32C()]},
}
VERSION3 = {
    "plain": {"compressors": None},
    "dots": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "old_keys": {"chunk_key_encoding": {"name": "v2"}},
    "big": {"serializer": codecs.BytesCodec(endian="big")},
    "blosc": {"compressors": codecs.BloscCodec()},
    "checked": {"compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "transposed": {"filters": [codecs.TransposeCodec(order=(2, 0, 1))]},
    "sharded": {"shards": (8, 6, 14)},
    "index_first": {"shards": {"shape": (4, 18, 7), "index_location": "start"}},
}


def with_tensorstore(kvstore, array, driver="zarr", **metadata):
    spec = {"driver": driver, "kvstore": kvstore, "metadata": metadata}
    store = ts.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()
    store.write(array).result()


def in_folder(path):
    return {"driver": "file", "path": str(path)}


def in_ocdbt(path, key, **config):
    return {"driver": "ocdbt", "base": f"file://{path}/", "path": key, "config": config}


def notes(found):
    return json.dumps(found["notes"])


@pytest.mark.parametrize("version, variants", [(2, VERSION2), (3, VERSION3)])
def test_layouts_and_codecs(tmp_path, version, variants):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    for name, options in variants.items():
        group.create_array(f"layer/{name}", data=X, chunks=CHUNKS, **options)
    if version == 2:
        zarr.consolidate_metadata(tmp_path / "a.zarr")
    found = scan(tmp_path, status=1)
    assert sorted(names(found)) == sorted(f"layer/{name}" for name in variants)
    assert (found["skipped"], "absent" in notes(found)) == ([], False)
    for tensor in found["tensors"]:
        assert_figures(tensor, X)


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
def test_every_type(tmp_path, driver):
    arrays = {name: random_array(dtype) for name, dtype in DTYPES.items()}
    for name, array in arrays.items():
        with_tensorstore(in_folder(tmp_path / name), array, driver)
    found = by_name(scan(tmp_path, status=1))
    for name, array in arrays.items():
        assert found[name]["dtype"] == name
        assert_figures(found[name], array)


@pytest.mark.parametrize("version", [2, 3])
def test_odd_arrays(tmp_path, version):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    arrays = {"0": np.array(np.nan), "c": np.zeros((0, 3)), "big": X.astype(">c16")}
    for name, array in arrays.items():
        group.create_array(name, data=array)
    group.create_array("words", shape=2, dtype=str)[:] = ["a", "b"]
    found = scan(tmp_path, status=1)
    for name, array in arrays.items():
        assert_figures(by_name(found)[name], array)
    assert len(found["skipped"]) == 1


def test_shards_of_a_transposed_array(tmp_path):
    inner = [{"name": "transpose", "configuration": {"order": [1, 0, 2]}}, BYTES]
    with_tensorstore(
        in_folder(tmp_path / "x"),
        X,
        "zarr3",
        chunk_grid={"name": "regular", "configuration": {"chunk_shape": [4, 9, 10]}},
        codecs=[
            {"name": "transpose", "configuration": {"order": [2, 0, 1]}},
            {
                "name": "sharding_indexed",
                "configuration": {"chunk_shape": [5, 2, 3], "codecs": inner},
            },
        ],
    )
    assert_figures(scan(tmp_path, status=1)["tensors"][0], X)


@pytest.mark.parametrize("compressor", [None, ZSTD, {"id": "zlib"}, {"id": "blosc"}])
@pytest.mark.parametrize("chunks", [(1100, 700), (2048, 2100)], ids=["lone", "large"])
def test_large_chunks(tmp_path, compressor, chunks):
    shape = (1000, 700) if chunks[1] == 700 else (150, 4300)
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.save(tmp_path / "x.npy", array)
    with_tensorstore(in_folder(tmp_path / "z/x"), array, chunks=chunks, compressor=compressor)
    diff(tmp_path / "x.npy", tmp_path / "z", "--atol", "0", "--rtol", "0")
    chunk = tmp_path / "z/x/0.0"
    os.truncate(chunk, chunk.stat().st_size - 1)
    assert "chunk 0.0" in messages(scan(tmp_path / "z", status=2))


@pytest.mark.parametrize(
    "dtype, fill, options",
    [
        ("f2", np.nan, {"zarr_format": 2}),
        (">f8", -0.1, {"zarr_format": 2}),
        ("i2", -7, {}),
        ("c8", complex(1, -np.inf), {}),
        ("f4", np.nan, {"shards": (4, 8)}),
    ],
)
def test_absent_chunks_are_the_fill_value(tmp_path, dtype, fill, options):
    array = zarr.create_array(
        tmp_path, shape=(5, 6), chunks=(2, 4), dtype=dtype, fill_value=fill, **options
    )
    array[:2] = 3
    found = scan(tmp_path, status=0 if np.isfinite(fill) else 1)
    assert_figures(found["tensors"][0], array[:])
    assert "4 chunks absent" in notes(found)


@pytest.mark.parametrize("version", [2, 3])
def test_attributes(tmp_path, version):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    group.create_array("w", data=FINE, attributes={"norm": "inf", "missing_value": np.nan})
    assert (names(found := scan(tmp_path)), len(found["skipped"])) == (["w"], 1)
    group["w"].attrs["run"] = {"history": [1.0, np.nan], "max_norm": np.inf}
    assert "run.history" in notes(scan(tmp_path))
    group["w"].attrs["scale"] = [1.0, np.nan]
    assert_figures(by_name(scan(tmp_path, status=1))["w.attrs.scale"], np.array([1.0, np.nan]))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_an_array_that_consolidated_metadata_lists_must_be_there(tmp_path, version):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    group.create_array("w", data=FINE)
    group.create_group("inner").create_array("x", data=FINE)
    zarr.consolidate_metadata(tmp_path)
    scan(tmp_path)
    shutil.rmtree(tmp_path / "inner/x")
    assert "inner/x" in messages(scan(tmp_path, status=2))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_store(tmp_path, compression):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w", compression=compression) as store:
        group = zarr.open_group(store, mode="w")
        group.create_array("x", data=X, chunks=CHUNKS, shards=(8, 6, 14))
        group.create_array("replaced", data=FINE, compressors=None)[:] = NAN
        group.create_array("unwritten", shape=2, dtype="f4")
    found = scan(tmp_path, status=1)
    assert_figures(by_name(found)["x"], X)
    assert_figures(by_name(found)["replaced"], NAN)
    assert "unwritten: 1 chunk absent" in notes(found)


def test_an_unknown_codec_is_named(tmp_path):
    zarr.create_array(tmp_path / "a", data=FINE, zarr_format=2, compressors=numcodecs.BZ2())
    zarr.create_array(tmp_path / "b", data=FINE, zarr_format=2, filters=[numcodecs.Delta("f4")])
    found = messages(scan(tmp_path, status=2))
    assert "codec bz2" in found and "codec delta" in found


def test_a_metadata_file_stands_for_its_array(tmp_path):
    zarr.open_group(tmp_path, mode="w").create_array("x", data=NAN)
    assert_figures(scan(tmp_path / "x/zarr.json", status=1)["tensors"][0], NAN)
    assert "give its folder" in messages(scan(tmp_path / "zarr.json", status=2))


@pytest.mark.parametrize("version, document", [(2, ".zarray"), (3, "zarr.json")])
def test_chunks_without_metadata(tmp_path, version, document):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    group.create_array("a", data=FINE)
    group.create_array("b", data=NAN)
    (tmp_path / "b" / document).unlink()
    assert "hidden files" in messages(scan(tmp_path, status=2))


def test_files_that_are_links_to_shared_blobs(tmp_path):
    for name, array in {"a": FINE, "b": NAN, "c": NAN}.items():
        zarr.create_array(tmp_path / "z" / name, data=array)
    for path in [path for path in (tmp_path / "z").rglob("*") if path.is_file()]:
        blob = tmp_path / str(hash(path.read_bytes()))
        path.replace(blob)
        path.symlink_to(blob)
    found = scan(tmp_path / "z", status=1)
    assert ([tensor["nan"] for tensor in found["tensors"]], found["skipped"]) == ([0, 1, 1], [])
    (tmp_path / "z/b/c/0/0").resolve().unlink()
    scan(tmp_path / "z", status=2)


def assert_every_cut_fails(whole, part, cuts):
    size = (whole / part).stat().st_size
    lengths = {*range(0, size, size // 12 + 1), size - 1}
    for length in lengths:
        os.truncate(shutil.copytree(whole, cuts / f"cut{length}x") / part, length)
    errors = scan(cuts, status=2)["errors"]
    failed = {os.path.relpath(error["file"], cuts).split("/")[0] for error in errors}
    assert failed == set(os.listdir(cuts))
    shutil.rmtree(cuts)


@pytest.mark.parametrize(
    "options, part",
    [
        *[(VERSION2[name] | {"zarr_format": 2}, "0.0.0") for name in ("blosc", "gzip", "lz4")],
        *[(VERSION3[name], "c/0/0/0") for name in ("plain", "big", "sharded", "index_first")],
        ({}, "zarr.json"),
    ],
)
def test_a_file_cut_short(tmp_path, options, part):
    zarr.create_array(tmp_path / "whole", data=X[:4, :6, :7], chunks=CHUNKS, **options)
    assert_every_cut_fails(tmp_path / "whole", part, tmp_path / "cuts")


@pytest.mark.parametrize(
    "config",
    [{}, {"max_inline_value_bytes": 0, "max_decoded_node_bytes": 200, "compression": None}],
    ids=["one_node", "deep_tree"],
)
def test_ocdbt(tmp_path, config):
    with_tensorstore(in_ocdbt(tmp_path, "a.b/", **config), X, chunks=(2, 3, 4), compressor=ZSTD)
    with_tensorstore(in_ocdbt(tmp_path, "a.c/", **config), X.T, "zarr3")
    found = scan(tmp_path, status=1)
    assert_figures(by_name(found)["a.b"], X)
    assert_figures(by_name(found)["a.c"], X.T)
    assert found["skipped"] == []


def test_a_damaged_ocdbt(tmp_path):
    whole = tmp_path / "whole"
    with_tensorstore(in_ocdbt(whole, "x/"), X)
    largest = max((whole / "d").iterdir(), key=lambda path: path.stat().st_size)
    for part in ("manifest.ocdbt", largest.relative_to(whole)):
        assert_every_cut_fails(whole, part, tmp_path / "cuts")
    ts.KvStore.open(in_ocdbt(whole, "")).result().write("stray", b"1234").result()
    assert "stray" in messages(scan(whole, status=2))
    manifest = bytearray((whole / "manifest.ocdbt").read_bytes())
    manifest[20] ^= 1
    (whole / "manifest.ocdbt").write_bytes(manifest)
    assert "crc32c" in messages(scan(whole, status=2))


def test_the_limit_on_absent_chunks(tmp_path):
    zarr.create_array(tmp_path, shape=(1 << 40,), chunks=(1 << 20,), dtype="f4")
    assert "above the limit" in messages(scan(tmp_path, status=2))
