"""HDF5's attributes and external storage, and the HDF5 file in a .keras."""

import io
import zipfile

import h5py
import numpy as np
import pytest

from tests.support import FINE, INF, NAN, assert_figures, by_name, diff, messages, names, scan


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


def test_the_latest_format_is_never_called_corrupt(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file["plain"], file["mask"] = FINE, FINE > 0
        file["plain"].attrs["trained"] = True
        file.create_dataset("packed", data=FINE, compression="gzip")
    found = scan(tmp_path, status=None)
    assert_figures(by_name(found)["plain"], FINE)
    assert all("too old" in error["message"] for error in found["errors"])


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
