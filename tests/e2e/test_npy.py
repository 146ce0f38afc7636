import io
import zipfile

import ml_dtypes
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

OPAQUE = ("e4m3fn", "e4m3fnuz", "e5m2fnuz")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "CF")
def test_every_dtype_in_either_order(tmp_path, dtype, order):
    array = np.asarray(random_array(DTYPES[dtype]), order=order)
    np.save(tmp_path / "x.npy", array)
    flags = ["--dtype", dtype] if dtype in OPAQUE else []
    [tensor] = scan(tmp_path, *flags, status=None)["tensors"]
    assert tensor["dtype"] == dtype
    assert_figures(tensor, array)


@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i2", "u4", "i8", "c8", "c16"])
def test_big_endian(tmp_path, code):
    array = random_array(code).astype(">" + code)
    np.save(tmp_path / "x.npy", array)
    assert_figures(scan(tmp_path, status=None)["tensors"][0], array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_format_versions_are_recognised_by_content(tmp_path, version):
    with open(tmp_path / "activations", "wb") as file:
        np.lib.format.write_array(file, NAN, version)
    assert_figures(by_name(scan(tmp_path, status=1))["activations"], NAN)


@pytest.mark.parametrize("array", [np.array(np.nan), np.zeros((0, 3)), np.full(3, np.nan)])
def test_scalars_empty_arrays_and_no_finite_value(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    assert_figures(scan(tmp_path, status=int(array.size > 0))["tensors"][0], array)


def test_python_2_header(tmp_path):
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (2L,), }\n"
    body = np.array([1.0, 2.5]).tobytes()
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + body)
    assert_figures(scan(tmp_path)["tensors"][0], np.array([1.0, 2.5]))


def test_each_numeric_field_is_a_tensor(tmp_path):
    inner = [("v", "<f2", (2, 3)), ("n", ">i4")]
    array = np.zeros(5, np.dtype([("t", "S3"), ("größe€", "f8"), ("p", inner)], align=True))
    array["größe€"] = [1, 2, np.inf, 4, 5]
    array["p"]["v"] = random_array("f2", (5, 2, 3))
    array["p"]["n"] = range(5)
    with pytest.warns(UserWarning, match="3.0"):
        np.save(tmp_path / "x.npy", array)
    found = scan(tmp_path / "x.npy", status=1)
    assert_figures(by_name(found)["größe€"], array["größe€"])
    assert_figures(by_name(found)["p.v"], array["p"]["v"])
    assert_figures(by_name(found)["p.n"], array["p"]["n"])
    assert [skipped["name"] for skipped in found["skipped"]] == ["t"]


def test_bf16_is_assumed_and_said(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1, -1, np.nan, np.inf], ml_dtypes.bfloat16))
    np.save(tmp_path / "resaved.npy", np.load(tmp_path / "x.npy"))
    found = scan(tmp_path, status=1)
    assert [(t["nan"], t["pos_inf"], t["min"], t["max"]) for t in found["tensors"]] == [
        (1, 1, -1, 1)
    ] * 2
    assert "bf16" in found["notes"][0]


def test_one_byte_floats_need_their_type(tmp_path):
    np.save(tmp_path / "x.npy", np.frombuffer(b"\x7e\x7f\x80", ml_dtypes.float8_e4m3fn))
    assert "--dtype" in messages(scan(tmp_path, status=2))
    [fn] = scan(tmp_path, "--dtype", "float8_e4m3fn", status=1)["tensors"]
    assert (fn["min"], fn["max"], fn["first_bad_index"], fn["saturated"]) == (0, 448, [1], 1)
    [fnuz] = scan(tmp_path, "--dtype", "torch.float8_e4m3fnuz", status=1)["tensors"]
    assert (fnuz["min"], fnuz["max"], fnuz["first_bad_index"]) == (224, 240, [2])


@pytest.mark.parametrize(
    "array",
    [
        np.ones(65520, np.float16),
        np.tile(np.array([0, 1000], np.float16), 100),
        np.array([2**53, 2**53 + 1]),
        np.array([-(2**63), 2**63 - 1]),
        np.array([1.7e308, 1.7e308, -1e308]),
        (1000 + 0.001 * np.random.default_rng(0).normal(size=300_000)).astype(np.float32),
    ],
    ids=["f16 sum", "f16 squares", "past 2^53", "int64 ends", "f64 ends", "small spread"],
)
def test_figures_neither_overflow_nor_cancel(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    assert_figures(scan(tmp_path)["tensors"][0], array)


@pytest.mark.parametrize("order", "CF")
def test_a_tensor_of_many_pieces_is_the_same_on_any_threads(tmp_path, order):
    array = np.asarray(random_array("f4", (3, 1100, 3001)), order=order)
    np.save(tmp_path / "x.npy", array)
    one, many = (scan(tmp_path, "--threads", n, status=1)["tensors"] for n in (1, 7))
    assert one == many
    assert_figures(one[0], array)


def test_positions_past_32_bits(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float16, (2**31 + 2,))
    array[-2:] = 7, np.inf
    array.flush()
    [tensor] = scan(tmp_path, status=1)["tensors"]
    assert (tensor["max"], tensor["zero"], tensor["first_bad_index"]) == (7, 2**31, [2**31 + 1])


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_npz(tmp_path, monkeypatch, write, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    arrays = {
        "z": random_array("f4", (700, 900)),
        "a/b": np.asfortranarray(random_array("f2", (600, 1000))),
        "m": random_array("i8"),
        "none": np.zeros(0),
    }
    write(tmp_path / "acts.npz", **arrays)
    found = scan(tmp_path, status=1)
    assert names(found) == list(arrays)
    for tensor, array in zip(found["tensors"], arrays.values(), strict=True):
        assert_figures(tensor, array)


def test_npz_written_to_a_pipe(tmp_path):
    class Unseekable(io.BytesIO):
        def seek(self, *args):
            raise OSError

    stream = Unseekable()
    np.savez_compressed(stream, b=FINE, a=NAN)
    (tmp_path / "x.npz").write_bytes(stream.getvalue())
    assert_figures(by_name(scan(tmp_path, status=1))["a"], NAN)


def test_a_damaged_deflate_stream_is_an_error(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", a=np.random.default_rng(0).random(9000), b=FINE)
    data = bytearray((tmp_path / "x.npz").read_bytes())
    data[30000] ^= 0x10
    (tmp_path / "x.npz").write_bytes(data)
    found = scan(tmp_path, status=2)
    assert (names(found), found["errors"][0]["name"]) == (["b"], "a")
