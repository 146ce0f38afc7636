"""Dumps that other tools really write."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2Model, model_addition_debugger_context
from transformers.debug_utils import DebugUnderflowOverflow

from tests.support import FINE, NAN, assert_figures, by_name, diff, names, scan


def module_of(package, path, absent=()):
    """One file of a package that cannot be imported whole, with what it does not use mocked."""
    [root] = importlib.util.find_spec(package).submodule_search_locations
    spec = importlib.util.spec_from_file_location(Path(path).stem, Path(root) / path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, absent):
        spec.loader.exec_module(module)
    return module


class Net(torch.nn.Module):
    """Its layers run against the alphabet, and m overflows once its weights have grown."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.z, self.m, self.a = (torch.nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        return self.a(self.m(self.z(x)))

    def run(self, step):
        if step == 1:
            self.m.weight.data.fill_(1e38)
        return self(torch.full((2, 4), 100.0, requires_grad=True))


def culprit(found):
    first = found["first_abnormal"]
    assert found["order_certain"]
    return first["batch"], first["layer"], first["role"], first["cause"]


def sglang_dumper_module():
    unused = [
        "zmq",
        *(f"sglang.srt.{name}" for name in ("managers.io_struct", "runtime_context", "utils")),
    ]
    module = module_of(
        "sglang",
        "srt/debug_utils/dumper.py",
        {name: mock.Mock() for name in unused} | {"sglang.srt": None},
    )
    module._plugins.clear()
    return module


def test_sglang_dims_say_how_to_join(tmp_path):
    module, whole = sglang_dumper_module(), torch.randn(8, 6)
    ways = {
        "t h[tp]": whole.chunk(2, 1),
        "t[cp:zigzag] h": (whole[[0, 1, 6, 7]], whole[2:6]),
        "t h[tp:partial]": (whole / 4, whole * 0.75),
        "t h # tp:replicated": (whole, whole),
    }
    for side, ranks in (("ref", [0]), ("new", [0, 1])):
        module.dumper.configure(
            enable=True, dir=str(tmp_path), exp_name=side, enable_output_console=False
        )
        for rank in ranks:
            with mock.patch.object(module, "_get_rank", return_value=rank):
                for i, (dims, shards) in enumerate(ways.items()):
                    module.dumper.dump(f"x{i}", whole if side == "ref" else shards[rank], dims=dims)
    pairs = diff(tmp_path / "ref", tmp_path / "new")["pairs"]
    assert [(pair["shards"]["how"], pair["shards"]["basis"]) for pair in pairs] == [
        (how, "metadata") for how in ("concat", "concat", "sum", "replica")
    ]


def test_sglang_dumper(tmp_path):
    dumper, net = sglang_dumper_module().dumper, Net()
    dumper.configure(
        enable=True,
        dir=str(tmp_path),
        exp_name="a",
        non_intrusive_mode="all",
        enable_model_value=True,
        enable_output_console=False,
    )
    dumper.register_non_intrusive_dumper(net)
    for step in range(2):
        for layer in range(2):
            dumper.dump("q", torch.ones(2, dtype=torch.bfloat16), layer_id=layer)
        net.run(step)
        dumper.dump_model(net.z)
        dumper.step()
    found = scan(tmp_path, status=1)
    assert culprit(found) == (1, "m", "output", "created")
    assert names(found)[:4] == ["layers.0.q", "layers.1.q", "input[0]", "z.input[0]"]
    assert (by_name(found)["weight"]["role"], found["tensors"][0]["rank"]) == ("weight", 0)


def test_sglang_forward_hook(tmp_path):
    kinds = mock.Mock(
        **{
            name: type(name, (), {})
            for name in ("LogitsProcessorOutput", "ForwardBatch", "PPProxyTensors")
        }
    )
    unused = ["sglang.srt.layers.logits_processor", "sglang.srt.model_executor.forward_batch_info"]
    module = module_of(
        "sglang", "srt/debug_utils/tensor_dump_forward_hook.py", dict.fromkeys(unused, kinds)
    )
    for rank in range(2):
        outer = torch.nn.ModuleDict({"model": Net()})
        module.register_forward_hook_for_model(outer, tmp_path, None, 2, rank, 0)
        for step in range(2):
            outer.model.run(step * rank)
    found = scan(tmp_path, status=1)
    assert (culprit(found), found["first_abnormal"]["rank"]) == (
        (1, "model.m", "output", "unknown"),
        1,
    )


MSPROBE = """
import sys, torch
torch.jit.script = getattr(torch.jit, "script", None)  # msprobe wraps it, and torch has dropped it.
from msprobe.pytorch import PrecisionDebugger
torch.manual_seed(0)
net = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)))
debugger = PrecisionDebugger(task=sys.argv[1], level=sys.argv[2], dump_path=sys.argv[3])
for step in range(2):
    x = torch.full((2, 4), 100.0, requires_grad=True)
    if step == 1:
        net[1].weight.data.fill_(1e38)
    debugger.start(net)
    torch.empty_like(x)
    net(x).sum().backward()
    debugger.stop()
    debugger.step()
"""


def msprobe(folder, task, level):
    subprocess.run(
        [sys.executable, "-c", MSPROBE, task, level, folder], check=True, capture_output=True
    )
    return folder


