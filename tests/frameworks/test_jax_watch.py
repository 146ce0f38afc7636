"""The watch on JAX: which bad values it calls harm, and the primitive and line that it names."""

import copy
import functools
import inspect
import itertools
import os
import subprocess
import sys
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numcheck
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.dynamic_scale import DynamicScale
from numcheck.capture.jax.trace.harm import MOST_SKIPPED
from numcheck.capture.jax.trace.watch import JaxWatch
from safetensors.numpy import load_file

from tests.frameworks.jax_runs import (
    batches,
    lengths,
    logs,
    nan_sample,
    new_params,
    squares,
    step_of,
    train,
    train_in_two_calls,
    zero_row,
)
from tests.support import scan

ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


class Stopped(BaseException):
    pass


class Answer(NamedTuple):
    harm: str
    op: str | None
    # The comment on the line that it names.
    mark: str
    why: str


def stop(evidence):
    raise Stopped(evidence)


def evidence_of(run):
    watch = JaxWatch(stop)
    try:
        run()
        return watch.harm_at_end(None)
    except Stopped as stopped:
        return stopped.args[0]
    except FloatingPointError as error:
        return watch.harm_at_end(error)
    finally:
        watch.close()


def answer_of(run):
    items = (item for frame in evidence_of(run).frames for item in frame.items)
    keys = next(item.keys for item in items if item.keys.get("chain") == 0)
    return Answer(keys["harm"], keys.get("op"), keys["source_text"].partition("# ")[2], keys["why"])


@pytest.fixture(autouse=True)
def every_call_is_judged(capsys):
    yield
    assert "numcheck" not in capsys.readouterr().err


FAULTS, HEALTHY = [], []


def fault(*answer):
    return lambda run: FAULTS.append(pytest.param(run, Answer(*answer), id=run.__name__))


healthy = HEALTHY.append
ROOT = ("params.w is NaN in step 2", "sqrt backward", "lengths", "a root's gradient at zero")
LOG = ("loss is +Inf in step 2", "log", "logs", "log at zero")


@fault(*ROOT)
def donated_state():
    train(lengths, batches(zero_row), donate_argnames=("params", "state"))


@fault(*ROOT)
def checkpointed():
    train(jax.checkpoint(lengths), batches(zero_row))


@fault(*ROOT)
def gradient_and_update_in_two_calls():
    train_in_two_calls(lengths, batches(zero_row), optax.adam(1e-3))


@fault("a gradient is NaN in step 2", *ROOT[1:])
def bad_gradient_in_the_last_step():
    for x in batches(zero_row, steps=3):
        jax.grad(lengths)(new_params(), x)


@fault("params.w is NaN in step 2", *ROOT[1:])
def gradients_accumulated_outside_jit():
    params, gradient, data = new_params(), jax.jit(jax.grad(lengths)), batches(zero_row, 8)
    for first, second in zip(data, data, strict=True):
        total = gradient(params, first)["w"] + gradient(params, second)["w"]
        params = {"w": params["w"] - 0.01 * total}


@fault(*LOG)
def python_branches_outside_jit():
    def loss_of(params, x):
        return logs(params, x) if params["w"].sum() > 0 else 0.0

    train_in_two_calls(None, batches(zero_row), optax.sgd(0.1), None, jax.value_and_grad(loss_of))


@fault("loss is NaN in step 2", "sqrt", "layer", "a root of a negative number")
def one_line_runs_in_several_layers():
    def loss_of(params, x):
        y = x @ params["w"] + 0.25
        for _ in range(3):
            y = jnp.sqrt(y) - 0.45  # layer
        return y.mean()

    train(loss_of, batches(zero_row))


@fault("params.w is NaN in step 2", "pow backward", "power", "a root's gradient at zero")
def power_of_zero():
    train(lambda params, x: ((x @ params["w"]) ** 0.3).mean(), batches(zero_row))  # power


@fault(*LOG)
def jit_disabled():
    with jax.disable_jit():
        train(logs, batches(zero_row), optax.sgd(0.1))


@fault(*LOG)
def compiled_ahead_of_time():
    def step(rate, params, x):
        loss, grads = jax.value_and_grad(logs)(params, x)
        return {"w": params["w"] - rate * grads["w"]}, loss

    params = new_params()
    lowered = jax.jit(step, static_argnums=0, donate_argnums=1).lower(0.1, params, next(batches()))
    compiled = lowered.compile()
    for x in batches(zero_row):
        params, _ = compiled(params, x)


