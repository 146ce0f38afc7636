"""Runs that blow up but stay finite, and tensors that grow towards the end of their type."""

import re

import numpy as np
import pytest

from tests.support import run, scan, write_manifest

LAYERS = ["embed", "attn", "mlp", "head"]


def dump(folder, gain, steps=range(40), dtype=np.float32, loss=None, layers=LAYERS):
    """Activations as a hook saves them. `gain(step, layer)` also scales the later layers."""
    rng = np.random.default_rng(0)
    for step in steps:
        (folder / f"step_{step}").mkdir(parents=True)
        scale = 1.0
        for i, layer in enumerate(layers):
            scale *= gain(step, layer)
            values = rng.normal(size=(8, 64)) * scale
            np.save(folder / f"step_{step}/{i:02}_{layer}.npy", values.astype(dtype))
        if loss:
            np.save(folder / f"step_{step}/99_loss.npy", np.float32(loss(step)))
    return folder


def logged(folder, series, batches=None, **fields):
    """Statistics alone, of tensors that each have the given largest values."""
    lines = [
        {"name": name, "batch": batches[i] if batches else i, "dtype": "f32", "shape": []}
        | fields
        | {"stats": {"nan": 0, "min": float(value), "max": float(value)}}
        for i, values in enumerate(zip(*series.values(), strict=True))
        for name, value in zip(series, values, strict=True)
    ]
    folder.mkdir(exist_ok=True)
    write_manifest(folder, lines)
    return folder


def found(*args, status=0):
    return [(s["kind"], s["name"], s["batch"]) for s in scan(*args, status=status)["suspects"]]


def message(*args):
    (suspect,) = scan(*args)["suspects"]
    return suspect["message"]


def doubling_from(start):
    return lambda step, layer: 2.0 ** max(0, step - start + 1) if layer == "attn" else 1


def falling_loss(count, noise=0.02):
    return (2.5 + 8 / np.sqrt(1 + np.arange(count))) * np.random.default_rng(1).lognormal(
        0, noise, count
    )


def test_the_first_mover_is_named_once_with_what_the_loss_did(tmp_path):
    dump(tmp_path, doubling_from(25), loss=lambda step: 0.04 * 4 ** max(0, step - 32))
    assert found(tmp_path) == [("spike", "attn", 25)]
    assert "moved first" in message(tmp_path)
    assert "the loss rose from 0.04 to 655 by batch 39" in message(tmp_path)
    assert found(tmp_path, "--allow", "attn:spike") == []


def test_an_earlier_batch_beats_an_earlier_layer(tmp_path):
    starts = {"embed": 24, "mlp": 21}
    dump(tmp_path, lambda step, layer: 3.0 ** max(0, step - starts.get(layer, 99) + 1), range(30))
    assert found(tmp_path) == [("spike", "mlp", 21)]


def test_one_bad_batch_among_sparse_ones(tmp_path):
    dump(tmp_path, lambda *at: 255 if at == (1200, "mlp") else 1, range(0, 2000, 100))
    assert found(tmp_path) == [("spike", "mlp", 1200)]
    assert "was back in batch 1300" in message(tmp_path)


def test_the_rank_that_moved_first(tmp_path):
    for rank, start in enumerate([16, 16, 14]):
        dump(tmp_path / f"rank{rank}", doubling_from(start), range(24))
    (suspect,) = scan(tmp_path)["suspects"]
    assert (suspect["name"], suspect["batch"], suspect["rank"]) == ("attn", 14, 2)


def test_the_lead_up_to_an_overflow_comes_after_the_finding(tmp_path):
    with np.errstate(over="ignore"):
        dump(tmp_path, doubling_from(20), dtype=np.float16)
    assert found(tmp_path, status=1) == [("spike", "attn", 20)]
    text = run("scan", tmp_path).stdout
    assert text.index("! is NaN or Inf") < text.index("first abnormal") < text.index("suspect")


def test_a_loss_alone(tmp_path):
    loss = falling_loss(300)
    assert found(logged(tmp_path, {"train/loss": loss})) == []
    loss[200:203] *= 7
    assert found(logged(tmp_path, {"train/loss": loss})) == [("spike", "train/loss", 200)]


