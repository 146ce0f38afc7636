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
        (np.flipud, []),
        (np.abs, []),
        (lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape), ["transposed"]),
    ],
)
def test_rearranged_values_are_not_unrelated(tmp_path, change, kinds):
    x = RNG.normal(size=(4, 5, 6, 7))
    first = compare(tmp_path, x, change(x), status=1)["first_divergent"]
    assert [diagnosis["kind"] for diagnosis in first["diagnosis"]] == kinds