@fault("loss is +Inf in step 0", "log", "logs", "in turn 2 of the loop")
def all_steps_in_one_scan():
    optimizer = optax.adam(1e-3)

    def body(carry, x):
        *carry, loss = step_of(logs, optimizer)(*carry, x)
        return carry, loss

    data = np.stack(list(batches(zero_row, steps=3)))
    jax.lax.scan(body, [new_params(), optimizer.init(new_params())], data)


def train_from_a_key(key, data):
    def body(carry, x):
        *carry, _ = step_of(lengths, optax.adam(1e-3))(*carry, x)
        return carry, carry[0]["w"].sum() * (x > 5).sum() / (x > 5).sum()

    params = {"w": jax.random.normal(key, (3, 2))}
    return jax.lax.scan(body, [params, optax.adam(1e-3).init(params)], np.stack(list(data)))


@fault("result[0][0].w is NaN in step 0", "sqrt backward", "lengths", "in turn 2 of the loop")
def the_whole_training_in_one_call():
    jax.jit(lambda key: train_from_a_key(key, batches(zero_row)))(jax.random.key(0))


@fault("loss is NaN in step 2", "cholesky", "kernel", "not positive definite")
def singular_kernel():
    def loss_of(params, x):
        y = x @ params["w"]
        return jnp.linalg.cholesky(y @ y.T + jnp.diag(x[:, 0] - 0.5)).sum()  # kernel

    train(loss_of, batches(zero_row))


@fault("loss is NaN in step 2", None, "", "x: NaN at [3, 1], which is sample 3 of the batch")
def bad_sample():
    train(squares, batches(nan_sample))


@fault("loss is NaN in step 2", None, "", "x: NaN at [3, 1]")
def bad_sample_outside_jit():
    gradient = jax.value_and_grad(squares)
    train_in_two_calls(None, batches(nan_sample), optax.sgd(0.1), None, gradient)


@fault("loss is NaN in step 0", None, "", "params.w: NaN at [0, 1]; it was made outside")
def bad_checkpoint():
    train(squares, batches(), params={"w": new_params()["w"].at[0, 1].set(np.nan)})


@fault("loss is NaN in step 2", "div", "standardize", "0 / 0")
def made_while_preparing_the_batch():
    standardize = jax.jit(lambda x: x / x.sum(-1, keepdims=True))  # standardize
    train(squares, map(standardize, batches(zero_row)))


@fault("loss is +Inf in step 2", "where", "banned", "constant -Inf")
def target_is_masked_and_the_gradient_finite():
    def loss_of(params, x):
        scores = jnp.where(x > 0, x + params["w"][:, 0], -jnp.inf)  # banned
        return -scores[:, 0].mean()

    train(loss_of, batches(zero_row))


@fault("loss is NaN in step 2", "exp", "large", "f32 overflow")
def overflow_meets_a_mask_made_by_log():
    def loss_of(params, x):
        mask = jnp.log((x[:, :2] < x[:, :2].max(-1, keepdims=True) + jnp.array([0, 1])) * 1.0)
        scores = jnp.exp(x @ params["w"])  # large
        return jax.nn.softmax(scores + mask)[:, 1].mean()

    train(loss_of, batches(lambda x: np.multiply(x, 255, out=x)))


@fault("params.w is NaN in step 2", "log backward", "guarded", "unused branch")
def where_hides_a_log():
    def loss_of(params, x):
        y = x @ params["w"]
        return jnp.where(y > 0, jnp.log(y), 0).mean()  # guarded

    train(loss_of, batches(zero_row))


@fault("params.w is NaN in step 2", "div backward", "rule", "division by zero")
def custom_backward_rule():
    @jax.custom_vjp
    def magnitude(y):
        return jnp.abs(y)

    def backward(y, g):
        return (g * y / jnp.abs(y),)

    magnitude.defvjp(lambda y: (jnp.abs(y), y), backward)
    train(lambda params, x: magnitude(x @ params["w"]).mean(), batches(zero_row))  # rule


