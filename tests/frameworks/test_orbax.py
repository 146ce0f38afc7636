"""Checkpoints that Orbax wrote, of a small model that Optax trained."""

import json
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest

from tests.support import assert_figures, by_name, diff, messages, scan


@pytest.fixture(scope="module")
def states():
    """After 1, 2 and 3 steps."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(16, 32)).astype(np.float32)
    params = {
        f"Dense_{i}": {
            "kernel": jnp.asarray(rng.normal(0, 0.2, (32, 32)), jnp.float32),
            "bias": jnp.zeros(32),
        }
        for i in range(3)
    }
    optimizer = optax.adamw(optax.linear_schedule(1e-3, 0, 10))

    def loss(params):
        y = x
        for layer in params.values():
            y = jnp.tanh(y @ layer["kernel"] + layer["bias"])
        return (y**2).mean()

    @jax.jit
    def train(params, opt_state):
        updates, opt_state = optimizer.update(jax.grad(loss)(params), opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    opt_state, result = optimizer.init(params), []
    for step in (1, 2, 3):
        params, opt_state = train(params, opt_state)
        result.append({"params": params, "opt_state": opt_state, "step": step})
    return result


def poisoned(state):
    state = jax.tree.map(lambda leaf: leaf, state)
    layer = state["params"]["Dense_1"]
    layer["kernel"] = layer["kernel"].at[3, 5].set(np.nan)
    return state


def save(path, tree, **options):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(path, tree)
    return path


@pytest.mark.parametrize("use_ocdbt", [True, False])
@pytest.mark.parametrize("use_zarr3", [True, False])
def test_every_form(tmp_path, states, use_ocdbt, use_zarr3):
    tree = poisoned(states[0]) | {
        "mlp/~/linear": {"w": jnp.arange(6, dtype=jnp.bfloat16)},
        "narrow": np.arange(4).astype(jnp.float8_e4m3fn),
    }
    others = {"title": "run", "nothing": None}
    save(tmp_path / "a", tree | others, use_ocdbt=use_ocdbt, use_zarr3=use_zarr3)
    found = scan(tmp_path, status=1)
    leaves = {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    assert by_name(found).keys() == leaves.keys()
    for name, leaf in leaves.items():
        assert_figures(by_name(found)[name], leaf)
    assert json.dumps(found["skipped"]).count("Orbax's metadata") == len(found["skipped"])


@pytest.mark.parametrize("lost", ["params.Dense_1.kernel", "params.Dense_1.kernel/0.0"])
def test_a_lost_part(tmp_path, states, lost):
    path = save(tmp_path / "a", poisoned(states[0]), use_ocdbt=False) / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "copy" in messages(scan(tmp_path, status=2))


def test_a_lost_database(tmp_path, states):
    path = save(tmp_path / "a", states[0])
    diff(path, save(tmp_path / "b", states[0], use_ocdbt=False, use_zarr3=True))
    assert "one process's part" in messages(scan(path / "ocdbt.process_0", status=2))
    shutil.rmtree(path / "ocdbt.process_0")
    assert "is missing" in messages(scan(path, status=2))


def test_the_last_good_checkpoint(tmp_path, states):
    out = tmp_path / "out"
    with ocp.CheckpointManager(out) as manager:
        for step, state in zip((50, 100, 200), states, strict=True):
            manager.save(step, args=ocp.args.StandardSave(state))
        manager.wait_until_finished()
        healthy = scan(out)
        manager.save(300, args=ocp.args.StandardSave(poisoned(states[2])))
    assert healthy["last_good_checkpoint"] == str(out / "200")
    assert {tensor["batch"] for tensor in healthy["tensors"]} == {50, 100, 200}
    assert not healthy["suspects"]

    unfinished = shutil.copytree(out / "200", out / "400.orbax-checkpoint-tmp")
    (unfinished / "default/manifest.ocdbt").unlink()
    (unfinished / "default").rename(unfinished / "default.orbax-checkpoint-tmp")
    found = scan(out, status=1)
    assert [(os.path.basename(each["path"]), each["state"]) for each in found["checkpoints"]] == [
        ("50", "good"),
        ("100", "good"),
        ("200", "good"),
        ("300", "abnormal"),
        ("400.orbax-checkpoint-tmp", "incomplete"),
    ]
    assert found["last_good_checkpoint"] == str(out / "200")
    assert by_name(found).keys() == by_name(healthy).keys()


def test_loose_floats(tmp_path):
    tree = {"w": np.ones(3), "time": 1.5, "best_loss": np.inf, "history": [1.0, np.nan]}
    found = scan(save(tmp_path / "a", tree))
    assert (list(by_name(found)), len(found["notes"])) == (["w"], 1)
    assert by_name(scan(save(tmp_path / "b", {**tree, "loss": np.nan}), status=1))["loss"]["nan"]
