"""numcheck.record_jax, and pytrees and traced values in Recording.tensor."""

import collections
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numcheck
import numpy as np
import pytest
from flax import nnx

from tests.ports import dumps
from tests.support import ROOT, scan

X = jnp.linspace(-1, 1, 8).reshape(2, 4)
EAGER_AND_JIT = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


def names(folder):
    return [line["name"] for line in dumps.tensor_lines(folder)]


def assert_holds(folder, expected):
    values = dumps.read(folder)
    for name, calls in expected.items():
        np.testing.assert_allclose(values[name], calls, rtol=1e-5, atol=1e-6, err_msg=name)


def recording(folder, **settings):
    return numcheck.record(None, folder, mode="all", **settings)


class LinenBlock(nn.Module):
    @nn.compact
    def __call__(self, x):
        return self.finish(nn.Dense(4, name="z")(x))

    def finish(self, x):
        return nn.LayerNorm(name="a")(x)


class LinenNet(nn.Module):
    def setup(self):
        self.second, self.first = LinenBlock(), nn.remat(LinenBlock)()

    def __call__(self, x):
        return {"y": self.first(self.second(self.second(x))), "nothing": None}


@pytest.fixture(scope="module")
def variables():
    return LinenNet().init(jax.random.key(0), X)


@EAGER_AND_JIT
def test_linen_modules_in_the_order_of_execution(tmp_path, variables, wrap):
    apply = wrap(LinenNet().apply)
    plain = apply(variables, X)
    result = numcheck.record_jax(apply, tmp_path, variables, x=X)
    np.testing.assert_allclose(result["y"], plain["y"], atol=1e-6)
    layers = ["second.z", "second.a", "second"] * 2 + ["first.z", "first.a", "first"]
    assert names(tmp_path) == [f"{layer}.output" for layer in layers] + ["output.y"]
    _, state = LinenNet().apply(variables, X, capture_intermediates=True)
    sown = state["intermediates"]
    assert_holds(
        tmp_path,
        {
            "second.z.output": sown["second"]["z"]["__call__"],
            "first.a.output": sown["first"]["a"]["__call__"],
            "output.y": [plain["y"]],
        },
    )
    assert scan(tmp_path)["complete"]


def test_a_compiled_function_is_recorded_each_time_and_then_left_alone(tmp_path, variables):
    compiled = jax.jit(LinenNet().apply)
    for folder in ("one", "two"):
        numcheck.record_jax(lambda: compiled(variables, X), tmp_path / folder)
    assert "callback" not in compiled.lower(variables, X).as_text()
    assert names(tmp_path / "one") == names(tmp_path / "two") != []
    numcheck.record_jax(compiled, tmp_path / "one", variables, X)
    assert names(tmp_path / "one.1") == names(tmp_path / "two")


def test_a_gradient_is_unchanged(tmp_path, variables):
    gradient = jax.jit(jax.grad(lambda v: (LinenNet().apply(v, X)["y"] * X).sum()))
    expected = gradient(variables)
    recorded = numcheck.record_jax(gradient, tmp_path, variables)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), recorded, expected)
    assert names(tmp_path)[0] == "second.z.output"


