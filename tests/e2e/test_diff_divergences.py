"""Every place where an error enters, how sure each is, and bugs that must not pass."""

from xml.etree import ElementTree

import numpy as np
import pytest

from tests.e2e.decoder import Decoder, named, softmax
from tests.e2e.toy_model import BF16, compare, pair_of
from tests.support import DTYPES, run

RNG = np.random.default_rng(0)
SMALL, LARGE = "layers.1.mlp.up.output", "layers.2.mlp.down.output"


def noisy(size):
    return lambda y: y * (1 + size * np.random.default_rng(1).normal(size=y.shape))


def normal(*shape):
    return RNG.normal(size=shape).astype("f4")


@pytest.fixture
def two_bugs(tmp_path):
    new = Decoder(changes={SMALL: noisy(5e-5), LARGE: lambda y: y * 1.1}).run()
    return Decoder().run(), new


def test_a_doubtful_error_hides_no_later_one(tmp_path, two_bugs):
    found = compare(tmp_path, *two_bugs, status=1)
    listed = [(each["name"], each["confidence"]) for each in found["divergences"]]
    assert listed == [(SMALL, "possible"), (LARGE, "certain")]
    assert found["first_divergent"] == found["divergences"][1]
    assert found["summary"]["diverged"] > 2


def test_every_format_shows_every_divergence(tmp_path, two_bugs):
    paths = pair_of(tmp_path, *two_bugs)
    table = run("diff", *paths, "--html", tmp_path / "page.html").stdout
    for text in (table, (tmp_path / "page.html").read_text()):
        assert f"{SMALL}: relative error" in text
        assert "(certain); NEW is 1.1x REF" in text
    errors = run("diff", *paths, "--format", "github").stdout.splitlines()
    assert [LARGE in errors[0], f"::{SMALL}: " in errors[1]] == [True, True]
    cases = ElementTree.fromstring(run("diff", *paths, "--format", "junit").stdout).iter("testcase")
    messages = {case.get("name"): case[0].get("message") for case in cases if len(case)}
    assert ["(possible)" in messages[SMALL], "(certain)" in messages[LARGE]] == [True, True]


def test_a_possible_answer_says_how_to_make_it_certain(tmp_path):
    paths = pair_of(tmp_path, Decoder().run(), Decoder(changes={SMALL: noisy(5e-5)}).run())
    result = run("diff", *paths)
    assert result.returncode == 1
    assert "numcheck.compare" in result.stdout
    assert "--" not in result.stdout


def test_noise_that_no_rounding_could_make_is_certain(tmp_path):
    found = compare(
        tmp_path, Decoder().run(), Decoder(changes={SMALL: noisy(0.01)}).run(), status=1
    )
    assert [(d["name"], d["confidence"], d["diagnosis"]) for d in found["divergences"]] == [
        (SMALL, "certain", [])
    ]


def test_one_outlier_is_never_certain(tmp_path):
    def outlier(y):
        y[1, 2, 3] += 3
        return y

    found = compare(tmp_path, Decoder().run(), Decoder(BF16, {SMALL: outlier}).run(), status=1)
    assert (named(found), found["first_divergent"]["confidence"]) == ([SMALL], "possible")


def test_each_wrong_weight_is_listed(tmp_path):
    wrong = ["layers.0.attn.v_proj.weight", "layers.3.mlp.up.weight"]
    new = Decoder(changes=dict.fromkeys(wrong, np.transpose)).run()
    assert named(compare(tmp_path, Decoder().run(), new, status=1)) == wrong


def test_a_tile_that_was_not_written(tmp_path):
    def unwritten(y):
        y[-1, -1, -8:] = 0
        return y

    changes = {"embed.output": noisy(0.012), "0.norm1.output": noisy(0.03)}
    ref = Decoder().run()
    compare(tmp_path, ref, Decoder(BF16, changes).run(), status=0)
    first = compare(tmp_path, ref, Decoder(BF16, changes | {SMALL: unwritten}).run(), status=1)[
        "first_divergent"
    ]
    assert (first["name"], first["reason"], first["worst_index"]) == (
        SMALL,
        "unwritten",
        [3, 47, 56],
    )


@pytest.mark.parametrize(
    "flags", [("--include", "*mlp*"), ("--include", SMALL), ("--exclude", "*norm*")]
)
def test_filters_change_no_verdict(tmp_path, flags):
    ref, new = Decoder().run(), Decoder(BF16, {SMALL: noisy(0.1)}).run()
    whole = {pair["name"]: pair for pair in compare(tmp_path, ref, new, status=1)["pairs"]}
    part = compare(tmp_path, ref, new, *flags, status=1)
    assert part["pairs"] == [whole[pair["name"]] for pair in part["pairs"]]
    assert (len(part["pairs"]) < len(whole), named(part)) == (True, [SMALL])


def test_gradients_alone_with_a_common_factor(tmp_path):
    ref = {f"fc{i}.weight.grad": normal(32, 32) for i in range(12)}
    for change, status in [(noisy(1e-6), 0), (lambda g: g * 0.996, 1)]:
        new = {name: change(gradient).astype("f4") for name, gradient in ref.items()}
        compare(tmp_path, ref, new, status=status)


@pytest.mark.parametrize("extra", ["mask", "probabilities"])
def test_zeros_that_are_no_gate_excuse_no_gradient(tmp_path, extra):
    mask = np.triu(np.full((16, 16), -np.inf, "f4"), 1)
    ref = {extra: mask if extra == "mask" else softmax(mask + normal(16, 16))}
    ref |= {f"l{i}.{role}": normal(16, 64) for role in ("output", "grad_input") for i in range(9)}
    new = {name: noisy(1e-6)(values).astype("f4") for name, values in ref.items()}
    compare(tmp_path, ref, new, status=0)
    new["l4.grad_input"] = noisy(1e-3)(new["l4.grad_input"]).astype("f4")
    assert named(compare(tmp_path, ref, new, status=1)) == ["l4.grad_input"]


def test_tiny_values_doubled(tmp_path):
    ref = {f"l{i}": normal(16, 64) for i in range(9)} | {"tiny": normal(16, 64) * 1e-9}
    assert named(compare(tmp_path, ref, ref | {"tiny": ref["tiny"] * 2}, status=1)) == ["tiny"]


def test_a_lone_fp8_result(tmp_path):
    x = normal(32, 128) * 20
    for side, values in {"ref": x, "healthy": x.astype(BF16), "broken": noisy(0.35)(x)}.items():
        values.astype(DTYPES["e4m3fn"]).tofile(tmp_path / f"{side}.bin")
    statuses = [
        run("diff", tmp_path / "ref.bin", tmp_path / f"{side}.bin", "--dtype", "e4m3fn").returncode
        for side in ("healthy", "broken")
    ]
    assert statuses == [0, 1]


@pytest.mark.parametrize(("factor", "hinted"), [(2, False), (1024, True)])
def test_only_a_scaler_s_factor_is_taken_for_a_loss_scale(tmp_path, factor, hinted):
    gradient = normal(16, 64)
    paths = pair_of(tmp_path, {"fc.weight.grad": gradient}, {"fc.weight.grad": gradient * factor})
    assert ("--loss-scale" in run("diff", *paths).stdout) == hinted