def test_a_small_leap_of_the_loss_needs_a_second_tensor(tmp_path):
    loss, norm = falling_loss(300), falling_loss(300, 0.1)
    loss[200:210] *= 2.5
    assert found(logged(tmp_path, {"loss": loss, "grad_norm": norm})) == []
    norm[199] *= 30
    assert found(logged(tmp_path, {"loss": loss, "grad_norm": norm})) == [
        ("spike", "grad_norm", 199)
    ]


STEPS = np.arange(400.0)
HEALTHY = {
    "bias": STEPS**3 * 1e-8 + 1e-12,
    "residual": 1 + STEPS**2 / 50,
    "heavy_tailed": np.random.default_rng(2).lognormal(0, 2, 400),
    "gate.output": np.where(STEPS < 200, 1e-6, 0.1),
    "fc.weight.grad": 2 ** (STEPS // 20),
    "loss_scale": 4 ** (STEPS // 20),
    "loss": falling_loss(400) * np.where(STEPS % 50 == 49, 7, 1),
    "vanished/loss": 1e-14 * (0.85 ** (STEPS - 200) + 1.17 ** (STEPS - 270)),
    "policy_loss": np.random.default_rng(3).normal(size=400) ** 3,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_growth_and_noise_are_passed(tmp_path, name):
    assert found(logged(tmp_path, {name: HEALTHY[name]})) == []


def test_growth_across_a_gap_in_the_dump_is_passed(tmp_path):
    batches = [0, 1, 2, 3, 4, 50000, 50001]
    assert found(logged(tmp_path, {"residual": [2] * 5 + [900] * 2}, batches)) == []


@pytest.mark.parametrize("hidden", [-1e4, -1e9, np.finfo(np.float32).min])
def test_the_first_padded_batch_is_no_spike(tmp_path, hidden):
    for step in range(12):
        scores = np.random.default_rng(step).normal(size=(4, 8)).astype(np.float32)
        scores[:, 6:] += hidden * (step == 9)
        np.save(tmp_path / f"scores_step{step}.npy", scores)
    assert found(tmp_path) == []


@pytest.mark.parametrize("size_at", [lambda t: 30 * 1.1**t, lambda t: 2000 + 300 * t])
@pytest.mark.parametrize("every", [1, 100])
def test_growth_says_when_the_type_ends(tmp_path, size_at, every):
    batches = range(0, 50 * every, every)
    logged(tmp_path, {"h": size_at(STEPS[:50])}, batches, dtype="f16")
    assert found(tmp_path) == [("growth", "h", batches[-1])]
    truth = (np.argmax(size_at(STEPS) > 65504) - 49) * every
    left = re.search(r"range of f16 in about (\d+) batches", message(tmp_path))[1]
    assert int(left) == pytest.approx(truth, rel=0.05)


def test_growth_matters_only_near_the_end_of_the_type(tmp_path):
    dump(tmp_path, lambda step, _: 200 * 1.06**step, layers=["h"])
    assert found(tmp_path) == []
    assert found(tmp_path, "--fits", "f16") == [("growth", "h", 39)]


def test_growth_that_levels_off_is_passed(tmp_path):
    assert found(logged(tmp_path, {"h": 30000 * np.tanh(STEPS / 200)}, dtype="f16")) == []


def test_the_plot_is_narrow_and_keeps_a_spike_of_one_batch(tmp_path):
    sizes = np.ones(20000)
    sizes[15000] = 1000
    lines = run("scan", logged(tmp_path, {"h": sizes})).stdout.splitlines()
    start = lines.index("abs max of h, by batch (log scale)")
    top, *_, bottom, axis, batches = plot = lines[start + 1 : start + 9]
    assert max(map(len, plot)) <= 80
    assert (top.split(), bottom.split()[0]) == (["1.0e+03", "|", "#"], "1.0e+00")
    assert top.index("#") == axis.index("^") == batches.index("15000")
    assert batches.split() == ["batch", "0", "15000", "19999"]
