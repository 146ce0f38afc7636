import h5py
import numpy as np
import pytest

from tests.support import (
    FINE,
    NAN,
    assert_figures,
    messages,
    random_array,
    report,
    run,
    save,
    write_manifest,
)


def show(*arguments, status):
    return report("show", *arguments, status=status)


def write(path, array, layout):
    if layout == "chunks":
        with h5py.File(path / "x.h5", "w") as file:
            file.create_dataset("x", data=array, chunks=(2, 33, 100), compression="gzip")
    else:
        np.savez_compressed(path / "x.npz", x=np.asarray(array, order=layout))
    return path


@pytest.mark.parametrize("layout", ["C", "F", "chunks"])
def test_histogram_map_and_slice_are_numpys(tmp_path, layout):
    array = random_array("f4", (5, 131, 517))
    found = show(write(tmp_path, array, layout), "--slice", "1:3, -2, 500:", status=1)
    assert_figures(found["tensor"], array)
    bad = ~np.isfinite(array)
    powers, counts = np.unique(np.frexp(array[~bad & (array != 0)])[1] - 1, return_counts=True)
    assert [(b["exponent"], b["count"]) for b in found["histogram"]] == list(
        zip(powers, counts, strict=True)
    )
    assert [axis["bad_indices"] for axis in found["axes"]] == [
        np.unique(indices).tolist() for indices in np.nonzero(bad)
    ]

    def by_cell(combine, values):
        values = values.reshape(-1, array.shape[-1])
        for axis, key in enumerate(["rows_per_cell", "columns_per_cell"]):
            values = combine.reduceat(values, range(0, values.shape[axis], found["map"][key]), axis)
        return values.ravel().tolist()

    assert found["map"]["bad"] == by_cell(np.add, bad.astype(int))
    assert found["map"]["abs_max"] == by_cell(np.maximum, np.where(bad, 0, abs(array)))
    assert found["slice"]["values"] == array[1:3, -2, 500:].ravel().tolist()


def test_one_token_and_the_limits_of_the_types(tmp_path):
    array = np.full((2, 128, 768), 300, "f4")
    array[1, 7] = np.inf
    table = run("show", save(tmp_path, {"fine": FINE, "x": array})).stdout
    assert (
        "along axis 0 only at 1 of 2; along axis 1 only at 7 of 128; along axis 2 everywhere"
        in table
    )
    [row] = [line for line in table.splitlines() if "#" in line]
    assert ("e4m3fn max 448" in row, "f16 max 65504" in table) == (True, True)


@pytest.mark.parametrize(
    ("array", "values"),
    [
        (np.float16(2), [2]),
        (np.zeros((0, 3)), None),
        (np.array([2**64 - 1], "u8"), [2**64 - 1]),
        (np.array([1 + 2j]), [1, 2]),
        (np.array([5e-324, 1e308]), [5e-324, 1e308]),
    ],
    ids=str,
)
def test_odd_tensors(tmp_path, array, values):
    assert show(save(tmp_path, {"x": array}), status=0).get("slice", {}).get("values") == values
    assert run("show", tmp_path).returncode == 0


def test_choosing_the_tensor(tmp_path):
    save(tmp_path, {"step0/a": FINE, "step1/a": NAN, "step1/b": NAN})
    assert show(tmp_path, "a", status=1)["tensor"]["batch"] == 1
    assert show(tmp_path, "a", "--batches", 0, status=0)["tensor"]["batch"] == 0
    assert show(tmp_path, "[b]", status=1)["slice"]["values"] == [1, -2, "nan", 4]
    assert "no tensor is named" in messages(show(tmp_path, "c", status=2))
    assert show(tmp_path, "[b]", "--slice", "-9:, 1:9", status=1)["slice"]["values"] == [-2, 4]
    assert "reaches past" in messages(show(tmp_path, "--slice", "5", status=2))
    write_manifest(tmp_path, [{"name": "loss", "stats": {"nan": 0, "max": 1}}])
    assert "only its figures" in run("show", tmp_path, "loss").stdout
