import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.toy_model import BF16, BUGGY, compare, pair_of, toy_run
from tests.support import DTYPES, FINE, NAN, ROOT, diff, messages, run

INF = np.inf
NORMAL = np.random.default_rng(1).normal(size=(40, 50)).astype(np.float32)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_narrower_run_matches_and_its_precision_is_inferred(tmp_path, precision):
    found = compare(tmp_path, toy_run(), toy_run(DTYPES[precision]), status=0)
    assert (found["status"], found["rule"], found["first_divergent"]) == ("match", "auto", None)
    assert found["precision"] == {"ref": "f32", "new": precision, "given": None}
    assert found["first_different"]["name"] == "embed.output"
    assert (
        f"NEW ran in {precision}" in run("diff", tmp_path / "ref.npz", tmp_path / "new.npz").stdout
    )


def test_identical_runs(tmp_path):
    found = compare(tmp_path, toy_run(), toy_run(), status=0)
    assert (found["first_different"], found["summary"]["identical"]) == (None, 31)


@pytest.mark.parametrize(
    ("dtype", "factor"), [(np.float32, 1.0002), (np.float16, 1.005), (BF16, 1.03)]
)
def test_a_bug_is_named_in_each_precision(tmp_path, dtype, factor):
    first = compare(tmp_path, toy_run(), toy_run(dtype, lambda y: y * factor), status=1)[
        "first_divergent"
    ]
    assert (first["name"], first["inputs_agree"], first["weights_agree"]) == (BUGGY, True, True)
    assert first["bias"] > first["allowed"]["bias"]


def test_a_wrong_weight_comes_before_its_output(tmp_path):
    ref = dict(sorted(toy_run().items(), key=lambda item: item[0] == "h.3.fc.weight"))
    found = compare(tmp_path, ref, toy_run(bug=np.transpose, at="h.3.fc.weight"), status=1)
    assert found["first_divergent"]["name"] == "h.3.fc.weight"


def test_the_figures_of_a_pair(tmp_path):
    new = NORMAL + np.random.default_rng(2).normal(size=NORMAL.shape).astype(np.float32)
    [pair] = compare(tmp_path, NORMAL, new, status=1)["pairs"]
    a, b = NORMAL.astype(float), new.astype(float)
    assert pair["rel_l2"] == pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a), rel=1e-5)
    assert pair["cosine"] == pytest.approx(
        (a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b), rel=1e-5
    )
    assert pair["max_abs"] == abs(b - a).max()
    assert pair["worst_index"] == list(np.unravel_index(abs(b - a).argmax(), a.shape))


@pytest.mark.parametrize(
    "plain",
    [np.arange(200, dtype="f4"), np.tril(np.ones((20, 20), "f4")), np.full(100, 0.5, "f4")],
    ids=["counts", "ones", "halves"],
)
def test_plain_values_are_no_evidence_of_low_precision(tmp_path, plain):
    changed = plain.copy()
    changed.flat[-1] *= 0.99 if plain.max() <= 1 else 198 / 199
    compare(tmp_path, plain, changed.round() if plain.max() > 1 else changed, status=1)


def test_a_bf16_checkpoint_does_not_excuse_an_f32_run(tmp_path):
    table = {
        "table.output": NORMAL.astype(BF16).astype("f4"),
        "table.weight": NORMAL.astype(BF16).astype("f4"),
    }
    found = compare(tmp_path, table | {"y": NORMAL}, table | {"y": NORMAL * 1.001}, status=1)
    assert found["precision"]["new"] == "f32"


def test_precision_that_leaves_no_trace_must_be_given(tmp_path):
    def like_tf32(y):
        return y * (1 + 3e-4 * np.random.default_rng(0).normal(size=y.shape))

    paths = pair_of(tmp_path, toy_run(), toy_run(bug=like_tf32))
    # The same hint would hide a wrong GELU, whose error is as small.
    assert (
        "--precision"
        not in run(
            "diff",
            *paths,
        ).stdout
    )
    diff(*paths, status=1)
    assert diff(*paths, "--precision", "tf32")["precision"]["given"] == "tf32"