@fault("params.w is NaN in step 0", "div", "", "the epsilon rounds to zero in f16")
def f16_optimizer_in_its_own_call():
    def loss_of(params, x):
        return (x[:, :2] @ params["w"][:2]).mean()

    def normalize(grads, params, eps=1e-8):
        return {"w": -0.01 * grads["w"] / (jnp.abs(grads["w"]) + eps)}

    train_in_two_calls(loss_of, batches(), optax.stateless(normalize), new_params(jnp.float16))


@fault("state[0].nu.w is +Inf in step 2", "integer_pow", "", "overflow")
def second_moment_overflows():
    data = batches(lambda x: np.multiply(x, 1e12, out=x))
    train(squares, data, optax.adam(1e-3))


@fault("loss is NaN in step 2", "gather", "labels", "out of range")
def label_out_of_range():
    def loss_of(params, x):
        labels = jnp.where(x[:, :1] > 0, 1, 2)
        return jnp.take_along_axis(x @ params["w"], labels, -1).mean()  # labels

    train(loss_of, batches(zero_row))


@fault("loss is +Inf in step 2 of evaluate", "log", "logs", "log at zero")
def loss_of_a_validation_batch():
    @jax.jit
    def evaluate(params, x):
        return {"loss": logs(params, x), "accuracy": x.mean()}

    for x in batches(zero_row):
        evaluate(new_params(), x)


@fault("state is NaN in step 1 of advance", "sqrt", "drain", "negative")
def simulation_in_a_while_loop():
    @jax.jit
    def advance(state):
        def drain(carry):
            return carry[0] + 1, carry[1] - 0.4 * jnp.sqrt(carry[1])  # drain

        return jax.lax.while_loop(lambda carry: carry[0] < 3, drain, (0, state))[1]

    state = jnp.ones(2)
    for _ in range(4):
        state = advance(state)


@fault("result is NaN in step 0 of lambda, and then the script raised", "log", "checked", "")
def script_raises():
    if jnp.isnan(jax.jit(lambda x: jnp.log(x))(-jnp.ones(2))).any():  # checked
        raise FloatingPointError


@fault(f"a gradient is NaN in step {MOST_SKIPPED - 1}, and in each", *ROOT[1:])
def every_step_is_skipped():
    gradient = jax.jit(jax.grad(lengths))
    for _ in range(MOST_SKIPPED + 1):
        gradient(new_params(), np.zeros((4, 3)))


@fault("loss is +Inf in step 0", "div", "rounded", "division by zero")
def only_as_xla_rounds():
    # XLA multiplies the two constants first, which for some values rounds differently.
    values = np.arange(1, 100, dtype=np.float32)
    compiled = np.asarray(jax.jit(lambda x: x * 0.1 * 0.7)(values))
    at = np.flatnonzero(compiled != values * np.float32(0.1) * np.float32(0.7))[0]

    def loss_of(params, x):
        pole = 1 / ((x[0] * 0.1 * 0.7 != x[1]).astype(float))  # rounded
        return params["w"].sum() + pole

    train(loss_of, [np.array([values[at], compiled[at]])])


@fault("params.w is NaN in step 0", "step", "", "the step gave no such value")
def not_reproduced():
    values = itertools.chain([np.nan], itertools.repeat(1))
    kind = jax.ShapeDtypeStruct((), "float32")

    def loss_of(params, x):
        noise = jax.pure_callback(lambda: np.float32(next(values)), kind)
        return jnp.nan_to_num(noise * params["w"].sum())

    train(loss_of, batches())


@fault("model.kernel is NaN in step 2", "sqrt backward", "module", "a root's gradient at zero")
def nnx_module():
    model = nnx.Linear(3, 2, use_bias=False, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x):
        grads = nnx.grad(lambda m: jnp.linalg.norm(m(x), axis=-1).sum())(model)  # module
        optimizer.update(model, grads)

    for x in batches(zero_row):
        step(model, optimizer, x)


@pytest.mark.parametrize(("run", "expected"), FAULTS)
def test_names_the_primitive_and_its_line(run, expected):
    answer = answer_of(run)
    assert answer.harm.startswith(expected.harm), answer
    assert (answer.op, answer.mark) == (expected.op, expected.mark), answer
    assert expected.why in answer.why


@healthy
def apply_if_finite_skips_a_bad_loss():
    train(squares, batches(nan_sample), optax.apply_if_finite(optax.adam(1e-3), 5))


@healthy
def apply_if_finite_in_its_own_call_skips_the_last_step():
    optimizer = optax.apply_if_finite(optax.adam(1e-3), 5)
    train_in_two_calls(squares, batches(nan_sample, steps=3), optimizer)


