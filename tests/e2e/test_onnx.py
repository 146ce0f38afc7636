import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

from tests.support import (
    DTYPES,
    FINE,
    INF,
    NAN,
    assert_figures,
    by_name,
    diff,
    messages,
    names,
    random_array,
    scan,
)

NARROW = {
    "float8_e8m0fnu": 8,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}
NEG_INF = np.array(-np.inf, np.float32)
CAUSAL = np.triu(np.full((3, 3), NEG_INF), 1)


def graph(nodes=(), initializers=(), **parts):
    return helper.make_graph(nodes, "net", [], [], initializers, **parts)


def write(path, nodes=(), initializers=(), **options):
    onnx.save(helper.make_model(graph(nodes, initializers)), path, **options)
    return path


def write_external(path, arrays, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = [from_array(array, name) for name, array in arrays.items()]
    return write(path, [], tensors, save_as_external_data=True, size_threshold=0, **options)


def typed(array, name):
    """With its values in float_data, int32_data or the like."""
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor(name, kind, array.shape, array.ravel())
    assert not tensor.raw_data
    return tensor


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def sparse(array, name="s"):
    indices = from_array(np.arange(array.size))
    return helper.make_sparse_tensor(from_array(array.ravel(), name), indices, [9])


@pytest.mark.parametrize("make", [from_array, typed])
def test_every_type(tmp_path, make):
    with np.errstate(all="ignore"):
        tensors = [make(random_array(dtype), name) for name, dtype in DTYPES.items()]
    found = by_name(scan(write(tmp_path / "a.onnx", [], tensors), status=1))
    for tensor in tensors:
        assert found[tensor.name]["dtype"] == tensor.name
        assert_figures(found[tensor.name], onnx.numpy_helper.to_array(tensor))


@pytest.mark.parametrize("make", [from_array, typed])
def test_narrow_types_are_read_as_f32(tmp_path, make):
    tensors, expected = [], {}
    for name, bits in NARROW.items():
        # Rows of an odd length start within a byte.
        codes = np.random.default_rng(0).integers(0, 1 << bits, (301, 1001), np.uint8)
        tensors.append(make(codes.view(getattr(ml_dtypes, name)), name))
        expected[name] = onnx.numpy_helper.to_array(tensors[-1]).astype(np.float32)
    np.savez(tmp_path / "a.npz", **expected)
    found = diff(write(tmp_path / "a.onnx", [], tensors), tmp_path / "a.npz", "--exact")
    assert found["summary"]["identical"] == len(NARROW)


def test_varints_in_many_pieces_and_another_order(tmp_path):
    array = np.random.default_rng(0).normal(size=(1500, 1001)).astype(np.float16)
    np.savez(tmp_path / "a.npz", x=np.asfortranarray(array))
    path = write(tmp_path / "a.onnx", [], [typed(array, "x")])
    assert diff(path, tmp_path / "a.npz", "--exact")["summary"]["identical"] == 1


def test_a_nan_in_every_place_is_found(tmp_path):
    nan, body = from_array(NAN), graph([constant("c", value_float=np.nan)], [from_array(NAN, "w")])
    attributes = {
        "alpha": np.nan,
        "scales": [1.0, np.nan],
        "table": nan,
        "tables": [nan],
        "thin": sparse(NAN),
        "thins": [sparse(NAN)],
        "bodies": [body],
    }
    nodes = [
        constant("c", value=nan),
        constant("c", value=nan),
        constant("list", value_floats=[1.0, 2.0, np.nan]),
        helper.make_node("Custom", [], [], "op", **attributes),
        helper.make_node("If", ["x"], ["y"], "if", then_branch=body, else_branch=body),
    ]
    default = helper.make_attribute("beta", np.nan)
    function = helper.make_function("my", "F", [], [], nodes[:1], [], attribute_protos=[default])
    main = graph(nodes, [from_array(NAN, "w")], sparse_initializer=[sparse(NAN)])
    model = helper.make_model(main, functions=[function])
    model.training_info.add(initialization=body, algorithm=body)
    onnx.save(model, tmp_path / "a.onnx")

    found = by_name(scan(tmp_path, status=1))
    graphs = ["op.bodies.0", "if.then_branch", "if.else_branch"]
    graphs += ["training.initialization", "training.algorithm"]
    assert {name for name, tensor in found.items() if tensor["nan"]} == {
        *("c", "c#2", "list", "w", "s.values", "F.c", "F.beta", "op.alpha", "op.scales"),
        *("op.table", "op.tables.0", "op.thin.values", "op.thins.0.values"),
        *(f"{prefix}.{name}" for prefix in graphs for name in "cw"),
    }
    assert found["list"]["first_bad_index"] == [2]


def test_strings_are_skipped_and_integer_constants_are_read(tmp_path):
    words = from_array(np.array(["a", "b"], object), "words")
    found = scan(write(tmp_path / "a.onnx", [constant("n", value_ints=[-3, 300])], [words]))
    assert [entry["name"] for entry in found["skipped"]] == ["words"]
    assert_figures(by_name(found)["n"], np.array([-3, 300]))


def use(op_type, *inputs, output="y", **attributes):
    return helper.make_node(op_type, inputs, [output], **attributes)


@pytest.mark.parametrize(
    ("value", "nodes", "status"),
    [
        (NEG_INF, [use("Where", "m", "k", "x")], 0),
        (-NEG_INF, [use("Clip", "x", "", "k")], 0),
        (NEG_INF, [use("Expand", "k", "shape", output="e"), use("Trilu", "e")], 0),
        (NEG_INF, [use("If", "m", then_branch=graph([use("Max", "x", "k")]))], 0),
        (NEG_INF, [], 1),
        (NEG_INF, [use("Mul", "x", "k")], 1),
        (NEG_INF, [use("Where", "m", "k", "x"), use("Neg", "k", output="n"), use("Div", "n")], 1),
        (NEG_INF * np.nan, [use("Where", "m", "k", "x")], 1),
        (INF, [use("Where", "m", "k", "x")], 1),
    ],
)
def test_an_infinity_that_is_only_selected_is_meant(tmp_path, value, nodes, status):
    tensor = from_array(np.asarray(value), "k")
    scan(write(tmp_path / "a.onnx", nodes, [tensor]), status=status)
    scan(write(tmp_path / "a.onnx", [constant("k", value=tensor), *nodes]), status=status)


@pytest.mark.parametrize(
    ("value", "op_type", "status"),
    [(CAUSAL, "Add", 0), (CAUSAL, "MatMul", 1), (-CAUSAL, "Add", 1), (CAUSAL[0], "Add", 1)],
)
def test_a_mask_that_onnx_runtime_folded(tmp_path, value, op_type, status):
    mask = from_array(value, "/Trilu_output_0")
    scan(write(tmp_path / "a.onnx", [use(op_type, "x", mask.name)], [mask]), status=status)


def test_infinite_attributes(tmp_path):
    scan(write(tmp_path / "a.onnx", [use("Clip", "x", min=0.0, max=np.inf)]))
    scan(write(tmp_path / "a.onnx", [use("Gemm", "x", "w", alpha=np.inf)]), status=1)


@pytest.mark.parametrize(
    "options", [{"location": "weights.bin"}, {"all_tensors_to_one_file": False}], ids=str
)
def test_external_data(tmp_path, options):
    write_external(tmp_path / "a.onnx", {"a": FINE, "b": NAN}, **options)
    found = scan(tmp_path, status=1)
    assert (names(found), found["skipped"]) == (["a", "b"], [])
    assert_figures(by_name(found)["b"], NAN)
    assert names(scan("a.onnx", status=1, cwd=tmp_path)) == ["a", "b"]


def test_external_data_that_is_short_or_missing(tmp_path):
    path = write_external(tmp_path / "a.onnx", {"a": FINE, "b": NAN}, location="data")
    os.truncate(tmp_path / "data", (tmp_path / "data").stat().st_size - 1)
    assert [error["name"] for error in scan(path, status=2)["errors"]] == ["b"]
    (tmp_path / "data").unlink()
    assert "'data': it is missing" in messages(scan(path, status=2))


@pytest.mark.parametrize(
    "location", ["../other", "sub/../../other", "{}/other", "link", "up/other"]
)
def test_external_data_may_not_lead_outside(tmp_path, location):
    path = write_external(tmp_path / "model" / "a.onnx", {"a": FINE}, location="data")
    (path.parent / "data").rename(tmp_path / "other")
    (path.parent / "link").symlink_to("../other")
    (path.parent / "up").symlink_to("..")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    path.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in messages(scan(path, status=2))


def test_a_hugging_face_cache(tmp_path):
    write_external(tmp_path / "blobs" / "1f", {"a": NAN}, location="model.onnx_data")
    (tmp_path / "blobs" / "model.onnx_data").rename(tmp_path / "blobs" / "2e")
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/2e")
    found = scan(snapshot, status=1)
    assert (names(found), found["skipped"]) == (["a"], [])
    assert names(scan(tmp_path, status=1)) == ["a"]


@pytest.mark.parametrize("name", ["m.textproto", "m.onnxjson"])
def test_a_model_as_text_is_not_passed_over(tmp_path, name):
    onnx.save(onnx.load(write(tmp_path / "a.onnx", [], [from_array(NAN, "w")])), tmp_path / name)
    assert "as text" in messages(scan(tmp_path, status=2))


def test_a_model_is_known_by_its_contents(tmp_path):
    assert names(scan(write(tmp_path / "a.pb", [], [from_array(NAN, "w")]), status=1)) == ["w"]


def test_tensor_files(tmp_path):
    onnx.save_tensor(from_array(FINE, "x"), tmp_path / "input_0.pb")
    onnx.save_tensor(typed(NAN, "y"), tmp_path / "output_0.pb")
    onnx.save_tensor(from_array(np.float32(2)), tmp_path / "scale.tensorproto")
    found = by_name(scan(tmp_path, status=1))
    assert sorted(found) == ["input_0", "output_0", "scale"]
    assert_figures(found["output_0"], NAN)


@pytest.mark.parametrize(
    "content",
    [b"\x08\x01\x12\x04\x0a\x02\x22\x00", b"\x0a\x06\x0a\x01x\x12\x01y\x22\x00"],
    ids=["SavedModel", "GraphDef"],
)
def test_a_file_of_tensorflow_is_no_tensor(tmp_path, content):
    (tmp_path / "graph.pb").write_bytes(content)
    np.save(tmp_path / "x.npy", FINE)
    assert names(scan(tmp_path, status=None)) == ["x"]


@pytest.mark.parametrize(
    "values",
    [
        {"data_type": TensorProto.FLOAT, "float_data": [1, 2, np.nan]},
        {"data_type": TensorProto.FLOAT, "float_data": [1]},
        {"data_type": TensorProto.FLOAT, "raw_data": bytes(12)},
        {"data_type": TensorProto.FLOAT16, "int32_data": [1, 2, 0x7E00]},
        {"data_type": TensorProto.FLOAT16, "int32_data": [1]},
        {"data_type": TensorProto.FLOAT16, "float_data": [1, 2]},
        {"data_type": 60, "raw_data": bytes(2)},
    ],
)
def test_values_that_do_not_fit(tmp_path, values):
    path = write(tmp_path / "a.onnx", [], [TensorProto(name="w", dims=[2], **values)])
    assert [error["name"] for error in scan(path, status=2)["errors"]] == ["w"]


@pytest.mark.parametrize("suffix", [".onnx", ".pb"])
def test_a_file_cut_at_any_length(tmp_path, suffix):
    tensor = from_array(FINE, "w")
    model = helper.make_model(graph([constant("c", value_float=1.0)], [tensor]))
    whole = (model if suffix == ".onnx" else tensor).SerializeToString()
    for length in range(len(whole)):
        (tmp_path / f"{length}x{suffix}").write_bytes(whole[:length])
    assert len({error["file"] for error in scan(tmp_path, status=2)["errors"]}) == len(whole)
