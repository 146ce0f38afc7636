import contextlib
import copy
import os
import pickle

import numcheck
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM

from tests.frameworks.jobs import torchrun
from tests.support import assert_figures, by_name, diff, scan

X = torch.linspace(-2, 2, 24).view(3, 8)


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.z, self.a, self.relu = nn.Linear(8, 8), nn.Linear(8, 8), nn.ReLU(inplace=True)
        self.reentrant = reentrant

    def forward(self, x, extras=None):
        hidden = self.relu(self.z(x))
        out = (
            self.a(hidden)
            if self.reentrant is None
            else checkpoint(self.a, hidden, use_reentrant=self.reentrant)
        )
        return {"logits": self.relu(out) + hidden}


def train(net, recording, steps=2):
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    with recording:
        for _ in range(steps):
            net(X, extras={"mask": [torch.full((2, 2), -np.inf).triu(1)]})[
                "logits"
            ].square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    return net.state_dict()


def test_frames_hold_what_each_call_saw(tmp_path):
    net = Net()
    train(net, numcheck.record(net, tmp_path, mode="all", gradients=True))
    found = scan(tmp_path, "--batches", 0)
    assert [(t["name"], t["call"]) for t in found["tensors"]][:6] == [
        (name, 0)
        for name in ("z.weight", "z.bias", "z.input[0]", "z.output", "relu.input[0]", "relu.output")
    ]
    fresh, tensors = Net(), by_name(found)
    assert_figures(tensors["z.output"], fresh.z(X).numpy(force=True))
    assert_figures(tensors["z.weight"], fresh.z.weight.numpy(force=True))
    fresh(X)["logits"].square().sum().backward()
    assert_figures(tensors["a.weight.grad"], fresh.a.weight.grad.numpy())
    assert [t["call"] for t in found["tensors"] if t["name"] == "relu.output"] == [0, 1]
    assert (tensors["input.extras.mask[0]"]["mask"], tensors["output.logits"]["role"]) == (
        True,
        "output",
    )


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("mode", ["ring", "all", "stats"])
def test_results_are_unchanged(tmp_path, mode, reentrant):
    net = Net(reentrant)
    recorded = train(net, numcheck.record(net, tmp_path, mode=mode, gradients=True))
    plain = train(Net(reentrant), contextlib.nullcontext())
    assert all(torch.equal(recorded[name], plain[name]) for name in plain)
    assert bool(os.listdir(tmp_path)) == (mode != "ring")


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_and_figures_pair_with_a_plain_run(tmp_path, reentrant):
    for name, net, mode in [
        ("plain", Net(), "all"),
        ("again", Net(reentrant), "all"),
        ("figures", Net(), "stats"),
    ]:
        train(net, numcheck.record(net, tmp_path / name, mode=mode, gradients=True))
    assert diff(tmp_path / "plain", tmp_path / "again")["first_different"] is None
    diff(tmp_path / "plain", tmp_path / "figures")


def test_traced_batches_filters_and_abort(tmp_path):
    net = Net()
    settings = {
        "trace_batch_nums": [1],
        "abort_after_batch_num": 1,
        "include": "[az]",
        "exclude": "a",
    }
    with pytest.raises(numcheck.Abort, match="after batch 1"):
        train(net, numcheck.record(net, tmp_path, **settings), steps=5)
    assert {(t["batch"], t["layer"]) for t in scan(tmp_path)["tensors"]} == {(1, "z")}


@pytest.mark.parametrize("mode", ["ring", "all", "stats"])
def test_overflow_that_a_scaler_skips_is_no_alarm(tmp_path, mode):
    net, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=2.0**30)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    with numcheck.record(net, tmp_path, mode=mode, gradients=True):
        for _ in range(2):
            with torch.autocast("cpu", torch.float16):
                loss = net(X)["logits"].float().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() == 2.0**28
    if mode == "ring":
        assert not os.listdir(tmp_path)
    else:
        assert by_name(scan(tmp_path))["a.weight.grad"]["allowed"]


def test_a_compiled_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"torch\.compile"):
        numcheck.record(torch.compile(Net(), backend="eager"), tmp_path).__enter__()


JOB = """
import sys, torch, numcheck
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from tests.frameworks.jobs import leave_together
torch.distributed.init_process_group("gloo")
net = WRAPPER(torch.nn.Sequential(torch.nn.Linear(2, 2)))
with numcheck.record(net, sys.argv[1], mode="all", gradients=True):
    net(torch.ones(2)).sum().backward()
leave_together()
"""