def test_measured_noise(tmp_path):
    def noisy(seed, size=1e-3):
        return lambda y: y * (1 + size * np.random.default_rng(seed).normal(size=y.shape))

    np.savez(tmp_path / "noise.npz", **toy_run(bug=noisy(1)))
    flags = ["--noise", tmp_path / "noise.npz"]
    assert compare(tmp_path, toy_run(), toy_run(bug=noisy(2)), *flags, status=0)["rule"] == "noise"
    for new in (toy_run(bug=noisy(2, 2e-2)), toy_run(bug=noisy(2), at="h.1.fc.output")):
        assert (
            compare(tmp_path, toy_run(), new, *flags, status=1)["first_divergent"]["role"]
            == "output"
        )
    assert "--noise" in messages(compare(tmp_path, FINE, FINE, *flags, "--exact", status=2))


@pytest.mark.parametrize(("rtol", "atol"), [(0.01, 0), (0, 0.01), (1e-3, 1e-3), (0.5, 0.5)])
def test_tolerance_agrees_with_numpy(tmp_path, rtol, atol):
    rng = np.random.default_rng(3)
    limit = atol + rtol * abs(NORMAL)
    new = {
        f"t{i}": (NORMAL + limit * rng.random(NORMAL.shape) * 1.0004).astype("f4")
        for i in range(30)
    }
    flags = [f"--{name}={value}" for name, value in (("rtol", rtol), ("atol", atol)) if value]
    found = compare(tmp_path, dict.fromkeys(new, NORMAL), new, *flags, status=1)
    expected = [
        np.allclose(b.astype(float), NORMAL.astype(float), rtol, atol) for b in new.values()
    ]
    assert [pair["verdict"] == "close" for pair in found["pairs"]] == expected
    assert any(expected)


def test_exact_compares_values_not_bits(tmp_path):
    other_nan = np.array([0x7FC00123], "u4").view("f4")[0]
    compare(
        tmp_path,
        np.array([1, np.nan, 0], "f8"),
        np.array([1, other_nan, -0.0], "f4"),
        "--exact",
        status=0,
    )
    compare(tmp_path, NORMAL, np.nextafter(NORMAL, 9), "--exact", status=1)
    compare(tmp_path, NORMAL, np.nextafter(NORMAL, 9), status=0)


@pytest.mark.parametrize("flags", [[], ["--exact"], ["--rtol", "1e9", "--atol", "1e9"]], ids=str)
def test_nan_and_inf_never_slip_through(tmp_path, flags):
    ref, new = np.array([INF, INF, 1, np.nan, INF]), np.array([-INF, 1, INF, 1, INF])
    first = compare(tmp_path, ref, new, *flags, status=1)["first_divergent"]
    assert (first["reason"], first["worst_index"]) == ("non_finite", [0])
    assert "4 of 5" in first["diagnosis"][0]["message"]
    assert "NaN" in compare(tmp_path, NAN, NAN, *flags, status=0)["notes"][0]


@pytest.mark.parametrize("flags", [[], ["--exact"], ["--atol", "0"]], ids=str)
def test_large_integers(tmp_path, flags):
    first = compare(tmp_path, np.array([2**53]), np.array([2**53 + 1]), *flags, status=1)[
        "first_divergent"
    ]
    assert (first["max_abs"], first["ref_value"], first["new_value"]) == (1, 2**53, 2**53 + 1)
    assert f"NEW {2**53 + 1}" in run("diff", tmp_path / "ref.npz", tmp_path / "new.npz").stdout


def test_integers_against_floats_and_under_a_tolerance(tmp_path):
    compare(tmp_path, np.array([1.0]), np.array([2]), status=1)
    compare(tmp_path, np.array([2.0]), np.array([2], "u1"), status=0)
    compare(tmp_path, np.array([5, 6]), np.array([5, 7]), "--atol", 1, status=0)


