"""The keys of a map file that rearrange values, each against NumPy's own way to do it."""

import numpy as np
import pytest

from tests.support import diff, messages

X = np.random.default_rng(0).normal(size=(2, 300, 8, 64)).astype("f4")


def compare(folder, ref, new, keys, *flags, save=np.savez, status=0):
    np.savez(folder / "ref.npz", x=ref, y=X[0, 0])
    save(folder / "new.npz", x=new, y=X[0, 0])
    (folder / "map.toml").write_text(f"[[map]]\nnew = 'x'\n{keys}\n")
    paths = folder / "ref.npz", folder / "new.npz"
    return diff(*paths, "--map-file", folder / "map.toml", "--exact", *flags, status=status)


def interleaved(x, axis):
    moved = np.moveaxis(x, axis, -1)
    halves = moved.reshape(*moved.shape[:-1], -1, 2, 32)
    return np.moveaxis(halves.swapaxes(-1, -2).reshape(moved.shape), -1, axis)


FLAT = X.reshape(600, 512)
CASES = {
    "reshape = [0, 0, -1, 64]": (X, X.reshape(2, 300, 512)),
    "any_shape = true": (FLAT, X),
    "permute = [0, 2, 1, 3]\nany_shape = true": (FLAT, X.swapaxes(1, 2)),
    "reshape = [2, 300, 8, -1]\npermute = [0, 2, 1, 3]": (X.swapaxes(1, 2), FLAT),
    'slice = "..., 2:4, :"\nany_shape = true': (X[:, :, 2:4].reshape(600, 128), X),
    "interleave = 64": (FLAT.T, interleaved(FLAT.T, 0)),
    "interleave = 64\ninterleave_axis = -1": (FLAT, interleaved(FLAT, 1)),
    "ref_interleave = 64": (interleaved(FLAT.T, 0), FLAT.T),
}


@pytest.mark.parametrize("keys", CASES)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_rearrangement_reads_every_value(tmp_path, keys, save, order):
    ref, new = CASES[keys]
    new = new.copy(order)
    assert compare(tmp_path, ref, new, keys, save=save)["first_different"] is None
    value = X[1, 277, 3, 41]
    new[new == value] += 1
    first = compare(tmp_path, ref, new, keys, save=save, status=1)["first_divergent"]
    assert first["ref_value"] == pytest.approx(value) and first["max_abs"] == pytest.approx(1)


@pytest.mark.parametrize(
    "keys, said",
    [
        ("reshape = [7, -1]", "cannot become [7, -1]"),
        ("reshape = [-1, -1]", "-1 for the rest"),
        ("interleave = 63", "which is even"),
        ("interleave = 14", "has no heads of 14"),
        ("interleave = 2\ninterleave_axis = 5", "has no axis 5"),
        ("any_shape = 'yes'", "true or false"),
        ("call = -1", "a whole number from 0"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, keys, said):
    found = messages(compare(tmp_path, FLAT, FLAT, keys, status=2))
    assert said in found and "line " in found


def test_skip_leaves_a_tensor_unpaired(tmp_path):
    report = compare(tmp_path, FLAT, -FLAT, "skip = true", "--ignore-missing")
    assert [lone["name"] for lone in report["only_in_ref"] + report["only_in_new"]] == ["x", "x"]


@pytest.mark.parametrize("axis, status", [(0, 1), (-2, 0), (7, 2)])
def test_batches_are_joined_along_the_axis_of_the_rule(tmp_path, axis, status):
    np.savez(tmp_path / "ref.npz", x=X)
    (tmp_path / "new").mkdir()
    for step, part in enumerate(np.split(X, 4, 2)):
        np.savez(tmp_path / f"new/step_{step}.npz", x=part)
    (tmp_path / "map.toml").write_text(f"[[map]]\nnew = 'x'\njoin = {axis}\n")
    paths = tmp_path / "ref.npz", tmp_path / "new"
    report = diff(*paths, "--map-file", tmp_path / "map.toml", status=status)
    assert status or report["pairs"][0]["verdict"] == "identical"