@pytest.mark.parametrize("wrapper", ["DistributedDataParallel", "fully_shard"])
def test_each_rank_writes_its_own_files(tmp_path, wrapper):
    (tmp_path / "job.py").write_text(JOB.replace("WRAPPER", wrapper))
    torchrun(2, tmp_path / "job.py", tmp_path / "dump")
    assert [
        t["rank"] for t in scan(tmp_path / "dump")["tensors"] if t["name"] == "0.weight.grad"
    ] == [0, 1]


@pytest.mark.parametrize("backward", [False, True])
def test_a_fine_tuning_run_that_blows_up_in_f16(tmp_path, backward):
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float16)
    mlp, tokens = model.transformer.h[3].mlp, torch.arange(100, 112)[None]
    optimizer = torch.optim.SGD(mlp.parameters(), 1e-4)
    with (
        pytest.raises(numcheck.NonFiniteError),
        numcheck.record(model, tmp_path, gradients=backward),
    ):
        for step in range(3):
            if step == 1 and backward:
                # The forward pass stays small, and the gradient through c_proj does not.
                mlp.c_fc.weight.data.zero_()
                mlp.c_fc.bias.data.zero_()
                mlp.c_proj.weight.data.copy_(mlp.c_proj.weight.sign() * 6e4)
            elif step == 1:
                mlp.c_proj.weight.data *= 4000
            (model(tokens, labels=tokens).loss * 64).backward()
            optimizer.step()
            model.zero_grad()
    first = scan(tmp_path, status=1)["first_abnormal"]
    assert (first["batch"], first["layer"], first["cause"]) == (
        1,
        "transformer.h.3.mlp.c_proj",
        "created",
    )
    assert first["role"] == ("grad_input" if backward else "output")


def test_a_copy_of_the_model_is_not_recorded(tmp_path):
    net = Net()
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
            twin(X)["logits"].sum().backward()
        net.z(X)
    assert {t["layer"] for t in scan(tmp_path)["tensors"]} == {"z"}


def test_the_inputs_of_a_failing_call_are_in_the_dump(tmp_path):
    net = Net()
    with pytest.raises(RuntimeError, match="shapes"), numcheck.record(net, tmp_path):
        net(X[:, :5])
    assert_figures(by_name(scan(tmp_path))["z.input[0]"], X[:, :5].numpy())


def test_statistics_are_torchs_and_name_the_layer(tmp_path):
    net = Net()
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path, mode="stats"):
        train(net, contextlib.nullcontext(), steps=1)
        net.a.register_forward_hook(lambda _, __, y: y / 0, prepend=True)
        net(X)
    assert os.listdir(tmp_path) == ["numcheck.jsonl"]
    found = scan(tmp_path, status=1)
    assert [found["first_abnormal"][key] for key in ("name", "batch")] == ["a.output", 1]
    ours, theirs = found["tensors"][3], Net().z(X).double()
    assert (ours["name"], ours["min"], ours["max"]) == ("z.output", *theirs.aminmax())
    assert ours["l2"] == pytest.approx(theirs.norm().item(), rel=1e-5)


def test_a_wide_ring_waits_for_the_device_once_per_group(tmp_path, monkeypatch):
    net, waits = nn.Sequential(*(nn.Linear(8, 8) for _ in range(100))), []
    for name in ("tolist", "item", "cpu", "__bool__"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, real=real: waits.append(1) or real(x))
    with numcheck.record(net, tmp_path):
        net(X)
    assert len(waits) == 2


def first_abnormal(folder, *keys):
    return [scan(folder, status=1)["first_abnormal"][key] for key in keys]


@pytest.mark.parametrize("mode", ["ring", "all", "stats"])
def test_running_statistics_are_not_blamed_for_their_input(tmp_path, mode):
    net = nn.Sequential(nn.BatchNorm1d(8))
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path, mode=mode):
        net(X.log())
    assert first_abnormal(tmp_path, "role") == ["input"]


@pytest.mark.parametrize("steps", [2, 3])
def test_a_fused_step_that_spoils_the_weights_even_if_it_is_the_last(tmp_path, steps):
    net = Net()
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path):
        for step in range(steps):
            (net.a(net.z(X)).sum() * (np.nan if step == 1 else 1)).backward()
            optimizer.step()
    assert first_abnormal(tmp_path, "name", "batch") == ["z.weight", 2]


@pytest.mark.parametrize("kind", [torch.amp.GradScaler, ShardedGradScaler])
@pytest.mark.parametrize("scaled", [True, False])
def test_a_scaler_excuses_only_its_own_overflow(tmp_path, kind, scaled):
    net, scaler = Net(), kind("cpu", init_scale=2.0**30)
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path, gradients=True):
        with torch.autocast("cpu", torch.float16):
            loss = net(X)["logits"].float().sum()
        scaler.scale(loss).backward()
        loss = net(X)["logits"].sum() * np.nan
        (scaler.scale(loss) if scaled else loss).backward()
    assert first_abnormal(tmp_path, "batch", "role") == [1, "input" if scaled else "grad_output"]