@healthy
def the_script_skips_a_step():
    params, gradient = new_params(), jax.jit(jax.value_and_grad(squares))
    for x in batches(nan_sample):
        loss, grads = gradient(params, x)
        if np.isfinite(loss):
            params = {"w": params["w"] - 0.01 * grads["w"]}


@healthy
def dynamic_scale_overflows():
    @jax.jit
    def step(params, scale, x):
        def loss_of(params):
            return squares({"w": params["w"].astype("float16")}, x.astype("float16")).astype("f4")

        scale, is_finite, loss, grads = scale.value_and_grad(loss_of)(params)
        new = jnp.where(is_finite, params["w"] - 0.01 * grads["w"], params["w"])
        return {"w": new}, scale, {"loss": loss, "norm": optax.tree.norm(grads)}

    params, scale = new_params(), DynamicScale()
    for x in batches():
        params, scale, _ = step(params, scale, x)
    assert scale.scale < DynamicScale().scale


@healthy
def metrics_are_nan_and_add_up():
    def loss_of(params, x):
        error = (x @ params["w"]) ** 2
        rare = (x[:, :2] > 5) * 1.0
        return error.mean(), (error * rare).sum() / rare.sum()

    @jax.jit
    def step(params, total, history, at, x):
        (loss, rare_loss), grads = jax.value_and_grad(loss_of, has_aux=True)(params, x)
        new = {"w": params["w"] - 0.01 * grads["w"]}
        return new, total + rare_loss, history.at[at].set(loss), {"rare_loss": rare_loss}

    params, total, history = new_params(), 0.0, jnp.full(6, jnp.nan)
    for at, x in enumerate(batches()):
        params, total, history, _ = step(params, total, history, at, x)
        jax.jit(loss_of)(params, x)
    assert np.isnan(total)


@healthy
def the_whole_training_in_one_call_with_a_nan_metric():
    _, metric = jax.jit(lambda key: train_from_a_key(key, batches()))(jax.random.key(0))
    assert np.isnan(metric).all()


@healthy
def a_weight_holds_minus_inf():
    params = {"w": new_params()["w"].at[0, 1].set(-np.inf)}
    train(
        lambda p, x: (x @ jax.nn.softmax(p["w"]))[:, 0].mean(), batches(), optax.adam(0.1), params
    )


@healthy
def scores_are_masked_and_fed_back():
    ban = jax.jit(lambda scores: jax.nn.log_softmax(scores.at[scores.argmax()].set(-jnp.inf)))
    scores = jnp.arange(6.0)
    for _ in range(4):
        scores = ban(scores)


@healthy
def batch_norm_with_dropout_and_missing_data():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.BatchNorm(use_running_average=False)(nn.Dense(3)(jnp.nan_to_num(x)))
            return nn.Dropout(0.1, deterministic=False)(x)

    @jax.jit
    def step(variables, key, x):
        def loss_of(params):
            y, new = Net().apply(variables | params, x, rngs=key, mutable="batch_stats")
            return (y**2).mean(), (new, y - x)

        params = {"params": variables["params"]}
        grads, (new, errors) = jax.grad(loss_of, has_aux=True)(params)
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads) | new, key, errors

    key = jax.random.key(0)
    variables = Net().init(key, np.ones((4, 3)))
    for x in batches(nan_sample):
        variables, key, _ = step(variables, key, x)


@pytest.mark.parametrize("run", HEALTHY)
def test_harmless_values_raise_nothing(run):
    assert evidence_of(run) is None


def test_results_are_the_same_to_the_bit():
    def run():
        losses.append(train(lengths, batches(), donate_argnums=(0, 1)))
        eager = jax.vmap(jax.grad(lengths), (None, 0))(new_params(), np.stack(list(batches())))
        losses[-1].append(eager["w"].tolist())

    losses = []
    run()
    assert evidence_of(run) is None
    assert losses[0] == losses[1]


