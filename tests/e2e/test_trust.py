"""Files from crashed jobs and from strangers."""

import json
import os
import struct
import subprocess
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import (
    FINE,
    NAN,
    PROGRAM,
    ROOT,
    diff,
    make_huge,
    messages,
    names,
    run,
    running,
    save,
    scan,
)

SAMPLES = [
    *sorted((ROOT / "samples").glob("*/*.npz")),
    *sorted(
        path
        for path in (ROOT / "tests/fuzz/seeds").glob("*/*")
        if path.suffix not in ("", ".metadata")
    ),
]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_sample_cut_at_many_lengths(tmp_path, sample):
    whole = sample.read_bytes()
    assert scan(sample, status=None)["tensors"]
    lengths = {*range(24), *range(24, len(whole), max(1, len(whole) // 60)), len(whole) - 1}
    for length in lengths:
        (tmp_path / f"cut{length}x{sample.suffix}").write_bytes(whole[:length])
    found = scan(tmp_path, status=2)
    failed = {Path(error["file"]).name for error in found["errors"]}
    # Until a .json shows whose it is, it is someone's notes.
    skipped = {Path(entry["file"]).name for entry in found["skipped"] if sample.suffix == ".json"}
    assert failed | skipped == set(os.listdir(tmp_path))


def cut_once_mapped(job, mapped, *others):
    while mapped.name not in Path(f"/proc/{job.pid}/maps").read_text():
        assert job.poll() is None
    for path in (*others, mapped):
        os.truncate(path, 128)
    output, complaint = job.communicate(timeout=120)
    found = json.loads(output)
    assert (job.returncode, "shrank" in complaint, "shrank" in messages(found)) == (2, True, True)
    return sorted(Path(error["file"]).name for error in found["errors"])


@pytest.mark.parametrize("command", ["scan cut.npy", "diff cut.npy a.npy", "diff a.npy cut.npy"])
def test_a_file_that_shrinks_while_it_is_mapped(tmp_path, command):
    make_huge(tmp_path / "cut.npy")
    make_huge(tmp_path / "a.npy")
    with running(*command.split(), "--json", cwd=tmp_path) as job:
        assert cut_once_mapped(job, tmp_path / "cut.npy") == ["cut.npy"]


@pytest.mark.parametrize("cut", ["w_rank0.npy", "w_rank1.npy"])
def test_a_replica_that_shrinks_after_its_scan_is_the_one_named(tmp_path, cut):
    save(tmp_path, {"step0/w_rank0": FINE, "step0/w_rank1": FINE, "step1/x_rank0": FINE})
    make_huge(later := tmp_path / "step1/x_rank0.npy")
    with running("scan", tmp_path, "--replicas", "w", "--threads", 1, "--json") as job:
        assert cut_once_mapped(job, later, tmp_path / "step0" / cut) == [cut, later.name]


def test_corrupt_hdf5_takes_down_only_its_own_file(tmp_path):
    with h5py.File(tmp_path / "good.h5", "w") as file:
        file.create_dataset("g/x", data=np.tile(NAN, 50), chunks=(1, 20), compression="gzip")
        file["pairs"] = np.zeros(3, [("a", "f4"), ("b", "i2", 2)])
    whole, rng = np.fromfile(tmp_path / "good.h5", np.uint8), np.random.default_rng(0)
    for i in range(150):
        spoiled = whole.copy()
        spoiled[rng.choice(np.flatnonzero(whole), 4)] = rng.integers(0, 256, 4)
        spoiled.tofile(tmp_path / f"spoiled{i}x.h5")
    found = scan(tmp_path, status=2)
    assert [t["nan"] for t in found["tensors"] if t["name"] == "good/g/x"] == [50]


@pytest.mark.parametrize("signal", ["SEGV", "ABRT"])
def test_libhdf5_going_down_is_that_files_error(tmp_path, signal):
    with h5py.File(save(tmp_path, {"a": NAN}) / "slow.h5", "w") as file:
        file.create_dataset("x", (1 << 31,), "f4", chunks=(1 << 8,), fillvalue=1)
    with running("scan", tmp_path, "--threads", 1) as job:
        while job.poll() is None:
            subprocess.run(["pkill", f"-{signal}", "-x", "-P", str(job.pid), "numcheck-hdf5"])
        assert (job.returncode, "slow.h5" in job.stderr.read()) == (2, True)
        assert "first abnormal: a" in job.stdout.read()


def test_an_hdf5_file_that_was_never_closed(tmp_path):
    if os.fork() == 0:
        file = h5py.File(tmp_path / "a.h5", "w", libver="latest")
        file["x"] = NAN
        file.flush()
        os._exit(0)
    os.wait()
    found = scan(tmp_path, status=1)
    assert (names(found), "never closed" in found["notes"][0]) == (["x"], True)


def test_link_loops(tmp_path):
    save(tmp_path, {"a/x": FINE, "b/y": NAN})
    for link, target in {"a/up": "..", "a/b": "../b", "b/a": "../a", "self": "self"}.items():
        (tmp_path / link).symlink_to(target)
    assert names(scan(tmp_path, status=1)) == ["a/x", "b/y"]


def npy_header(shape):
    text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def petabyte_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (1 << 48,), "f4", chunks=(1 << 20,), compression="gzip")[0] = 1


def petabyte_virtual(path):
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((1 << 48,), "f4")
        layout[:4] = h5py.VirtualSource(file.create_dataset("small", data=np.ones(4, "f4")))
        file.create_virtual_dataset("x", layout)


def petabyte_npz(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_header((1 << 48,)))
        archive.filelist[0].file_size += 1 << 50


def many_empty_datasets(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", (1 << 20,), "f4")
        file.create_dataset("b", (1 << 32,), "f4")


BOASTS = {
    "many.h5": many_empty_datasets,
    "a.h5": petabyte_hdf5,
    "virtual.h5": petabyte_virtual,
    "a.npz": petabyte_npz,
    "a.npy": lambda path: path.write_bytes(npy_header((1 << 48,))),
    "axes.npy": lambda path: path.write_bytes(npy_header((1,) * 65) + bytes(4)),
    "header.npy": lambda path: path.write_bytes(
        npy_header("(1," + " " * (2 << 20) + ")") + bytes(4)
    ),
    "header.safetensors": lambda path: path.write_bytes(struct.pack("<Q", 1 << 40) + b"{}"),
    "deep.safetensors": lambda path: path.write_bytes(
        struct.pack("<Q", 10**6 + 5) + b'{"a":' + b"[" * 10**6
    ),
    "count.gguf": lambda path: path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 1 << 60)),
    "numcheck.jsonl": lambda path: path.write_text(
        '{"numcheck_manifest": 1}\n{"stats":' + "[" * 10**6
    ),
}


@pytest.mark.parametrize("name", BOASTS)
def test_a_small_file_that_declares_too_much_is_refused(tmp_path, name):
    BOASTS[name](tmp_path / name)
    assert "out of memory" not in messages(scan(tmp_path, status=2))


@pytest.mark.parametrize("flag", ["-o", "--html"])
def test_a_report_replaces_its_file_whole_and_never_an_input(tmp_path, flag):
    dump, report = save(tmp_path / "dump", {"x": NAN}), tmp_path / "report"
    report.write_text("old")
    os.link(report, tmp_path / "reader")
    assert run("scan", dump, flag, report).returncode == 1
    assert ((tmp_path / "reader").read_text(), "NaN" in report.read_text()) == ("old", True)
    (tmp_path / "alias").symlink_to(dump / "x.npy")
    for extra in ([], ["--nonsense"]):
        assert run("scan", dump, flag, tmp_path / "alias", *extra).returncode == 2
        assert np.isnan(np.load(dump / "x.npy")).any()
    assert run("scan", dump, flag, "/dev/full").returncode == 2


def test_html_taken_for_a_switch_spares_the_first_file(tmp_path):
    save(tmp_path, {"a": NAN, "b": FINE})
    assert "holds tensors" in run("scan", "--html", *sorted(tmp_path.iterdir())).stderr
    assert np.isnan(np.load(tmp_path / "a.npy")).any()


def test_no_passing_report_outlives_a_failure(tmp_path):
    dump, report = save(tmp_path / "dump", {"x": FINE}), tmp_path / "r.json"
    (tmp_path / "typo.toml").write_text("fist = 'f16'\njson = true\noutput = 'r.json'")
    for flags in (
        ["--json", "-o", report, "--html", "/no/x"],
        ["--config", tmp_path / "typo.toml"],
    ):
        assert run("scan", dump, "--json", "-o", report).returncode == 0
        assert run("scan", dump, *flags).returncode == 2
        assert '"ok": false' in report.read_text()


def test_an_msprobe_record_that_breaks_off(tmp_path):
    seed = ROOT / "tests/fuzz/seeds/indexes/1_line_without_figures"
    (tmp_path / "dump.json").write_bytes(seed.read_bytes())
    assert "cut short or altered" in messages(diff(tmp_path, tmp_path, status=2))


@pytest.mark.parametrize("part", ["a", "'a.b'", '"\\""'])
@pytest.mark.parametrize("flag", ["--config", "--map-file"])
def test_a_toml_key_of_very_many_parts(tmp_path, flag, part):
    (tmp_path / "c.toml").write_text("\n" + f"{part} ." * 200_000 + "b = 1")
    dump = save(tmp_path / "dump", {"x": FINE})
    assert "line 2: a key is above" in messages(
        diff(dump, dump, flag, tmp_path / "c.toml", status=2)
    )


def test_a_report_to_a_descriptor_keeps_the_log_behind_it(tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with open(tmp_path / "log", "a") as log:
        dump = save(tmp_path / "dump", {"x": FINE})
        subprocess.run([PROGRAM, "scan", dump, "-o", "/dev/stderr"], stderr=log, check=True)
    text = (tmp_path / "log").read_text()
    assert (text.startswith("earlier\n"), "clean" in text) == (True, True)