@pytest.mark.parametrize("mode", ["all", "stats"])
@pytest.mark.parametrize("convert", [torch.tensor, np.array])
def test_neg_inf_passes_only_where_it_is_meant(tmp_path, mode, convert):
    scores, net = [[0, -3.25, -np.inf], [-1, -2, -0.5]], nn.Softmax(-1)
    with (
        pytest.raises(numcheck.NonFiniteError, match="logp"),
        numcheck.record(net, tmp_path, mode=mode, allow_neg_inf="sc*") as recording,
    ):
        net(torch.tensor(scores))
        recording.tensor("scores", convert(scores))
        recording.tensor("causal", convert([[0, -np.inf], [0, 0]]))
        recording.tensor("logp", convert(scores))
    assert first_abnormal(tmp_path, "name", "neg_inf", "min") == ["logp", 1, -3.25]


def test_an_interrupt_keeps_the_inputs_of_open_calls(tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    net = Net()
    net.z.forward = interrupt
    with pytest.raises(KeyboardInterrupt), numcheck.record(net, tmp_path):
        net(X)
    assert list(by_name(scan(tmp_path))) == ["z.input[0]", "input[0]"]


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("whole_step", [False, True])
def test_a_model_that_runs_through_a_compiled_wrapper_is_refused(tmp_path, warm, whole_step):
    torch.compiler.reset()
    net = Net()
    compiled = torch.compile((lambda x: net(x)["logits"]) if whole_step else net, backend="eager")
    if warm:
        compiled(X)
    with pytest.raises(RuntimeError, match="fuses the layers"), numcheck.record(net, tmp_path):
        compiled(X.log())


def test_other_compiled_code_may_run(tmp_path):
    net, loss = Net(), torch.compile(lambda y: y.square().sum(), backend="aot_eager")
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        loss(net(X)["logits"]).backward()
    assert_figures(by_name(scan(tmp_path))["a.weight.grad"], net.a.weight.grad.numpy())


def test_include_chooses_among_modules_only(tmp_path):
    net = Net()
    with (
        pytest.warns(UserWarning, match="'typo' matches no module"),
        pytest.raises(numcheck.NonFiniteError, match="GradScaler"),
        numcheck.record(net, tmp_path, include=["z", "typo"]),
    ):
        torch.amp.GradScaler("cpu").scale(net(X)["logits"].sum() * np.nan)


def test_a_layer_that_was_left_out_is_not_taken_for_the_data(tmp_path):
    net = nn.Sequential(nn.Threshold(0, np.nan), nn.Linear(8, 8))
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path, exclude="0"):
        net(X)
    assert first_abnormal(tmp_path, "name", "cause") == ["1.input[0]", "unknown"]


class Chain(nn.Module):
    """The second argument joins in after the first layer."""

    def __init__(self, depth):
        super().__init__()
        self.first, self.rest = nn.Linear(8, 8), nn.Sequential(*(nn.Tanh() for _ in range(depth)))

    def forward(self, x, late):
        return self.rest(self.first(x) + late.log())


@pytest.mark.parametrize("mode", ["ring", "all", "stats"])
@pytest.mark.parametrize("depth", [2, 100])
def test_a_bad_value_that_comes_in_with_the_batch(tmp_path, mode, depth):
    net = Chain(depth)
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path, mode=mode):
        net(X, X.log())
    assert first_abnormal(tmp_path, "name", "cause") == ["input[1]", "input"]


def test_a_short_ring_does_not_blame_the_data(tmp_path):
    net = Chain(2)
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path, max_bytes=1):
        net(X, X)
    assert first_abnormal(tmp_path, "cause") == ["unknown"]


@pytest.mark.parametrize("from_the_start", [False, True])
def test_inf_in_a_weight_after_the_last_step(tmp_path, from_the_start):
    net = nn.Linear(8, 1)
    net.floor = nn.Parameter(torch.tensor(-np.inf if from_the_start else -3e38))
    expected = contextlib.nullcontext() if from_the_start else pytest.raises(numcheck.Abort)
    with expected, numcheck.record(net, tmp_path):
        net.floor.grad = torch.tensor(3e38)
        torch.optim.SGD([net.floor], 1).step()
    assert from_the_start or first_abnormal(tmp_path, "name") == ["floor"]


def test_running_statistics_that_overflow_in_the_last_batch(tmp_path):
    net = nn.Sequential(nn.BatchNorm1d(8)).half()
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(net, tmp_path):
        assert net(X.half() * 1e4).isfinite().all()
    assert first_abnormal(tmp_path, "name") == ["0.running_var"]


