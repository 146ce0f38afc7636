"""HDF5's attributes and external storage, and the HDF5 file in a .keras."""

import io
import zipfile

import h5py
import numpy as np
import pytest

from tests.support import (
    FINE,
    INF,
    NAN,
    assert_figures,
    by_name,
    diff,
    messages,
    names,
    random_array,
    scan,
)


def test_attributes_with_bad_values_are_tensors(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["block/x"] = FINE
        file.attrs["loss"] = np.nan
        file["block"].attrs["scales"] = INF.astype(">f2")
        file["block/x"].attrs["pair"] = np.array([(1, np.nan)], [("n", "i4"), ("mean", "f8")])
    found = by_name(scan(tmp_path, status=1))
    assert set(found) == {"attrs.loss", "block.attrs.scales", "block/x", "block/x.attrs.pair.mean"}
    assert_figures(found["block.attrs.scales"], INF.astype("f2"))


def test_healthy_attributes_are_no_findings_and_are_not_compared(tmp_path):
    for seed in (0, 1):
        with h5py.File(tmp_path / f"{seed}.h5", "w") as file:
            file["x"] = FINE
            file["x"].attrs.update(_FillValue=np.nan, valid_range=[0, np.inf], unit="m", on=True)
            file.attrs.update(times=np.random.default_rng(seed).random(9), max_norm=np.inf)
    found = scan(tmp_path / "0.h5")
    assert names(found) == ["x"]
    assert "attrs.times" in [entry["name"] for entry in found["skipped"]]
    diff(tmp_path / "0.h5", tmp_path / "1.h5")


def test_external_storage(tmp_path):
    values = np.tile(NAN, 50)
    (tmp_path / "first").write_bytes(bytes(7) + values.tobytes()[:100])
    (tmp_path / "rest").write_bytes(values.tobytes()[100:])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        parts = [("first", 7, 100), ("rest", 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("x", values.shape, values.dtype, external=parts)
    assert_figures(scan(tmp_path / "a.h5", status=1)["tensors"][0], values)
    assert_figures(scan("a.h5", status=1, cwd=tmp_path)["tensors"][0], values)
    (tmp_path / "rest").write_bytes(values.tobytes()[100:-1])
    assert "truncated" in messages(scan(tmp_path / "a.h5", status=2))
    (tmp_path / "rest").unlink()
    assert "missing" in messages(scan(tmp_path / "a.h5", status=2))


def test_types_in_the_latest_format(tmp_path):
    records = np.zeros(3, [("on", "?"), ("part", [("name", "S3"), ("x", "f4", (2, 2))])])
    records["part"]["x"][1] = NAN
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["mask"], file["phase"], file["records"] = FINE > 0, NAN * 1j, records
        file["mask"].attrs.update(trained=True, table=np.zeros(900), phase=INF.astype("c8"))
    found = by_name(scan(tmp_path, status=1))
    assert_figures(found["mask"], FINE > 0)
    assert_figures(found["phase"], NAN * 1j)
    assert_figures(found["records.part.x"], records["part"]["x"])
    assert_figures(found["mask.attrs.phase"], INF.astype("c8"))


@pytest.mark.parametrize("maxshape", [None, (None, 70)])
def test_compressed_chunks_in_the_latest_format(tmp_path, maxshape):
    values = random_array("f4", (300, 70))
    shapes = [(300, 70), (250, 70), (7, 9), (1, 10)]
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        for chunks in shapes:
            options = {"chunks": chunks, "maxshape": maxshape, "compression": "gzip"}
            file.create_dataset(f"x{chunks[0]}", data=values, fletcher32=chunks[0] == 7, **options)
    found = scan(tmp_path, status=1)["tensors"]
    assert len(found) == len(shapes)
    for tensor in found:
        assert_figures(tensor, values)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_virtual_dataset_over_the_latest_format(tmp_path, libver):
    values = random_array("f4", (6, 8))
    source = tmp_path / "a source with a long name.h5"
    with h5py.File(source, "w", libver="latest") as file:
        file.create_dataset("a long name too", data=values, compression="gzip")
        other = h5py.VirtualSource(file["a long name too"])
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        file["own"] = values[0]
        layout = h5py.VirtualLayout((7, 8), "f4")
        layout[0] = h5py.VirtualSource(".", "own", (8,))
        layout[1:7:2] = other[:3]
        layout[[2, 4, 6]] = other[[3, 4, 5]]
        file.create_virtual_dataset("x", layout)
    found = scan(tmp_path / "a.h5", status=1 if libver == "latest" else None)
    if found["errors"]:
        assert "too old" in messages(found)
    else:
        with h5py.File(tmp_path / "a.h5") as file:
            assert_figures(by_name(found)["x"], file["x"][...])


def test_the_latest_format_is_never_called_corrupt(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["plain"] = FINE
        file["plain"].attrs.update({f"flag{i}": True for i in range(20)})
        file.create_dataset("grid", data=FINE, maxshape=(None, None), compression="gzip")
    found = scan(tmp_path, status=None)
    assert_figures(by_name(found)["plain"], FINE)
    assert all("too old" in error["message"] for error in found["errors"])


@pytest.mark.parametrize("signature", [b"OHDR", b"FADB", b"GCOL"])
def test_damage_in_the_latest_format_is_not_hidden(tmp_path, signature):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        layout = h5py.VirtualLayout((2, 2), "f4")
        layout[:] = h5py.VirtualSource(".", "x", (2, 2))
        file.create_virtual_dataset("view", layout)
        file.create_dataset("x", data=FINE, chunks=(1, 2), compression="gzip")
    scan(tmp_path)
    content = bytearray((tmp_path / "a.h5").read_bytes())
    content[content.rindex(signature) + 42] ^= 1
    (tmp_path / "a.h5").write_bytes(content)
    scan(tmp_path, status=2)


def keras_file(weights, name="model.weights.h5", compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.writestr("config.json", "{}")
        archive.writestr(name, weights.getvalue())
    return stream.getvalue()


@pytest.fixture
def weights():
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file["layers/dense/vars/0"] = FINE
        file.create_dataset("layers/dense/vars/1", data=NAN.ravel(), compression="gzip")
        file["layers/dense/vars"].attrs["name"] = "head"
    return stream


def test_keras_weights_in_hdf5(tmp_path, weights):
    (tmp_path / "a.keras").write_bytes(keras_file(weights))
    found = by_name(scan(tmp_path, status=1))
    assert_figures(found["head/kernel"], FINE)
    assert_figures(found["head/bias"], NAN.ravel())
    (tmp_path / "a.keras").write_bytes(keras_file(weights, compression=zipfile.ZIP_DEFLATED))
    assert "unzip" in messages(scan(tmp_path, status=2))


def test_keras_weights_in_npz(tmp_path):
    stream = io.BytesIO()
    np.savez(stream, **{"layers/dense": {"0": NAN}})
    (tmp_path / "a.keras").write_bytes(keras_file(stream, "model.weights.npz"))
    assert_figures(scan(tmp_path, status=1)["tensors"][0], NAN)


def test_a_keras_file_or_its_weights_cut_short(tmp_path, weights):
    whole, inner = keras_file(weights), weights.getvalue()
    cuts = [whole[:length] for length in range(0, len(whole), 97)]
    cuts += [keras_file(io.BytesIO(inner[:length])) for length in range(0, len(inner), 997)]
    for number, cut in enumerate(cuts):
        (tmp_path / f"{number}x.keras").write_bytes(cut)
    assert len({error["file"] for error in scan(tmp_path, status=2)["errors"]}) == len(cuts)