def test_a_watched_function_is_still_a_jitted_one():
    def run():
        class Scaler:
            @functools.partial(jax.jit, static_argnums=0)
            def double(self, x):
                return 2 * x

        @jax.jit(static_argnames="power", donate_argnums=0)
        def raised(x, power):
            """Its doc."""
            traces.append(power)
            return x**power

        x, traces = jnp.full(2, jnp.inf), []
        assert raised(x, 2).tolist() == raised(jnp.full(2, jnp.inf), 2).tolist() == [np.inf] * 2
        assert x.is_deleted()
        assert traces == [2]
        assert isinstance(raised, jax.stages.Wrapped)
        assert (raised.__name__, raised.__doc__) == ("raised", "Its doc.")
        assert list(inspect.signature(raised).parameters) == ["x", "power"]
        assert isinstance(raised.lower(x, 3), jax.stages.Lowered)
        assert raised.trace(x, 3).lower().compile()(jnp.full(2, 2.0)).tolist() == [8, 8]
        assert raised.eval_shape(x, power=3).shape == (2,)
        assert jax.export.export(raised)(jnp.ones(2), 3).call(jnp.ones(2)).tolist() == [1, 1]
        assert jax.grad(jax.jit(copy.deepcopy(raised), static_argnums=1))(3.0, 2) == 6
        assert Scaler().double(2) == 4

    original = jax.jit
    assert evidence_of(run) is None
    assert jax.jit is original


def test_record_watches_what_was_jitted_before(tmp_path):
    optimizer, params = optax.sgd(0.1), new_params()
    step, state = jax.jit(step_of(lengths, optimizer), donate_argnums=0), optimizer.init(params)
    with pytest.raises(numcheck.NonFiniteError), numcheck.record(None, tmp_path, ops=True):
        for x in batches(zero_row):
            before = np.array(params["w"])
            params, state, _ = step(params, state, x)
    culprit = scan(tmp_path, status=1)["first_abnormal"]
    assert (culprit["op"], culprit["batch"]) == ("sqrt backward", 2)
    assert culprit["source"]["text"].endswith("# lengths")
    stored = {k: v for file in tmp_path.rglob("*.safetensors") for k, v in load_file(file).items()}
    assert np.array_equal(stored["step.params.w"], before)
    assert np.array_equal(stored["step.x"], x)
    divisor = np.linalg.norm(x @ before, axis=-1)
    assert np.allclose(stored["sqrt_backward.input[1]"], divisor)


KERAS_FIT = """
import keras, numpy as np
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="ones")])
model.compile("sgd", lambda y, rate: -y * keras.ops.log(rate))
x = np.ones((8, 3), "f4")
x[5] = -9
model.fit(x, np.ones((8, 1)), batch_size=2, shuffle=False, verbose=0)
"""


def test_keras_under_the_launcher(tmp_path):
    (tmp_path / "fit.py").write_text(KERAS_FIT)
    command = [sys.executable, "-m", "numcheck", "fit.py"]
    options = {"cwd": tmp_path, "env": ENVIRONMENT | {"KERAS_BACKEND": "jax"}}
    ended = subprocess.run(command, **options, capture_output=True, text=True, check=False)
    assert ended.returncode == 1
    assert "loss is NaN in step 2\nmade by  log at fit.py:4" in ended.stdout


ON_TWO_DEVICES = """
import jax
from tests.frameworks.test_jax_watch import *

def step(params, x):
    loss, grads = jax.lax.pmean(jax.value_and_grad(logs)(params, x), "data")
    return {"w": params["w"] - 0.1 * grads["w"]}, loss

def pmapped():
    params = {"w": np.stack([new_params()["w"]] * 2)}
    mapped = jax.pmap(step, "data", donate_argnums=0)
    for x in batches(zero_row):
        params, _ = mapped(params, x.reshape(2, 2, 3))

def shard_mapped():
    with jax.set_mesh(jax.make_mesh((2,), ("data",))):
        params = new_params()
        mapped = jax.jit(jax.shard_map(step, in_specs=(jax.P(), jax.P("data")), out_specs=jax.P()))
        for x in batches(zero_row):
            params, _ = mapped(params, jax.device_put(x, jax.P("data")))

def sharded():
    with jax.set_mesh(jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))):
        train(logs, (jax.device_put(x, jax.P("data")) for x in batches(zero_row)), donate_argnums=0)

for run in (pmapped, shard_mapped, sharded):
    print(*answer_of(run))
"""


def test_a_step_on_several_devices():
    environment = ENVIRONMENT | {"JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", ON_TWO_DEVICES]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert lines == ["loss is +Inf in step 2 log logs log at zero gives -Inf"] * 3
