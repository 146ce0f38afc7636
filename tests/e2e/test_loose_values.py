"""The numbers of a pickle that lie outside NumPy's arrays, and files within files."""

import array
import gzip
import io
import math
import pickle
import zipfile

import numpy as np
import pytest

from tests.support import (
    FINE,
    NAN,
    assert_figures,
    by_name,
    diff,
    messages,
    names,
    random_array,
    scan,
)


def dumped(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def skipped(found):
    return [entry["name"] for entry in found["skipped"]]


def saved_by(write, *args, **options):
    stream = io.BytesIO()
    write(stream, *args, **options)
    return stream.getvalue()


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_scalars_lists_and_standard_arrays(tmp_path, protocol):
    table = random_array("f4", (6, 9))
    values = {
        "loss": np.float16("nan"),
        "norm": np.float32("inf"),
        "phase": np.complex64(complex(1, math.nan)),
        "table": table.tolist(),
        "row": list(NAN.ravel()),
        "floats": array.array("f", table.ravel()),
        "doubles": array.array("d", [0.1, 0.2]),
    }
    found = by_name(scan(dumped(tmp_path / "a.pkl", values, protocol), status=1))
    assert list(found) == list(values)
    for name in ("loss", "norm", "phase"):
        assert_figures(found[name], np.asarray(values[name]))
    assert_figures(found["table"], table)
    assert_figures(found["row"], NAN.ravel())
    assert_figures(found["floats"], table.ravel())
    assert_figures(found["doubles"], np.array([0.1, 0.2]))


def test_infinities_that_are_meant_are_no_findings(tmp_path):
    values = {
        "w": FINE,
        "best_loss": np.float64("inf"),
        "max_norm": math.inf,
        "hyper_parameters": {"p": np.float32("inf"), "window": [0.0] * 8 + [math.inf]},
        "bin_edges": [*map(float, range(9)), math.inf],
    }
    found = scan(dumped(tmp_path / "a.pkl", values))
    assert (names(found), found["notes"]) == (["w"], [])
    assert {"best_loss", "max_norm", "hyper_parameters.p"} <= set(skipped(found))


def test_the_log_in_a_checkpoint_is_a_note(tmp_path):
    norms = [1.5, math.inf, math.inf, *[2.5] * 8]
    values = {"w": FINE, "optimizer": {"param_groups": [{"lr": 0.1}]}, "grad_norms": norms}
    [note] = scan(dumped(tmp_path / "a.pkl", values))["notes"]
    assert "grad_norms.1 is Inf" in note
    assert "1 other" in note


def test_diff_skips_finite_lists_and_scalars_and_says_so(tmp_path):
    def run(name, seed, last=1.0):
        times = np.random.default_rng(seed).random(300)
        values = {"w": FINE, "times": [*times.tolist(), last], "took": times[0]}
        return dumped(tmp_path / name, values | {"steps": [{"took": time} for time in times]})

    same = diff(run("ref.pkl", 0), run("same.pkl", 1))
    assert {"times", "took"} <= set(skipped(same))
    assert len(same["skipped"]) < 250
    diff(tmp_path / "ref.pkl", run("broken.pkl", 0, math.nan), status=1)


@pytest.mark.parametrize("protocol", [2, 4])
def test_files_in_bytes(tmp_path, protocol):
    values = {
        "pickled": pickle.dumps({"x": NAN}),
        "npy": io.BytesIO(saved_by(np.save, np.tile(NAN, 500))),
        "npz": bytearray(saved_by(np.savez_compressed, x=NAN)),
        "raw": NAN.tobytes(),
        "text": b"relu",
    }
    found = scan(dumped(tmp_path / "a.pkl", values, protocol), status=1)
    assert (names(found), skipped(found)) == (["pickled.x", "npy", "npz.x"], ["raw"])
    assert found["summary"]["abnormal"] == 3


def test_files_in_bytes_nest_only_so_deep(tmp_path):
    value = FINE
    for _ in range(10):
        value = [pickle.dumps(value)]
    assert "limit" in messages(scan(dumped(tmp_path / "a.pkl", value), status=2))


@pytest.mark.parametrize("protocol", [0, 1, 2, 5])
def test_a_gzipped_pickle_beside_a_gzipped_log(tmp_path, protocol):
    (tmp_path / "train.gz").write_bytes(gzip.compress(b"(step 1) loss nan\n"))
    with gzip.open(tmp_path / "acts", "wb") as file:
        pickle.dump({"a": FINE, "b": NAN}, file, protocol)
    assert_figures(by_name(scan(tmp_path, status=1))["b"], NAN)


def test_a_long_gzip_file_that_was_appended_to(tmp_path):
    arrays = [np.full(5 << 20, step, np.float32) for step in range(2)] + [NAN]
    arrays[1][-5] = np.inf
    for values in arrays:
        with gzip.open(tmp_path / "a.gz", "ab", compresslevel=1) as file:
            pickle.dump(values, file)
    found = scan(tmp_path, status=1)["tensors"]
    assert [tensor["max"] for tensor in found] == [0, 1, 4]
    assert [tensor["first_bad_index"] for tensor in found] == [None, [(5 << 20) - 5], [1, 0]]


def test_a_gzipped_pickle_cut_at_any_length_or_damaged(tmp_path):
    whole = gzip.compress(pickle.dumps({"x": FINE}))
    for length in range(len(whole)):
        (tmp_path / f"{length}x.pkl.gz").write_bytes(whole[:length])
    (tmp_path / "crc.pkl.gz").write_bytes(whole[:-8] + bytes(4) + whole[-4:])
    assert len(scan(tmp_path, status=2)["errors"]) == len(whole) + 1


@pytest.mark.parametrize(
    "first, second",
    [
        (np.savez, np.savez),
        (np.savez_compressed, np.savez),
        (np.savez, np.save),
        (lambda file, values: np.save(file, {"x": values}), np.save),
    ],
    ids=["savez twice", "compressed first", "save after savez", "save after a dict"],
)
def test_two_saves_to_one_file(tmp_path, first, second):
    with open(tmp_path / "a.npz", "wb") as file:
        first(file, FINE)
        second(file, FINE)
    assert "its own" in messages(scan(tmp_path, status=2))


def test_a_member_that_the_directory_leaves_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in "abc":
            archive.writestr(f"{name}.npy", saved_by(np.save, FINE))
        del archive.filelist[1]
    assert "other data" in messages(scan(tmp_path, status=2))


def test_an_archive_with_a_comment_and_an_added_member(tmp_path):
    np.savez(tmp_path / "a.npz", a=FINE)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("b.npy", saved_by(np.save, FINE))
        archive.comment = b"step 3"
    assert names(scan(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_long_pickle_is_counted_and_then_read(tmp_path, protocol):
    values = {"ids": [1] * 700_000, "more": [(0.5, "a", b"b", 1 << 70, {None}), FINE], "x": NAN}
    assert names(scan(dumped(tmp_path / "a.pkl", values, protocol), status=1)) == ["more.1", "x"]


def test_a_pickle_of_too_many_objects(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"\x80\x04(" + b"]\x94" * 4_000_001 + b"l.")
    assert "4 million objects" in messages(scan(tmp_path, status=2))
