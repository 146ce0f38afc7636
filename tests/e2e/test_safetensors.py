import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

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


def by_hand(path, header, data):
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_every_dtype_that_the_library_writes(tmp_path):
    arrays = {name: random_array(dtype) for name, dtype in DTYPES.items() if name != "c128"}
    save_file(arrays, tmp_path / "a.safetensors", metadata={"format": "np"})
    found = scan(tmp_path, status=1)
    assert found["order"] == "name"
    for name, array in arrays.items():
        assert by_name(found)[name]["dtype"] == name
        assert_figures(by_name(found)[name], array)


def test_unaligned_data(tmp_path):
    header = {
        "a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "b": {"dtype": "F32", "shape": [1], "data_offsets": [1, 5]},
    }
    path = by_hand(tmp_path / "a.safetensors", header, b"\7" + struct.pack("<f", 1.5))
    assert [tensor["max"] for tensor in scan(path)["tensors"]] == [7, 1.5]


@pytest.mark.parametrize(
    "record",
    [
        {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        {"dtype": "F32", "shape": [2**62, 2**62], "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [2], "data_offsets": [8, 0]},
        {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
        {"dtype": "F4", "shape": [8], "data_offsets": [0, 8]},
        {"dtype": "F6_E2M3", "shape": [8], "data_offsets": [0, 6]},
    ],
)
def test_a_lying_header(tmp_path, record):
    found = scan(by_hand(tmp_path / "a.safetensors", {"a": record}, bytes(8)), status=2)
    assert found["errors"][0]["file"].endswith("a.safetensors")


@pytest.fixture
def sharded(tmp_path):
    save_file({"h.10.weight": NAN}, tmp_path / "model-00001-of-00002.safetensors")
    save_file({"h.2.weight": FINE}, tmp_path / "model-00002-of-00002.safetensors")
    return tmp_path


def test_shards_are_one_set_of_names(sharded):
    np.save(sharded / "extra.npy", FINE)
    found = scan(sharded, status=1)
    assert names(found) == ["extra", "h.2.weight", "h.10.weight"]
    assert found["first_abnormal"]["cause"] == "weight"


def test_a_missing_shard_is_not_clean(sharded):
    (sharded / "model-00001-of-00002.safetensors").unlink()
    assert "1 of its 2 shards" in messages(scan(sharded, status=2))
    assert names(scan(sharded / "model-00002-of-00002.safetensors")) == ["h.2.weight"]


def test_the_index_is_checked(sharded):
    files = {
        "h.2.weight": "model-00002-of-00002.safetensors",
        "lost": "model-00001-of-00002.safetensors",
    }
    (sharded / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert [error["name"] for error in scan(sharded, status=2)["errors"]] == ["lost"]
