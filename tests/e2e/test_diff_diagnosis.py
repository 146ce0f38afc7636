import numpy as np
import pytest

from tests.e2e.toy_model import BF16, BUGGY, compare, pair_of, toy_run
from tests.support import run

RNG = np.random.default_rng(5)


def changed(index, value):
    def bug(y):
        y = y.copy()
        y[index] = value
        return y

    return bug


def regrouped(*factors):
    """With the last axis split into four, of which the middle two change places."""
    return lambda y: y.reshape(2, 96, *factors).swapaxes(3, 4).reshape(y.shape)


SHUFFLE = RNG.permutation(96)
BUGS = {
    "NEW is 8.0x REF": ("scale", lambda y: y * 8),
    "NEW is -1.0x REF": ("scale", np.negative),
    "NEW is REF plus 0.5": ("offset", lambda y: y + 0.5),
    "along axis 2 is off by its own constant": ("offset", lambda y: y + np.linspace(-1, 1, 96)),
    "along axis 2 is scaled by its own factor": ("scale", lambda y: y * np.linspace(0.5, 2, 96)),
    "the last two axes are swapped": ("transposed", lambda y: y.swapaxes(1, 2)),
    "axes 0 and 1 are swapped in memory": (
        "transposed",
        lambda y: y.swapaxes(0, 1).reshape(y.shape),
    ),
    "shifted by one along axis 1": ("shifted", lambda y: np.roll(y, 1, 1)),
    "shifted by 2 along axis 2: NEW[i] is REF[i + 2]": ("shifted", lambda y: np.roll(y, -2, 2)),
    "only row 23, columns 88-95": ("localized", changed(np.s_[:, 23, 88:], 9)),
    "only index 1 of axis 0, row 5, column 7": ("localized", changed((1, 5, 7), 30)),
    "only columns 80-95, where NEW is zero": ("localized", changed(np.s_[..., 80:], 0)),
    "all zeros": ("zeros", np.zeros_like),
    "NEW is clipped at 1.5, and REF is not": ("clipped", lambda y: np.minimum(y, 1.5)),
    "clipped to the range from -2 to 2": ("clipped", lambda y: y.clip(-2, 2)),
    "axis 2: in each block of 16, NEW interleaves": ("permuted", regrouped(6, 2, 8, 1)),
    "axis 2: in each block of 32, REF interleaves": ("permuted", regrouped(3, 16, 2, 1)),
    "axis 2: 3 by 4 runs of 8 are transposed": ("permuted", regrouped(1, 3, 4, 8)),
    "axis 2: the two halves are swapped": ("permuted", lambda y: np.roll(y, 48, 2)),
    "axis 1: NEW has REF's slices in another order": ("permuted", lambda y: y[:, SHUFFLE]),
    "channels of axis 1 packed by 4": (
        "permuted",
        lambda y: y.reshape(2, 24, 4, 96).swapaxes(2, 3).reshape(y.shape),
    ),
    "in 1 of": ("non_finite", changed((0, 1, 2), np.nan)),
    "unrelated": ("unrelated", lambda y: np.random.default_rng(6).normal(size=y.shape)),
}


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("words", BUGS)
def test_each_kind(tmp_path, words, dtype):
    kind, bug = BUGS[words]
    first = compare(tmp_path, toy_run(), toy_run(dtype, bug), status=1)["first_divergent"]
    [diagnosis] = first["diagnosis"]
    assert (first["name"], diagnosis["kind"]) == (BUGGY, kind)
    assert words in diagnosis["message"]


@pytest.mark.parametrize(
    "bug",
    [
        np.tanh,
        lambda y: np.maximum(y, 0),
        lambda y: y + RNG.normal(size=y.shape) / 5,
        lambda y: y * (RNG.random(y.shape) > 0.1),
    ],
    ids=["tanh", "relu", "noise", "dropout"],
)
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_no_diagnosis_rather_than_a_wrong_one(tmp_path, bug, dtype):
    assert (
        compare(tmp_path, toy_run(), toy_run(dtype, bug), status=1)["first_divergent"]["diagnosis"]
        == []
    )


def test_lost_precision(tmp_path):
    first = compare(tmp_path, toy_run(), toy_run(bug=lambda y: y.astype(BF16)), status=1)[
        "first_divergent"
    ]
    assert (first["name"], first["diagnosis"][0]["kind"]) == (BUGGY, "precision")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.transpose(0, 2, 3, 1), "permute = [0, 3, 1, 2]"),
        (lambda x: x.swapaxes(2, 3), "the last two axes are swapped"),
        (lambda x: x.reshape(6, 20), "only reshaped"),
        (lambda x: np.pad(x, [(0, 0)] * 3 + [(0, 3)]), "NEW is padded"),
    ],
)
def test_shapes_that_differ(tmp_path, change, words):
    x = RNG.normal(size=(2, 3, 4, 5))
    diagnosis = compare(tmp_path, x, change(x), status=1)["first_divergent"]["diagnosis"]
    assert diagnosis[0]["kind"] == "shape"
    assert words in diagnosis[-1]["message"]


def test_tensors_too_large_to_hold(tmp_path):
    x = RNG.normal(size=(1500, 1500)).astype("f4")
    for new, words in [
        (x.T.copy(), "swapped"),
        (changed(np.s_[1400, 1300:1310], 7)(x), "row 1400, columns 1300-1309"),
    ]:
        assert (
            words
            in compare(tmp_path, x, new, status=1)["first_divergent"]["diagnosis"][0]["message"]
        )


def test_the_table_gives_the_worst_element_and_the_lead_up(tmp_path):
    ref = toy_run()
    table = run("diff", *pair_of(tmp_path, ref, toy_run(bug=changed((1, 5, 7), 30)))).stdout
    assert f"worst element [1, 5, 7]: REF {ref[BUGGY][1, 5, 7]:.6g}, NEW 30\n" in table
    assert "inputs and weights still agree" in table
    assert "h.3.fc.input" in table.split("leading up")[1]
    assert len(table.splitlines()) < 35


def test_an_offset_far_from_zero_is_not_a_scale(tmp_path):
    weight = (1 + RNG.normal(size=(64, 64)) / 50).astype("f4")
    first = compare(tmp_path, weight, (weight + 1).astype(BF16), status=1)["first_divergent"]
    assert first["diagnosis"][0]["kind"] == "offset"


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        (np.flipud, ["permuted"]),
        (np.abs, []),
        (lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape), ["transposed"]),
    ],
)
def test_rearranged_values_are_not_unrelated(tmp_path, change, kinds):
    x = RNG.normal(size=(4, 5, 6, 7))
    first = compare(tmp_path, x, change(x), status=1)["first_divergent"]
    assert [diagnosis["kind"] for diagnosis in first["diagnosis"]] == kinds


def test_kv_heads_that_are_tiled_where_they_should_be_repeated(tmp_path):
    heads = RNG.normal(size=(2, 2, 10, 16)).astype("f4")
    found = compare(tmp_path, heads.repeat(4, 1), np.tile(heads, (1, 4, 1, 1)), status=1)
    [diagnosis] = found["first_divergent"]["diagnosis"]
    assert diagnosis["kind"] == "permuted"
    assert "axis 1" in diagnosis["message"]


def test_swapped_halves_of_a_weight_too_large_to_hold(tmp_path):
    weight = RNG.normal(size=(3000, 1200)).astype("f4")
    found = compare(tmp_path, weight, np.roll(weight, 1500, 0).astype(BF16), status=1)
    assert "halves are swapped" in found["first_divergent"]["diagnosis"][0]["message"]
