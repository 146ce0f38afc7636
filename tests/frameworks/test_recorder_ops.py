"""numcheck.record(ops=True), which hands the verdict to the tracers."""

import contextlib
import os

import numcheck
import pytest
import torch
from torch import nn

from tests.support import names, scan

X = torch.linspace(-2, 2, 24).view(3, 8)
MODES = ["ring", "all", "stats"]


class Gate(nn.Module):
    """Its part's output holds NaNs that it then drops."""

    def __init__(self):
        super().__init__()
        self.part = nn.Threshold(0, torch.nan)

    def forward(self, x):
        return self.part(x).nan_to_num()


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 2))


def train(model, bad_step=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(3):
        loss = (model(X).square().mean() - (100 if step == bad_step else 0)).log()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("gives_model", [True, False])
def test_the_error_names_an_operator_outside_the_model(tmp_path, mode, gives_model):
    model = net()
    with (
        pytest.raises(numcheck.NonFiniteError, match=r"log at \S*test_recorder_ops.py") as caught,
        numcheck.record(model if gives_model else None, tmp_path, mode=mode, ops=True),
    ):
        train(model, bad_step=1)
    assert "loss is NaN in step 1" in str(caught.value)
    assert str(caught.value).endswith(f"run: numcheck scan {tmp_path}")
    found = scan(tmp_path, status=1)
    assert found["complete"] and not found["notes"]
    assert ("0.weight" in names(found)) == (gives_model and mode != "ring")
    places = [(t["name"], t["batch"], t["call"]) for t in found["tensors"]]
    assert len(set(places)) == len(places)


@pytest.mark.parametrize("mode", MODES)
def test_a_nan_that_does_no_harm_stops_nothing(tmp_path, mode):
    model, plain = nn.Sequential(Gate(), net()), nn.Sequential(Gate(), net())
    with numcheck.record(model, tmp_path, mode=mode, ops=True):
        train(model)
    train(plain)
    assert all(map(torch.equal, model.parameters(), plain.parameters()))
    assert bool(os.listdir(tmp_path)) == (mode != "ring")


@pytest.mark.parametrize("mode", MODES)
def test_the_run_may_go_on_and_harmless_nans_take_no_blame(tmp_path, mode):
    model = nn.Sequential(Gate(), net())
    with numcheck.record(model, tmp_path, mode=mode, ops=True, raise_on_non_finite=False):
        train(model, bad_step=1)
    assert scan(tmp_path, status=1)["first_abnormal"]["op"] == "log"


def test_harm_that_shows_only_at_the_end_is_raised_there(tmp_path):
    model = net()
    with (
        pytest.raises(numcheck.NonFiniteError, match="log at"),
        numcheck.record(model, tmp_path, ops=True),
    ):
        model(X.log())
    assert scan(tmp_path, status=1)["complete"]


def test_an_error_that_a_nan_caused_goes_on_and_is_explained(tmp_path, caplog):
    model = net()
    with pytest.raises(ValueError, match="diverged"), numcheck.record(model, tmp_path, ops=True):
        if model(X.log()).isnan().any():
            raise ValueError("diverged")
    assert "log at" in caplog.text
    assert scan(tmp_path, status=1)["complete"]


def test_without_the_program_the_error_still_says_what_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMCHECK", str(tmp_path / "absent"))
    model = net()
    with (
        pytest.raises(numcheck.NonFiniteError, match="step 0\nrun: numcheck scan"),
        numcheck.record(model, tmp_path, ops=True),
    ):
        train(model, bad_step=0)


@pytest.mark.parametrize("bad_step", [None, 0])
def test_nothing_is_traced_after_the_block(tmp_path, bad_step):
    model, call = net(), nn.Module._call_impl
    with contextlib.suppress(numcheck.NonFiniteError), numcheck.record(model, tmp_path, ops=True):
        train(model, bad_step)
    assert (torch._C._len_torch_dispatch_stack(), nn.Module._call_impl) == (0, call)


def test_settings_that_need_the_modules_frames_are_refused(tmp_path):
    with pytest.raises(ValueError, match='mode="stats"'):
        numcheck.record(net(), tmp_path, ops=True, trace_batch_nums=[1])


def test_jax_is_traced_if_it_is_imported(tmp_path):
    jax = pytest.importorskip("jax")
    with (
        pytest.raises(numcheck.NonFiniteError, match=r"log at \S*test_recorder_ops.py"),
        numcheck.record(None, tmp_path, ops=True),
    ):
        step = jax.jit(jax.value_and_grad(lambda x: jax.numpy.log(x).sum()))
        float(step(X.numpy())[0])
    assert scan(tmp_path, status=1)["complete"]
