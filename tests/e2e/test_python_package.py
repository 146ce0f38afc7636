import os
import signal
import subprocess
import sys

import numcheck
import numpy as np
import pytest

from tests.support import (
    DTYPES,
    FINE,
    NAN,
    PROGRAM,
    ROOT,
    assert_figures,
    by_name,
    names,
    random_array,
    save,
    scan,
)


@pytest.fixture(autouse=True)
def program(monkeypatch):
    monkeypatch.setenv("NUMCHECK", PROGRAM)
    monkeypatch.delenv("RANK", raising=False)


def test_named_arrays_keep_their_type_and_order(tmp_path):
    arrays = {name: np.asfortranarray(random_array(dtype)) for name, dtype in DTYPES.items()}
    with numcheck.record(None, tmp_path, mode="all", raise_on_non_finite=False) as recording:
        for name, array in arrays.items():
            recording.tensor(name, array)
    found = scan(tmp_path, status=1)
    assert names(found) == list(arrays)
    for name, array in arrays.items():
        assert_figures(by_name(found)[name], array)


def test_the_ring_is_written_only_on_a_bad_value(tmp_path):
    with (
        pytest.raises(numcheck.NonFiniteError, match="x in batch 200"),
        numcheck.record(None, tmp_path, max_frames_to_save=3) as recording,
    ):
        for step in range(300):
            assert not os.listdir(tmp_path)
            recording.tensor("x", NAN if step == 200 else FINE)
            recording.step()
    assert [tensor["batch"] for tensor in scan(tmp_path, status=1)["tensors"]] == [198, 199, 200]


def test_the_ring_has_a_byte_limit_and_is_written_on_an_exception(tmp_path):
    with pytest.raises(KeyError), numcheck.record(None, tmp_path, max_bytes=4000) as recording:
        for _ in range(50):
            recording.tensor("x", np.ones(100))
        raise KeyError
    found = scan(tmp_path)
    assert (found["summary"]["bytes"] <= 4000, found["tensors"][-1]["call"]) == (True, 49)


def test_a_failure_to_write_reaches_the_caller(tmp_path):
    (tmp_path / "numcheck").mkdir()
    (tmp_path / "numcheck" / "partial").symlink_to("/dev/full")
    with (
        pytest.raises(OSError, match="No space"),
        numcheck.record(None, tmp_path, mode="all") as recording,
    ):
        recording.tensor("x", FINE)


def test_all_that_is_listed_survives_a_kill(tmp_path):
    script = (
        "import sys, numpy, numcheck\n"
        "with numcheck.record(None, sys.argv[1], mode='all') as recording:\n"
        "    while True:\n"
        "        recording.tensor('x', numpy.ones(50_000)); recording.step()\n"
        "        if recording.batch == 30: print('torch' in sys.modules, flush=True)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE, env=environment
    ) as job:
        assert job.stdout.readline() == b"False\n"
        job.send_signal(signal.SIGKILL)
    found = scan(tmp_path)
    assert len(found["tensors"]) >= 20 and not found["complete"]


def test_running_the_program(tmp_path):
    good, bad = save(tmp_path / "good", {"x": FINE}), save(tmp_path / "bad", {"x": NAN})
    assert numcheck.scan(bad)["first_abnormal"]["name"] == "x"
    assert numcheck.scan(bad, allow=["y", "x"], fail_fast=True)["ok"]
    assert numcheck.diff(good, good, atol=0)["rule"] == "tolerance"
    numcheck.assert_clean(good)
    with pytest.raises(AssertionError, match="first divergent: x"):
        numcheck.assert_match(good, bad)
    with pytest.raises(numcheck.Trouble, match="No such file"):
        numcheck.scan(tmp_path / "absent")


def test_statistics_of_arrays(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 700)).astype(np.float16)
    mask = np.triu(np.full((4, 4), -np.inf), 1)
    with numcheck.record(None, tmp_path, mode="stats") as recording:
        recording.tensor("x", values)
        recording.tensor("mask", mask)
    x = by_name(scan(tmp_path))["x"]
    assert (x["min"], x["max"]) == (values.min(), values.max())
    assert x["l2"] == pytest.approx(np.linalg.norm(values.astype(np.float64)))


def test_a_place_that_cannot_be_written_fails_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="another place"):
        numcheck.record(None, tmp_path / "file" / "dump").__enter__()


def test_a_ring_that_is_cut_short_does_not_look_clean(tmp_path):
    script = (
        "import resource, signal, sys, numpy, numcheck\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
        "with numcheck.record(None, sys.argv[1]) as recording:\n"
        "    recording.tensor('small', numpy.ones(2))\n"
        "    recording.tensor('large', numpy.full(5000, numpy.nan))\n"
    )
    job = subprocess.run(
        [sys.executable, "-c", script, tmp_path],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
    )
    assert "NaN or Inf in large" in job.stderr and "File too large" in job.stderr
    assert "unfinished" in str(scan(tmp_path, status=2)["errors"])


def test_saving_does_not_hide_a_bad_value(tmp_path):
    with numcheck.record(None, tmp_path) as recording:
        recording.tensor("x", NAN)
        with pytest.raises(numcheck.NonFiniteError):
            recording.save()
    assert names(scan(tmp_path, status=1)) == ["x"]


def test_a_report_that_goes_to_a_file_is_also_returned(tmp_path):
    report = numcheck.scan(save(tmp_path / "bad", {"x": NAN}), output=tmp_path / "report.json")
    assert report["first_abnormal"]["name"] == "x"
