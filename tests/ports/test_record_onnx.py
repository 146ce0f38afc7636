"""numcheck.record_onnx. Expected values come from NumPy, or from a plain session."""

import subprocess
import sys

import ml_dtypes
import numcheck
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from tests.ports import dumps
from tests.support import ROOT, scan

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
W = np.random.default_rng(0).normal(size=(3, 400)).astype(np.float32)
DENSE = """
(float[2, 3] x) => (float[2, 400] y) {
    [dense] product = MatMul(x, w)
    two = Constant<value_float = 2.0>()
    scaled = Mul(product, two)
    y = Tanh(scaled)
}"""


def save(path, graph, **options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **options)
    return path


def record(folder, graph, **feeds):
    numcheck.record_onnx(save(folder / "m.onnx", graph), feeds or {"x": X}, folder / "dump")
    return {name: only for name, [only] in dumps.read(folder / "dump").items()}


def test_inputs_and_every_result_in_order(tmp_path):
    model = save(tmp_path / "m.onnx", DENSE)
    before = model.read_bytes()
    [y] = numcheck.record_onnx(model, {"x": X}, tmp_path / "dump")
    np.testing.assert_allclose(y, onnxruntime.InferenceSession(model).run(None, {"x": X})[0], 1e-5)
    found = scan(tmp_path / "dump")
    assert found["complete"] and model.read_bytes() == before
    assert [(t["name"], t["layer"], t["role"]) for t in found["tensors"]][1:] == [
        ("product", "dense", "output"),
        ("scaled", "scaled", "output"),
        ("y", "y", "output"),
    ]
    values = dumps.read(tmp_path / "dump")
    for name, expected in {"x": X, "product": X @ W, "scaled": 2 * X @ W, "y": y}.items():
        np.testing.assert_allclose(values[name][0], expected, atol=1e-5)


def test_weights_in_another_file(tmp_path, monkeypatch):
    save(tmp_path / "model/m.onnx", DENSE, save_as_external_data=True, location="m.data")
    monkeypatch.chdir(tmp_path)
    numcheck.record_onnx("model/m.onnx", {"x": X}, "dump")
    np.testing.assert_allclose(dumps.read(tmp_path / "dump")["product"][0], X @ W, atol=1e-5)
    assert sorted(path.name for path in (tmp_path / "model").iterdir()) == ["m.data", "m.onnx"]


def test_weights_behind_links_as_in_the_hubs_cache(tmp_path):
    save(tmp_path / "blobs/m.onnx", DENSE, save_as_external_data=True, location="m.data")
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("m.onnx", "1a"), ("m.data", "2b")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    model = tmp_path / "snapshot/m.onnx"
    [expected] = onnxruntime.InferenceSession(model).run(None, {"x": X})
    [y] = numcheck.record_onnx(model, {"x": X}, tmp_path / "dump")
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_results_that_are_no_plain_tensors(tmp_path):
    values = record(
        tmp_path,
        """(float[2, 3] x) => (float[2, 3] y) {
            rows = SplitToSequence(x)
            text = Cast<to = 8>(x)
            nothing = Optional<type = float[2, 3]>()
            narrow = Cast<to = 16>(x)
            y = Cast<to = 1>(narrow)
        }""",
    )
    assert list(values) == ["x", "rows[0]", "rows[1]", "narrow", "y"]
    np.testing.assert_array_equal(values["rows[1]"], X[1:])
    np.testing.assert_array_equal(values["narrow"], X.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_an_unsorted_graph_with_a_branch(tmp_path):
    values = record(
        tmp_path,
        """(float[2, 3] x, bool flag) => (float[2, 3] y) {
            y = If(flag) <
                then_branch = yes () => (float[2, 3] a) { a = Neg(grown) },
                else_branch = no () => (float[2, 3] b) { b = Abs(grown) }
            >
            grown = Exp(x)
        }""",
        x=X,
        flag=np.array(True),
    )
    assert list(values) == ["x", "flag", "grown", "y"]
    np.testing.assert_allclose(values["y"], -np.exp(X), 1e-6)


def test_a_nan_is_recorded_and_stops_nothing(tmp_path):
    values = record(tmp_path, "(float[2, 3] x) => (float[2, 3] y) { l = Log(x)\n y = Abs(l) }")
    assert list(values) == ["x", "l", "y"]
    assert scan(tmp_path / "dump", status=1)["first_abnormal"]["name"] == "l"


def test_an_earlier_dump_is_replaced_only_on_request(tmp_path):
    record(tmp_path, DENSE)
    numcheck.record_onnx(tmp_path / "m.onnx", {"x": 2 * X}, tmp_path / "dump")
    numcheck.record_onnx(tmp_path / "m.onnx", {"x": -X}, tmp_path / "dump", overwrite=True)
    np.testing.assert_array_equal(dumps.read(tmp_path / "dump")["x"], [-X])
    np.testing.assert_array_equal(dumps.read(tmp_path / "dump.1")["x"], [X])
    assert not (tmp_path / "dump.2").exists()


def test_a_missing_feed_leaves_no_dump(tmp_path):
    with pytest.raises(ValueError, match="missing"):
        numcheck.record_onnx(save(tmp_path / "m.onnx", DENSE), {}, tmp_path / "dump")
    assert not (tmp_path / "dump").exists()


def test_the_frameworks_are_optional(tmp_path):
    script = """if True:
        import sys
        sys.modules["torch"] = None
        import numcheck, numpy
        assert not {"jax", "flax", "onnx", "onnxruntime"} & set(sys.modules)
        numcheck.record_onnx("m.onnx", {"x": numpy.ones((2, 3), "f")}, "dump")
        sys.modules["onnxruntime"] = None
        del sys.modules["numcheck.capture.onnx"]
        numcheck.record_onnx("m.onnx", {}, "other")
    """
    save(tmp_path / "m.onnx", DENSE)
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
    )
    assert "record_onnx needs onnxruntime; run: pip install" in result.stderr
    assert "y" in dumps.read(tmp_path / "dump")