def test_shapes(tmp_path):
    first = compare(tmp_path, np.ones(3), np.zeros(4), "--atol", 9, status=1)["first_divergent"]
    assert first["diagnosis"] == [{"kind": "shape", "message": "REF is [3] but NEW is [4]"}]
    compare(tmp_path, NORMAL[None], np.asfortranarray(NORMAL[:, None, :, None]), status=0)
    compare(tmp_path, NORMAL, NORMAL.ravel(), status=1)
    compare(tmp_path, np.zeros((0, 3)), np.zeros((0, 3)), status=0)


@pytest.mark.parametrize("lowest", [-INF, np.finfo("f4").min, -65504, -1e9, -1e4])
def test_masked_cells_agree_and_hide_nothing(tmp_path, lowest):
    masked = np.triu(np.ones(NORMAL.shape, bool), 1)
    ref = np.where(masked, lowest if lowest in (-1e9, -1e4) else np.finfo("f4").min, NORMAL).astype(
        "f4"
    )
    new = np.where(masked, lowest, NORMAL).astype("f4")
    compare(tmp_path, ref, new, status=0)
    compare(tmp_path, ref, np.where(masked, new, NORMAL * 1.01), status=1)
    compare(tmp_path, ref, np.where(np.triu(masked, 2), new, NORMAL), status=1)


def test_an_f16_overflow_is_not_a_mask(tmp_path):
    compare(tmp_path, np.array([[1, -7e4]], "f4"), np.array([[1, -INF]], "f2"), status=1)


def test_a_gradient_that_should_be_zero(tmp_path):
    def run_of(seed, size=1e-8):
        bias = np.random.default_rng(seed).normal(size=100).astype("f4") * size
        return {"k.weight.grad": NORMAL, "k.bias.grad": bias}

    assert compare(tmp_path, run_of(1), run_of(2), status=0)["pairs"][1]["reason"] == "near_zero"
    compare(tmp_path, run_of(1), run_of(2, 0.5), status=1)


def test_loss_scale(tmp_path):
    ref, new = ({"a.output": NORMAL, "a.weight.grad": NORMAL * scale} for scale in (1, 1024))
    compare(tmp_path, ref, new, status=1)
    assert compare(tmp_path, ref, new, "--loss-scale", 1024, status=0)["first_different"] is None


def test_fail_fast(tmp_path):
    found = compare(tmp_path, toy_run(), toy_run(BF16, np.negative), "--fail-fast", status=1)
    assert (found["pairs"][-1]["name"], found["complete"]) == (BUGGY, False)


def test_without_an_order_the_frame_whose_inputs_agree_is_preferred(tmp_path):
    for name, arrays in {"ref": toy_run(), "new": toy_run(BF16, np.negative)}.items():
        save_file(arrays, tmp_path / f"{name}.safetensors")
    found = diff(tmp_path / "ref.safetensors", tmp_path / "new.safetensors", status=1)
    assert (found["first_divergent"]["name"], found["order_certain"]) == (BUGGY, False)
    np.savez(tmp_path / "new.npz", **toy_run(BF16, np.negative))
    found = diff(tmp_path / "ref.safetensors", tmp_path / "new.npz", status=1)
    assert (found["order"], found["order_certain"]) == ("container", True)


