"""The msgpack files that Flax writes."""

import flax
import ml_dtypes
import msgpack
import numpy as np
import pytest
from flax import serialization
from flax.training import checkpoints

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


def write(path, tree):
    path.write_bytes(serialization.to_bytes(tree))
    return path


def test_every_type(tmp_path):
    arrays = {name: random_array(dtype) for name, dtype in DTYPES.items()}
    arrays["empty"] = np.zeros((0, 3), np.float32)
    found = by_name(scan(write(tmp_path / "a.msgpack", {"params": arrays}), status=1))
    for name, array in arrays.items():
        assert_figures(found[f"params.{name}"], array)


@pytest.mark.parametrize("name", ["int4", "uint4", "float4_e2m1fn", "float8_e8m0fnu"])
def test_narrow_types(tmp_path, name):
    array = np.arange(256 if "8" in name else 16).astype(np.uint8).view(getattr(ml_dtypes, name))
    found = scan(write(tmp_path / "a.msgpack", {"x": array}), status=None)
    assert_figures(by_name(found)["x"], array.astype(np.float32))


def test_a_nan_in_every_place_is_found(tmp_path):
    tree = {
        "scalar": np.float32("nan"),
        "float": np.nan,
        "complex": complex(1, np.nan),
        "floats": [1, 2.0, np.nan],
        "layers": [{"w": FINE}, {"w": NAN}],
        "numbered": {7: NAN},
        "step": 3,
        "note": "text",
        "nothing": None,
    }
    (tmp_path / "a.msgpack").write_bytes(serialization.msgpack_serialize(tree))
    found = scan(tmp_path, status=1)
    bad = {name for name, tensor in by_name(found).items() if tensor["nan"]}
    assert bad == {"scalar", "complex", "floats", "layers.1.w", "numbered.7"}
    assert {entry["name"] for entry in found["skipped"]} == {"step", "note"}
    assert "float is NaN" in found["notes"][0]


@pytest.mark.parametrize("pack", [serialization.msgpack_serialize, serialization.to_bytes])
def test_loose_floats_are_judged_as_in_a_pickle(tmp_path, pack):
    path = tmp_path / "a.msgpack"
    tree = {"w": FINE, "time": 1.5, "history": [1.0, np.nan], "config": {"max_norm": np.inf}}
    path.write_bytes(pack(tree))
    found = scan(path)
    assert (list(by_name(found)), len(found["notes"])) == (["w"], 1)
    path.write_bytes(pack({**tree, "logits": [1.0, np.nan]}))
    scan(path, status=1)


@pytest.mark.parametrize("chunk_size", [40_004, 9_000_004])
def test_chunked_arrays_are_joined(tmp_path, monkeypatch, chunk_size):
    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", chunk_size)
    arrays = {"big": random_array(np.float32, (3000, 1001)), "small": FINE}
    np.savez(tmp_path / "a.npz", **arrays)
    path = write(tmp_path / "a.msgpack", arrays)
    assert b"__msgpack_chunked_array__" in path.read_bytes()
    assert diff(path, tmp_path / "a.npz", "--exact")["summary"]["identical"] == 2


def test_the_files_of_save_checkpoint(tmp_path):
    with flax.config.temp_flip_flag("use_orbax_checkpointing", False):
        for step, kernel in ((10, FINE), (20, NAN)):
            checkpoints.save_checkpoint(tmp_path, {"step": step, "kernel": kernel}, step, keep=2)
    first = scan(tmp_path, status=1)["first_abnormal"]
    assert (first["name"], first["batch"]) == ("kernel", 20)


@pytest.mark.parametrize("tree", [NAN, {"step": 1, "w": NAN}], ids=["array", "map"])
def test_a_file_is_known_by_its_contents(tmp_path, tree):
    assert len(names(scan(write(tmp_path / "weights.ckpt", tree), status=1))) == 1


@pytest.mark.parametrize("name", ["{}x.msgpack", "checkpoint_{}"])
def test_a_file_cut_at_any_length(tmp_path, name):
    whole = serialization.to_bytes({"a": {"w": FINE}, "lr": 0.5})
    lengths = range(len(whole))
    for length in lengths:
        (tmp_path / name.format(length)).write_bytes(whole[:length])
    assert len({error["file"] for error in scan(tmp_path, status=2)["errors"]}) == len(lengths)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (serialization.to_bytes({"w": FINE}) * 2, "follow its end"),
        (msgpack.packb({"w": msgpack.ExtType(9, NAN.tobytes())}), "extension 9"),
        (msgpack.packb({"w": {b"nd": True, b"data": NAN.tobytes()}}), "msgpack-numpy"),
        (b"\x91" * 300 + b"\0", "256 levels"),
    ],
    ids=["two trees", "extension", "msgpack-numpy", "deep"],
)
def test_what_is_not_read_is_an_error(tmp_path, content, cause):
    (tmp_path / "a.msgpack").write_bytes(content)
    assert cause in messages(scan(tmp_path, status=2))
