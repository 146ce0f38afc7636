import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.support import assert_figures, by_name, diff, random_array, scan

# In a process of its own: Paddle's checker is global, and its libraries clash with PyTorch's.
SCRIPT = """
import os, sys, numpy as np, paddle
from paddle.amp import debugging
os.chdir(sys.argv[1])
x = paddle.to_tensor(np.load("x.npy"))
for protocol in (2, 4):
    paddle.save({"w": x, "b": x.astype("bfloat16")}, f"state{protocol}", protocol)
paddle.save({"inner": [x.astype("bfloat16")]}, "nested")
paddle.save(x, "binary", use_binary_format=True)
np.save("bf16_bits.npy", x.astype("bfloat16").numpy())

for name, tensor in {"bad": x, "good": paddle.nan_to_num(x, 0, 1, -1)}.items():
    stats, values = debugging.check_numerics(tensor, "op", name, debugging.DebugMode.CHECK_NAN_INF)
    np.savez(f"{name}.npz", x=tensor.numpy(), stats=stats.numpy(), values=values.numpy())

good = paddle.nan_to_num(x, 0, 1, -1).abs()
runs = {"fp32": ("float32", 1, 2), "fp16": ("float16", 64, 2)}
runs |= {"wrong": ("float16", 64, 3), "overflow": ("float16", 64, 3e4)}
for name, (dtype, loss_scale, factor) in runs.items():
    start = good.astype(dtype)
    start.stop_gradient = False
    seed = paddle.full([1001], loss_scale, dtype)
    config = debugging.TensorCheckerConfig(True, debugging.DebugMode.CHECK_ALL, output_dir=name)
    debugging.enable_tensor_checker(config)
    # Few operators have f16 kernels on a CPU.
    flat = paddle.scale(start, 2).reshape([1001])
    paddle.scale(flat, factor)
    paddle.autograd.backward(flat, seed)
    debugging.disable_tensor_checker()
"""
X = random_array("f4")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    np.save(folder / "x.npy", X)
    subprocess.run([sys.executable, "-c", SCRIPT, folder], check=True)
    return folder


def test_saved_files(made):
    rounded = np.load(made / "bf16_bits.npy").view(ml_dtypes.bfloat16)
    for name in ("state2", "state4"):
        found = by_name(scan(made / name, status=1))
        assert_figures(found["w"], X)
        assert_figures(found["b"], rounded)
    assert_figures(by_name(scan(made / "nested", status=1))["inner.0"], rounded)
    assert_figures(scan(made / "binary", status=1)["tensors"][0], X)


@pytest.mark.parametrize("name", ["good", "bad"])
def test_check_numerics_agrees(made, name):
    theirs = np.load(made / f"{name}.npz")
    [ours] = scan(made / f"{name}.npz", "--include", "x", status=int(name == "bad"))["tensors"]
    assert [ours["nan"], ours["pos_inf"] + ours["neg_inf"], ours["zero"]] == theirs[
        "stats"
    ].tolist()
    if name == "good":
        assert [ours["max"], ours["min"]] == theirs["values"][:2].tolist()
        assert ours["mean"] == pytest.approx(theirs["values"][2], rel=1e-5)


def test_the_first_abnormal_op_in_a_log(made):
    scan(made / "fp32")
    first = scan(made / "overflow", status=1)["first_abnormal"]
    with np.errstate(over="ignore"):
        expected = np.nan_to_num(X, nan=0, posinf=1, neginf=-1).astype("f2") * 2 * np.float16(3e4)
    assert (first["name"], first["call"], first["pos_inf"]) == (
        "scale",
        1,
        np.isinf(expected).sum(),
    )
    assert first["std"] is first["max"] is None


def test_an_fp32_log_against_an_fp16_log(made):
    diff(made / "fp32", made / "fp16", "--loss-scale", 64)
    assert diff(made / "fp32", made / "fp16", status=1)["first_divergent"]["name"] == "reshape_grad"
    first = diff(made / "fp32", made / "wrong", "--loss-scale", 64, status=1)["first_divergent"]
    assert (first["name"], first["call"]) == ("scale", 1)


def test_an_error_line_that_was_cut_short(made, tmp_path):
    log = (made / "overflow" / "worker_cpu").read_text()
    (tmp_path / "worker_cpu").write_text(log[: log.index("[ERROR]") + 12])
    scan(tmp_path, status=2)