def test_a_saved_report_as_either_side(tmp_path):
    ref, healthy = pair_of(tmp_path, toy_run(), toy_run(BF16))
    baseline = tmp_path / "baseline.json"
    run("scan", ref, "--json", "-o", baseline)
    for sides in [(baseline, ref), (healthy, baseline), (baseline, baseline, "--exact")]:
        found = diff(*sides)
        assert {(p["verdict"], p["evidence"]) for p in found["pairs"]} == {("close", "statistics")}
        assert "weaker evidence" in found["notes"][0]
    baseline.write_text(json.dumps(json.loads(baseline.read_text()), sort_keys=True))
    for bug in (lambda y: y * 1.2, lambda y: y * np.nan, lambda y: y + 0.2):
        np.savez(tmp_path / "bad.npz", **toy_run(BF16, bug))
        assert diff(baseline, tmp_path / "bad.npz", status=1)["first_divergent"]["name"] == BUGGY
    assert run("diff", baseline, ref, "--json", "-o", baseline).returncode == 2
    baseline.write_text(baseline.read_text()[:-500])
    assert "cut short" in messages(diff(baseline, ref, status=2))


def test_the_samples():
    found = diff(ROOT / "samples" / "healthy", ROOT / "samples" / "ported", status=1)
    assert found["first_divergent"]["name"] == "h.1.attn.c_proj.output"


def rounded(array):
    return np.asarray(array).astype(BF16).astype("f4")


def test_one_wrong_element_in_a_lone_gradient(tmp_path):
    wrong = NORMAL.copy()
    wrong[3, 3] += 0.3
    compare(tmp_path, {"fc.weight.grad": NORMAL}, {"fc.weight.grad": wrong}, status=1)


@pytest.mark.parametrize("factor", [-1, 2.1])
def test_a_small_gradient_is_not_near_zero(tmp_path, factor):
    ref = {"fc.weight.grad": NORMAL, "fc.bias.grad": NORMAL[0] / 50}
    new = {"fc.weight.grad": rounded(NORMAL), "fc.bias.grad": rounded(NORMAL[0] / 50 * factor)}
    compare(tmp_path, ref, new, status=1)


def test_a_late_cast_excuses_nothing_before_it(tmp_path):
    ref = {"b": NORMAL, "a": NORMAL}
    found = compare(tmp_path, ref, {"b": NORMAL * 1.005, "a": rounded(NORMAL)}, status=1)
    assert found["first_divergent"]["name"] == "b"


def test_a_softmax_magnifies_the_error_of_large_scores(tmp_path):
    def attention(keep):
        scores = keep(NORMAL * 2 + 40)
        weights = np.exp(scores - 40)
        early = {f"l{9 - i}": keep(NORMAL + i) for i in range(8)}
        return early | {"scores": scores, "p": keep(weights / weights.sum(1, keepdims=True))}

    compare(tmp_path, attention(np.asarray), attention(rounded), status=0)


def test_a_scalar(tmp_path):
    compare(tmp_path, np.float32(2.3456), rounded(2.3456), status=0)
    compare(tmp_path, np.float32(2.3456), rounded(2.77), status=1)


def test_noise_must_be_of_the_same_model_and_may_be_biased(tmp_path):
    for noise, status in [(NORMAL[::-1], 2), (NORMAL * 1.01, 0)]:
        np.savez(tmp_path / "noise.npz", x=noise)
        compare(tmp_path, NORMAL, NORMAL * 1.009, "--noise", tmp_path / "noise.npz", status=status)


def test_a_baseline_of_masked_scores(tmp_path):
    masked = np.triu(np.ones(NORMAL.shape, bool), 1)
    for factor, status in [(1, 0), (8, 1)]:
        ref, new = pair_of(
            tmp_path,
            np.where(masked, np.finfo("f4").min, NORMAL),
            np.where(masked, -INF, NORMAL * factor),
        )
        run("scan", ref, "--json", "-o", tmp_path / "baseline.json")
        diff(tmp_path / "baseline.json", new, status=status)


def test_under_a_tolerance_the_worst_element_is_one_that_fails(tmp_path):
    ref = np.array([1000, 1, 1, 1, 1], "f4")
    found = compare(tmp_path, ref, ref + np.array([1, 0, 0, 0.5, 0]), "--rtol", 0.01, status=1)
    assert found["first_divergent"]["worst_index"] == [3]
