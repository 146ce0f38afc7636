"""Wherever torch.save can put a number, a NaN there is a finding or a note."""

import io
import pickle

import numpy as np
import torch

from tests.planting import LEAVES, assert_never_silent, floats, nested, saved_by
from tests.support import names, scan


def tensor(rng, bad):
    types = [torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.complex64]
    return torch.from_numpy(floats(rng, bad)).to(types[rng.integers(len(types))])


def torch_bytes(value):
    return saved_by(lambda stream: torch.save(value, stream))


def with_attribute(rng, bad):
    result = torch.ones(2)
    result.scale = tensor(rng, bad)
    return result


def module(rng, bad):
    result = torch.nn.Identity()
    result.register_buffer("table", tensor(rng, bad))
    return result


def state_in_a_tensor(rng, bad):
    state = bytearray(pickle.dumps({"scale": torch.from_numpy(floats(rng, bad))}))
    return {"fc._extra_state": torch.frombuffer(state, dtype=torch.uint8)}


TORCH_LEAVES = {
    "tensor": tensor,
    "parameter": lambda rng, bad: torch.nn.Parameter(torch.from_numpy(floats(rng, bad))),
    "sparse": lambda rng, bad: torch.from_numpy(floats(rng, bad)).to_sparse(),
    "tensor's attribute": with_attribute,
    "module": module,
    "saved in BytesIO": lambda rng, bad: io.BytesIO(torch_bytes({"x": tensor(rng, bad)})),
    "pickled in a tensor": state_in_a_tensor,
}


def test_torch_save(tmp_path):
    def writer(make):
        return lambda path, rng, bad: torch.save(
            make(rng, bad),
            path.with_suffix(".pt"),
            pickle_protocol=int(rng.choice([2, 4])),
            _use_new_zipfile_serialization=rng.random() < 0.7,
        )

    writers = {place: writer(nested(leaf)) for place, leaf in (LEAVES | TORCH_LEAVES).items()}
    assert_never_silent(tmp_path, writers, rounds=6)


def test_extra_state_in_a_distributed_checkpoint(tmp_path):
    from torch.distributed import checkpoint

    state = io.BytesIO(torch_bytes({"amax": torch.tensor([1, np.nan])}))
    checkpoint.save({"w": torch.ones(2), "_extra_state": state}, checkpoint_id=tmp_path)
    assert set(names(scan(tmp_path, status=1))) == {"w", "_extra_state.amax"}