def test_scanned_layers_are_calls_of_one_module(tmp_path):
    class Step(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return nn.Dense(4, name="dense")(x), None

    model = nn.scan(Step, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)()
    stacked = model.init(jax.random.key(0), X, None)
    numcheck.record_jax(model.apply, tmp_path, stacked, X, None)
    steps = [X]
    for kernel in stacked["params"]["dense"]["kernel"]:
        steps.append(steps[-1] @ kernel)
    assert_holds(tmp_path, {"dense.output": steps[1:]})


class NnxNet(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.z = nnx.Embed(5, 4, rngs=rngs)
        self.blocks = nnx.List([nnx.Linear(4, 4, rngs=rngs) for _ in range(2)])
        self.norm = nnx.BatchNorm(4, rngs=rngs)

    def __call__(self, tokens):
        return self.z.attend(self.norm(self.blocks[1](self.blocks[0](self.z(tokens)))))

    def predict(self, tokens):
        return self(tokens)


@pytest.mark.parametrize("way", ["itself", "closure", "jit", "method under jit"])
def test_nnx_modules(tmp_path, way):
    model, twin, tokens = NnxNet(), NnxNet(), jnp.arange(3)
    call_of_linear = nnx.Linear.__call__
    function, *args = {
        "itself": [model],
        "closure": [lambda x: model(x)],
        "jit": [nnx.jit(lambda m, x: m(x)), model],
        "method under jit": [nnx.jit(lambda m, x: m.predict(x)), model],
    }[way]
    result = numcheck.record_jax(function, tmp_path, *args, tokens)
    np.testing.assert_allclose(result, twin(tokens), atol=1e-5)
    np.testing.assert_allclose(model.norm.mean[...], twin.norm.mean[...], atol=1e-6)
    layers = ["z", "blocks.0", "blocks.1", "norm", "z.attend"]
    last = "predict.output" if "method" in way else "output"
    assert names(tmp_path) == [*(f"{layer}.output" for layer in layers), last]
    assert_holds(tmp_path, {"blocks.0.output": [twin.blocks[0](twin.z(tokens))]})
    assert nnx.Linear.__call__ is call_of_linear


def test_a_failure_keeps_what_ran_and_is_not_complete(tmp_path):
    model, call_of_linear = NnxNet(), nnx.Linear.__call__
    with pytest.raises(TypeError):
        numcheck.record_jax(lambda: model.blocks[0](model.z(jnp.arange(3)).T), tmp_path)
    assert len(names(tmp_path)) == 1 and nnx.Linear.__call__ is call_of_linear
    assert not scan(tmp_path, status=None)["complete"]


@EAGER_AND_JIT
def test_operators_where_there_is_no_module(tmp_path, wrap):
    def function(x, scale):
        with jax.named_scope("gate"):
            gate = jax.nn.relu(jnp.sin(x))
        return {"y": jnp.sin(gate * scale)}

    result = numcheck.record_jax(wrap(function), tmp_path, X, scale=X)
    gate = np.maximum(np.sin(X), 0)
    expected = {"gate/sin_0": np.sin(X), "gate/max_0": gate, "mul_0": gate * X}
    expected |= {"sin_0": np.sin(gate * X), "output.y": np.sin(gate * X)}
    assert names(tmp_path) == list(expected)
    assert_holds(tmp_path, {name: [values] for name, values in expected.items()})
    np.testing.assert_allclose(result["y"], np.sin(gate * X), atol=1e-6)


def test_operators_in_loops_and_branches(tmp_path):
    def function(x):
        x, rows = jax.lax.scan(lambda c, row: (jnp.tanh(c + row), c), x[0], x, reverse=True)
        x = jax.lax.while_loop(lambda x: x.max() < 3, jnp.exp, x)
        noise = jax.random.normal(jax.random.key(0), x.shape)
        return jax.lax.cond(x.max() > 0, jnp.cos, jnp.sin, x), rows, noise, "text"

    result, expected = numcheck.record_jax(function, tmp_path, X), function(X)
    for ours, theirs in zip(result[:3], expected[:3], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    recorded = names(tmp_path)
    assert result[3] == "text" and {"tanh_1", "exp_1", "cos_0"} <= set(recorded)
    assert "sin_0" not in recorded
    assert_holds(tmp_path, {"tanh_0": [np.tanh(X[0] + X[1])]})


def test_a_function_that_cannot_be_traced(tmp_path):
    with pytest.raises(TypeError, match=r"Recording\.tensor"):
        numcheck.record_jax(lambda x: x if x.sum() > 0 else -x, tmp_path, X)


def test_steps_and_filters(tmp_path, variables):
    compiled = jax.jit(LinenNet().apply)
    with recording(tmp_path, include="first") as steps:
        for x in (X, -X):
            steps.call_jax(compiled, variables, x)
            compiled(variables, x)
            steps.step()
    assert [line["batch"] for line in dumps.tensor_lines(tmp_path)] == [0, 1]


def test_a_pytree(tmp_path):
    pair = collections.namedtuple("Pair", "k v")
    tree = {"z": [X, None, "text"], "a": pair(X + 1, 2), "key": jax.random.key(0)}
    tree["partial"] = jax.tree_util.Partial(jnp.add, X + 2)
    with recording(tmp_path, exclude="tree.a.v") as made:
        made.tensor("tree", tree)
        made.tensor("cache", (X, X[0]))
        made.tensor("stack", (X, -X))
        jax.jit(lambda x: made.tensor("traced", [x, -x]))(X)
        made.tensor("rows", [np.ones(2), np.zeros(2)])
    expected = {"tree.z[0]": X, "tree.a.k": X + 1, "tree.partial[0][0]": X + 2}
    expected |= {
        "cache[0]": X,
        "cache[1]": X[0],
        "stack": [X, -X],
        "traced": [X, -X],
        "rows": [[1, 1], [0, 0]],
    }
    assert names(tmp_path) == list(expected)
    assert_holds(tmp_path, {name: [values] for name, values in expected.items()})


def test_values_inside_jit_also_where_it_was_compiled_before(tmp_path):
    @jax.jit
    def function(x):
        made.tensor("z", {"sin": jnp.sin(x), "cos": jnp.cos(x).astype(jnp.float16)})
        return x + 1

    made = recording(tmp_path / "unused", enabled=False)
    function(X)
    for folder in (tmp_path / "one", tmp_path / "two"):
        made = recording(folder)
        with made:
            for x in (X, -X):
                function(x)
                made.tensor("after", x)
                made.step()
        assert [(line["name"], line["batch"]) for line in dumps.tensor_lines(folder)] == [
            (name, batch) for batch in (0, 1) for name in ("z.sin", "z.cos", "after")
        ]
        assert_holds(folder, {"z.sin": [np.sin(X), np.sin(-X)]})


@pytest.mark.parametrize("steps", [1, 200])
def test_a_nan_inside_jit_sets_off_the_ring(tmp_path, steps):
    def step(x, _):
        ring.tensor("log", jnp.log(x))
        return x, None

    with pytest.raises(numcheck.NonFiniteError), numcheck.record(None, tmp_path) as ring:
        jax.jit(lambda x: jax.lax.scan(step, x, length=steps))(X)
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "log"


def test_on_several_devices_and_without_torch(tmp_path):
    script = """if True:
        import sys
        sys.modules["torch"] = None
        import jax, numcheck, numpy
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(numpy.array(jax.devices()), ["rows"])
        x = jax.device_put(numpy.ones((2, 4), "f"), jax.NamedSharding(mesh, jax.P("rows")))
        calls = []
        numcheck.record_jax(lambda x: calls.append(1) or jax.jit(jax.lax.exp)(x), "plain", x)
        assert calls == [1]
        import flax.linen as nn
        model = nn.Sequential([nn.Dense(3), nn.Dense(2)])
        numcheck.record_jax(jax.jit(model.apply), "flax", model.init(jax.random.key(0), x), x)
        with numcheck.record(None, "loop", mode="all") as recording:
            def step(x, _):
                recording.tensor("in", {"z": x * 2, "a": x})
                return x + 1, None
            def run(x):
                recording.tensor("before", x)
                recording.tensor("after", jax.lax.scan(step, x, length=2)[0])
            jax.jit(run)(x)
    """
    environment = {"PYTHONPATH": str(ROOT / "python")}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert_holds(tmp_path / "plain", {"exp_0": [np.full((2, 4), np.e)]})
    assert names(tmp_path / "flax") == ["layers_0.output", "layers_1.output", "output"]
    assert dumps.read(tmp_path / "flax")["output"][0].shape == (2, 2)
    assert names(tmp_path / "loop") == ["before", "in.z", "in.a", "in.z", "in.a", "after"]
    assert_holds(tmp_path / "loop", {"in.a": [np.ones((2, 4)), np.full((2, 4), 2)]})