def test_finite_gradients_that_add_up_to_inf(tmp_path):
    net = nn.Linear(1, 1, bias=False).half()
    with (
        pytest.raises(numcheck.NonFiniteError),
        numcheck.record(net, tmp_path, mode="all", gradients=True),
    ):
        for _ in range(4):
            net(torch.tensor([3e4]).half()).backward()
    sums = [t["batch"] for t in scan(tmp_path, status=1)["tensors"] if "sum" in t["name"]]
    assert (first_abnormal(tmp_path, "name"), sums) == (["weight.grad[sum]"], [2])


@pytest.mark.parametrize("gradients", [False, True])
def test_a_scale_that_collapses(tmp_path, gradients):
    net, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=4)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    with (
        pytest.raises(numcheck.NonFiniteError, match="batch 3"),
        numcheck.record(net, tmp_path, gradients=gradients),
    ):
        for _ in range(9):
            scaler.scale((net(X)["logits"] * 0).sqrt().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()


def test_a_gradient_penalty_may_overflow_under_a_scaler(tmp_path):
    net, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=2.0**30)
    with numcheck.record(net, tmp_path, gradients=True):
        with torch.autocast("cpu", torch.float16):
            loss = net(X)["logits"].float().sum()
        [grad] = torch.autograd.grad(scaler.scale(loss), net.z.weight, create_graph=True)
        scaler.scale(loss + grad.norm()).backward()
    assert not grad.isfinite().all() and not os.listdir(tmp_path)


def test_a_script_that_calls_only_parts_and_thaws_one(tmp_path):
    net = Net().requires_grad_(False)
    optimizer = torch.optim.SGD(net.a.requires_grad_().parameters(), 0.01)
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        for _ in range(3):
            net.a(net.z(X)).sum().backward()
            optimizer.step()
            net.requires_grad_()
    tensors = scan(tmp_path)["tensors"]
    assert [t["batch"] for t in tensors if t["name"] == "z.weight.grad"] == [1, 2]


def test_a_tensor_without_values_is_refused(tmp_path):
    with pytest.raises(TypeError, match="meta"), numcheck.record(None, tmp_path) as recording:
        recording.tensor("x", X.to("meta"))


def test_the_gradients_of_a_part_that_is_never_called_appear_once(tmp_path):
    net = nn.MultiheadAttention(8, 2)
    with numcheck.record(net, tmp_path, mode="all", gradients=True):
        net(X, X, X)[0].sum().backward()
    grads = sorted(t["name"] for t in scan(tmp_path)["tensors"] if t["role"] == "grad")
    assert grads == sorted(f"{name}.grad" for name, _ in net.named_parameters())


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.safetensors"))


def test_twelve_steps_store_the_weights_once(tmp_path):
    net = nn.Sequential(nn.Embedding(500, 200), nn.Linear(200, 200), nn.Linear(200, 500))
    net[2].weight = net[0].weight
    for weights in (True, False):
        with numcheck.record(net, tmp_path / str(weights), mode="all", weights=weights):
            for token in range(12):
                net(torch.tensor([token]))
    extra = stored_bytes(tmp_path / "True") - stored_bytes(tmp_path / "False")
    assert extra == pytest.approx(sum(weight.nbytes for weight in net.parameters()), rel=0.01)
    assert "weight" not in {t["role"] for t in scan(tmp_path / "False")["tensors"]}
    last = by_name(scan(tmp_path / "True", "--batches", 11))
    for name, weight in net.state_dict().items():
        assert_figures(last[name], weight.numpy())


def test_a_weight_that_changes_unseen_in_one_place_is_stored_again(tmp_path):
    net, versions = nn.Linear(1000, 600, bias=False), []
    with numcheck.record(net, tmp_path, mode="all"):
        for change in (0, 0, 100, 0, 100):
            net.weight.data[-1, -2] += change
            versions.append(net.weight.numpy(force=True).copy())
            net(torch.ones(1000))
    stored = [t for t in scan(tmp_path)["tensors"] if t["name"] == "weight"]
    for tensor, version in zip(stored, versions, strict=True):
        assert_figures(tensor, version)
    assert stored_bytes(tmp_path) // net.weight.nbytes == 3


def test_a_dict_of_tensors_beside_a_model(tmp_path):
    with numcheck.record(Net(), tmp_path, mode="all", include="z") as recording:
        recording.tensor("state", {"x": X, "cache": (X.half(), None)})
    tensors = by_name(scan(tmp_path))
    assert list(tensors) == ["state.x", "state.cache[0]"]
    assert_figures(tensors["state.cache[0]"], X.half().numpy())
