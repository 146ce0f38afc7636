import os

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import FINE, NAN, messages, names, run, save, scan

LAST_IS_NAN = np.append(np.arange(299, dtype="f4"), np.float32("nan"))


def write_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=LAST_IS_NAN, **options)


WRITERS = {
    "a.npy": lambda path: np.save(path, LAST_IS_NAN),
    "a.npz": lambda path: np.savez(path, x=LAST_IS_NAN),
    "deflated.npz": lambda path: np.savez_compressed(path, x=LAST_IS_NAN),
    "a.safetensors": lambda path: save_file({"x": LAST_IS_NAN}, path),
    "a.h5": write_hdf5,
    "gzip.h5": lambda path: write_hdf5(path, compression="gzip"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_at_any_length_is_its_own_error(tmp_path, name):
    WRITERS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    lengths = {*range(20), *range(20, len(whole), len(whole) // 40), len(whole) - 1}
    for length in lengths:
        (tmp_path / f"cut{length}x{name}").write_bytes(whole[:length])
    found = scan(tmp_path, status=2)
    assert len({error["file"] for error in found["errors"]}) == len(lengths)
    assert [tensor["file"] for tensor in found["tensors"]] == [str(tmp_path / name)]
    assert all("; " in error["message"] for error in found["errors"]), "each gives a remedy"


def test_the_answer_survives_a_crash_in_the_last_file(tmp_path):
    save(tmp_path, {"0_a": FINE, "1_b": NAN, "2_c": NAN})
    os.truncate(tmp_path / "2_c.npy", 130)
    found = scan(tmp_path, status=2)
    assert (found["status"], found["complete"], found["first_abnormal"]["name"]) == (
        "error",
        False,
        "b",
    )
    result = run("scan", tmp_path)
    assert "2_c.npy" in result.stderr
    assert "truncated" in result.stderr
    assert "first abnormal: b" in result.stdout
    assert names(scan(tmp_path, "--exclude", "2_c.npy", status=1)) == ["a", "b"]


def test_an_error_is_never_called_clean(tmp_path):
    (save(tmp_path, {"a": FINE}) / "b.npz").write_text("not a zip file")
    assert "clean" not in run("scan", tmp_path).stdout
    scan(tmp_path, "--include", "a", status=2)


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296), }",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (-4,), }",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }",
        "{'descr': '<q7', 'fortran_order': False, 'shape': (4,), }",
        "{'descr': '<f4', 'shape': (4,), }",
        "[" * 5000,
    ],
    ids=range(6),
)
def test_a_lying_npy_header(tmp_path, header):
    start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little")
    (tmp_path / "a.npy").write_bytes(start + header.encode() + NAN.tobytes())
    assert scan(tmp_path, status=2)["errors"][0]["file"].endswith("a.npy")


def test_nothing_to_scan(tmp_path):
    assert "no tensors" in messages(scan(tmp_path, status=2))
    (tmp_path / "README.md").write_text("Nothing here.")
    assert len(scan(tmp_path, status=2)["skipped"]) == 1
    assert "No such file" in messages(scan(tmp_path / "absent", status=2))


def test_pipes_and_dangling_links(tmp_path):
    save(tmp_path, {"a": FINE})
    os.mkfifo(tmp_path / "log")
    (tmp_path / "latest").symlink_to("nowhere")
    assert len(scan(tmp_path)["skipped"]) == 2
    os.mkfifo(tmp_path / "b.npy")
    (tmp_path / "c.npy").symlink_to("c.npy")
    assert [error["name"] for error in scan(tmp_path, status=2)["errors"]] == ["b", "c"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
def test_unreadable_files_and_folders(tmp_path):
    save(tmp_path, {"a": FINE, "b": FINE, "closed/c": FINE})
    (tmp_path / "b.npy").chmod(0)
    (tmp_path / "closed").chmod(0)
    found = scan(tmp_path, status=2)
    (tmp_path / "closed").chmod(0o700)
    assert (names(found), messages(found).count("permissions")) == (["a"], 2)