def test_msprobe(tmp_path):
    tensors, statistics = (
        msprobe(tmp_path / task, task, "L0") for task in ("tensor", "statistics")
    )
    for dump in (tensors, statistics):
        found = scan(dump, status=1)
        assert culprit(found) == (1, "1", "output", "created")
        assert {"2.grad_output[0]", "2.grad_input[0]", "2.weight.grad"} <= set(names(found))
    assert found["tensors"][0]["zero"] is found["first_abnormal"]["first_bad_index"] is None
    assert diff(tensors, statistics, "--batches", 0)["summary"]["unpaired"] == 0
    next(statistics.glob("step1/*/dump.json")).write_text("")
    scan(statistics, status=2)
    [index] = tensors.glob("step1/*/dump.json")
    index.write_text(index.read_text()[:900])
    assert scan(tensors, status=1)["first_abnormal"]["name"] == "1.output"


def test_msprobe_operators(tmp_path):
    found = scan(msprobe(tmp_path, "tensor", "mix"), status=1)
    assert culprit(found) == (1, "Functional.linear", "output", "created")
    assert found["first_abnormal"]["call"] == 1


def test_polygraphy(tmp_path):
    from polygraphy.comparator import IterationResult, RunResults

    results, large = RunResults(), np.random.default_rng(0).random((500, 301), "f4")
    outputs = [{"z": large, "a": torch.ones(2).bfloat16()}, {"z": NAN, "a": NAN}]
    results["trt"] = [IterationResult(arrays, 1.0, "trt") for arrays in outputs]
    results.save(str(tmp_path / "outputs.json"))
    found = scan(tmp_path, status=1)
    assert culprit(found) == (1, "z", None, "unknown")
    assert_figures(found["tensors"][0], large)
    assert found["tensors"][1]["dtype"] == "bf16"
    results["onnx"] = [IterationResult({"z": FINE}, 1.0, "onnx")]
    results.save(str(tmp_path / "outputs.json"))
    assert {"onnx/z", "trt/z"} <= set(names(scan(tmp_path, status=1)))


@pytest.mark.parametrize("values", [True, False])
def test_the_model_addition_debugger(tmp_path, values):
    model = GPT2Model(
        GPT2Config(vocab_size=8, n_embd=4, n_layer=12, n_head=1, use_cache=False)
    ).eval()
    model.h[2].mlp.c_fc.bias.data[1] = np.inf
    options = {"use_repr": False} if values else {"do_prune_layers": False}
    with model_addition_debugger_context(model, debug_path=tmp_path, **options), torch.no_grad():
        model(torch.tensor([[1, 2]]))
    found = scan(tmp_path, status=1)
    assert (found["first_abnormal"]["name"], found["first_abnormal"]["cause"]) == (
        "h.2.mlp.c_fc.output",
        "created",
    )
    assert found["order"] == "manifest"


def test_debug_underflow_overflow_frames(tmp_path, capsys):
    net = Net()
    DebugUnderflowOverflow(net, max_frames_to_save=5)
    with pytest.raises(ValueError, match="inf/nan"):
        for step in range(2):
            net.run(step)
    (tmp_path / "train.log").write_text(
        "step 0 loss 2.3\n" + capsys.readouterr().out + "Traceback\n"
    )
    found = scan(tmp_path / "train.log", status=1)
    assert culprit(found) == (1, "m", "output", "created")
    assert [(f["batch"], f["layer"]) for f in found["frames"]] == [
        (0, "m"),
        (0, "a"),
        (0, ""),
        (1, "z"),
        (1, "m"),
    ]
    weight = by_name(found)["z.weight"]
    assert (weight["abs_max"], weight["mean"]) == (float(f"{net.z.weight.abs().max():.2e}"), None)


def test_frames_behind_a_launchers_prefix_or_cut_short(tmp_path, capsys):
    net = Net()
    DebugUnderflowOverflow(net)
    with pytest.raises(ValueError, match="inf/nan"):
        net.run(1)
    lines = capsys.readouterr().out.rstrip().splitlines()
    (tmp_path / "job.out").write_text(
        "".join(f"[rank0]: {line}\n" for line in lines)[:-1] + "Epoch 1: 10%"
    )
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "m.output"
    (tmp_path / "job.out").write_text("\n".join(lines[:-1]))
    scan(tmp_path, status=2)


def test_sglang_pipeline_stages_run_in_turn(tmp_path):
    for stage, arrays in enumerate([{"z": FINE, "a": NAN}, {"y": NAN, "b": NAN}]):
        folder = tmp_path / f"TP0_PP{stage}_Rank{stage}_pid7"
        folder.mkdir()
        torch.save(
            {name: torch.from_numpy(x) for name, x in arrays.items()}, folder / "Pass00000.pt"
        )
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "a"


def test_lightly_train_logs(tmp_path):
    module = module_of("lightly_train", "_debug/huggingface_debug_utils.py")
    for rank in range(2):
        net = Net()
        with open(tmp_path / f"underflow_overflow_rank{rank}.log", "w") as log:
            monitor = module.DebugUnderflowOverflow(
                net, trace_batch_nums=[0, 1], log_file=log, batch_number_mode="manual"
            )
            for step in range(2):
                monitor.set_batch_number(step)
                net.run(step * rank)
    found = scan(tmp_path, status=1)
    assert (culprit(found), found["first_abnormal"]["rank"]) == ((1, "m", "output", "created"), 1)
