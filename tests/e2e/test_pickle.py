import argparse
import os
import pickle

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


def dumped(folder, value, protocol=4):
    (folder / "a.pkl").write_bytes(pickle.dumps(value, protocol))
    return folder / "a.pkl"


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_in_every_protocol(tmp_path, protocol):
    arrays = {
        name: random_array(DTYPES[name])
        for name in ("f64", "f16", "bf16", "e4m3fn", "i64", "bool", "c64")
    }
    arrays |= {"large": np.asfortranarray(random_array("f4", (400, 500))), "big": NAN.astype(">f4")}
    arrays |= {
        "tiny": NAN,
        "turned": random_array("f4").transpose(1, 2, 0),
        "empty": np.zeros((0, 2)),
    }
    found = scan(dumped(tmp_path, arrays, protocol), status=1)
    assert (names(found), found["order"]) == (list(arrays), "container")
    for name, array in arrays.items():
        assert_figures(by_name(found)[name], array)


def test_keys_lead_through_containers_and_objects(tmp_path):
    value = {"z": [FINE, (FINE, 3)], 7: argparse.Namespace(w=NAN, lr=np.float64(0.1)), "s": "text"}
    assert names(scan(dumped(tmp_path, value), status=1)) == ["z.0", "z.1.0", "7.w"]


def test_nothing_is_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"), NAN)

    assert scan(dumped(tmp_path, {"x": Payload()}), status=1)["summary"]["abnormal"] == 1
    assert not (tmp_path / "ran").exists()


def test_shared_and_cyclic_references_stay_cheap(tmp_path):
    value = [NAN]
    for _ in range(100):
        value = [value, value]
    value.append(value)
    assert 1 <= len(scan(dumped(tmp_path, value), status=1)["tensors"]) <= 1024


def test_nesting_beyond_the_limit_is_an_error(tmp_path):
    inner = pickle.dumps(NAN, 2)[:-1]
    (tmp_path / "a.pkl").write_bytes(inner + b"\x85" * 100_000 + b".")
    assert "limit" in messages(scan(tmp_path, status=2))


def test_a_tensor_that_no_name_reaches_is_an_error(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(NAN, 2)[:-1] + b"0N.")
    assert "no name reaches" in messages(scan(tmp_path, status=2))


def test_several_pickles_in_one_file(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(FINE) + pickle.dumps(NAN))
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "1"


def test_a_dict_saved_by_numpy(tmp_path):
    np.save(tmp_path / "acts.npy", {"fc": NAN})
    assert_figures(by_name(scan(tmp_path, status=1))["fc"], NAN)


def test_a_pickle_cut_at_any_length(tmp_path):
    whole = pickle.dumps({"x": NAN})
    for length in range(len(whole)):
        (tmp_path / f"{length}x.pkl").write_bytes(whole[:length])
    assert len(scan(tmp_path, status=2)["errors"]) == len(whole)


def test_one_array_under_many_names(tmp_path):
    assert len(scan(dumped(tmp_path, {f"t{i}": FINE for i in range(100)}))["tensors"]) == 100


def test_a_float_that_is_nan_is_noted(tmp_path):
    assert "loss is NaN" in scan(dumped(tmp_path, {"w": FINE, "loss": float("nan")}))["notes"][0]
