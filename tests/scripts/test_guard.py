"""python -m numcheck --guard and --replay."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numcheck.capture.torch.guard.watch import Guard
from numcheck.sink.writer import write_at_once
from safetensors.torch import load_file
from torch import nn

JOB = Path(__file__).with_name("guarded_job.py")


def python(*words):
    environment = os.environ | {"PYTHONPATH": str(JOB.parents[2] / "python")}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def guard(fault, folder):
    return python("-m", "numcheck", "--guard", "--out", folder / "dump", JOB, fault, folder)


def replay(folder, script=JOB):
    options = "--replay", folder / "dump", "--out", folder / "trace"
    return python("-m", "numcheck", *options, script, "none", folder)


def tensors_in(dump):
    lines = map(json.loads, (dump / "numcheck.jsonl").read_text().splitlines())
    return {x["name"]: load_file(dump / x["file"])[x["key"]] for x in lines if "file" in x}


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    return folder, guard("gradient", folder)


def run_here(fault, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(JOB), fault, str(folder)])
    runpy.run_path(str(JOB))


def assert_last_good_state_is_kept(folder):
    dumped, last = tensors_in(folder / "dump"), torch.load(folder / "last.pt")
    for name, good in torch.load(folder / "checkpoint.pt").items():
        assert good.isfinite().all()
        assert torch.equal(dumped[name], good), name
        assert torch.equal(last[name], good), name
    for key, good in torch.load(folder / "optimizer.pt")[0].items():
        assert torch.equal(dumped[f"0.weight.{key}"], good), key


def test_a_healthy_run_has_the_same_losses_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    run_here("none", tmp_path, monkeypatch)
    alone, guarded = capsys.readouterr().out, guard("none", tmp_path)
    assert len(alone.splitlines()) == 10
    assert (guarded.returncode, guarded.stdout, guarded.stderr) == (0, alone, "")
    assert not (tmp_path / "dump").exists()


def test_a_bad_gradient_stops_the_run_before_the_update(stopped):
    folder, result = stopped
    assert result.returncode == 1
    assert "the gradient of 4.weight is NaN in step 3" in result.stdout
    assert (
        f"--replay {folder}/dump --out {folder}/dump-trace {JOB} gradient {folder}" in result.stdout
    )
    assert_last_good_state_is_kept(folder)


def test_the_replay_names_the_line_and_spares_the_checkpoints(stopped):
    folder, guarded = stopped
    before = {file: file.read_bytes() for file in folder.glob("*.pt")}
    # The script itself is now told to make no fault, so only the saved inputs can.
    result = replay(folder)
    assert result.returncode == 1
    assert "in step 3" in result.stdout
    assert "distance = (model(x) * target).square().sum(1).sqrt()" in result.stdout
    assert result.stdout.split()[0] == guarded.stdout.split()[6]
    assert {file: file.read_bytes() for file in folder.glob("*.pt")} == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("loss = distance.mean()", "loss = model(x).mean()", "step 3 did not go bad again"),
        ("Linear(1, 2,", "Linear(1, 1,", "does not fit the dump: 4.weight is"),
        ('f"{folder}/checkpoint.pt"', 'open(f"{folder}/checkpoint.pt", "wb")', "would write over"),
    ],
)
def test_a_replay_that_cannot_work_ends_at_once(stopped, tmp_path, old, new, message):
    script = tmp_path / JOB.name
    script.write_text(JOB.read_text().replace(old, new))
    result = replay(stopped[0], script)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stdout.splitlines()) <= 2
    assert_last_good_state_is_kept(stopped[0])


class Stopped(Exception):
    pass


@pytest.fixture
def guarded(tmp_path):
    def stop(evidence):
        write_at_once(tmp_path / "dump", None, evidence.frames, evidence.notes)
        raise Stopped(evidence.harm)

    watch = Guard(stop)
    yield
    watch.close()


@pytest.mark.parametrize(
    ("fault", "harm"),
    [("input", "loss is NaN in step 3"), ("update", "parameter 0.weight is (Inf|NaN) in step 3")],
)
def test_what_the_step_spoiled_is_put_back(guarded, tmp_path, monkeypatch, fault, harm):
    with pytest.raises(Stopped, match=harm):
        run_here(fault, tmp_path, monkeypatch)
    assert_last_good_state_is_kept(tmp_path)


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_may_skip_steps_until_its_scale_is_below_one(guarded, fused):
    model = nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=4)
    with pytest.raises(Stopped, match="the gradient of weight is NaN in step 3"):
        for _ in range(9):
            optimizer.zero_grad()
            scaler.scale(model(torch.zeros(2)).abs().sqrt().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() == 0.5


def test_a_step_that_the_script_skips_is_no_harm_but_counts(guarded):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.raises(Stopped, match="loss is NaN in step 3"):
        for step, value in enumerate([1.0, torch.nan, 1.0, torch.nan]):
            optimizer.zero_grad()
            model(torch.full((2,), value)).sum().backward()
            if step != 1:
                optimizer.step()


def test_a_closure_is_checked_before_its_update(guarded):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.raises(Stopped, match="loss is NaN in step 0"):
        optimizer.step(lambda: model(torch.full((2,), torch.nan)).sum().backward())
    assert model.weight.isfinite().all()


def test_bad_optimizer_state_is_found_in_its_turn(guarded):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    with pytest.raises(Stopped, match="exp_avg_sq for bias is Inf"):
        for step in range(20):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
            if step == 2:
                optimizer.state[model.bias]["exp_avg_sq"].fill_(torch.inf)


def test_compiled_code_gets_the_same_graphs(request):
    def graphs():
        sizes = []
        torch.compiler.reset()
        model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        model[0].register_forward_hook(lambda module, inputs, output: 2 * output)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def backend(graph, _):
            sizes.append(len(graph.graph.nodes))
            return graph

        compiled = torch.compile(model, backend=backend, fullgraph=True)
        for _ in range(3):
            compiled(torch.ones(2)).sum().backward()
            optimizer.step()
        return sizes

    alone = graphs()
    request.getfixturevalue("guarded")
    assert len(alone) == 1
    assert graphs() == alone
