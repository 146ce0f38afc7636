import contextlib
import io
import json
import re
import signal
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support import FINE, NAN, messages, names, running, save, scan


def catches_sigterm(job):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{job.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


@pytest.fixture
def follow():
    with contextlib.ExitStack() as cleanup:

        def start(*arguments):
            job = cleanup.enter_context(running("scan", "--follow", "--json", *arguments))
            # A message that never comes must fail the test, not hang it.
            watchdog = threading.Timer(120, job.kill)
            watchdog.start()
            cleanup.callback(watchdog.cancel)
            while job.poll() is None and not catches_sigterm(job):
                time.sleep(0.01)
            return job

        yield start


def finish(job):
    output = job.communicate()[0]
    return job.returncode, json.loads(output)


def test_it_waits_for_the_folder_and_for_half_a_file_and_then_fails_fast(tmp_path, follow):
    dump, content = tmp_path / "dump", io.BytesIO()
    np.save(content, NAN)
    job = follow(dump, "--fail-fast")
    save(dump, {"0_a": FINE})
    with open(dump / "1_b.npy", "wb", buffering=0) as file:
        file.write(content.getvalue()[:-4])
        time.sleep(0.7)
        assert job.poll() is None
        (dump / "later.npz").touch()
        file.write(content.getvalue()[-4:])
    status, report = finish(job)
    assert (status, report["first_abnormal"]["name"], report["complete"]) == (1, "b", False)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_tells_at_once_and_reports_when_it_is_stopped(tmp_path, follow, stop):
    job = follow(save(tmp_path, {"0_a": FINE, "1_b": NAN}))
    assert "first abnormal: b" in job.stderr.readline()
    save(tmp_path, {"2_c": FINE})
    job.send_signal(stop)
    status, report = finish(job)
    assert (status, names(report)) == (1, ["a", "b", "c"])


def test_files_that_change_are_read_again(tmp_path, follow):
    with h5py.File(save(tmp_path, {"x": FINE}) / "a.h5", "w") as file:
        dataset = file.create_dataset("y", data=FINE, maxshape=(None, 2), compression="gzip")
        file.flush()
        job = follow(tmp_path)
        time.sleep(1.6)
        dataset.resize(4, 0)
        dataset[2:] = NAN
    assert any("first abnormal" in job.stderr.readline() for _ in range(3))
    np.save(tmp_path / "x.npy", NAN)
    job.terminate()
    assert finish(job)[1]["summary"]["abnormal"] == 2


def test_what_stays_unreadable_is_an_error_at_the_end(tmp_path):
    assert scan(save(tmp_path, {"a": FINE}), "--follow", "--idle-timeout", 0.3)["complete"]
    (tmp_path / "b.npy").touch()
    assert "empty" in messages(scan(tmp_path, "--follow", "--idle-timeout", 0.3, status=2))


def test_it_ends_after_the_last_batch_that_is_wanted(tmp_path):
    save(tmp_path, {"step0/a": FINE, "step1/a": NAN})
    assert len(scan(tmp_path, "--follow", "--abort-after-batch-num", 0)["tensors"]) == 1


def test_a_write_through_a_mapping_is_seen_and_then_not_forgotten(tmp_path, follow):
    array = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (64,))
    array[:] = 1
    job = follow(tmp_path)
    time.sleep(1.6)
    array[5] = np.nan
    assert "first abnormal" in job.stderr.readline()
    array[5] = 1
    job.terminate()
    status, report = finish(job)
    assert (status, "overwritten" in report["notes"][-1]) == (1, True)


def test_it_waits_for_the_slowest_rank_to_pass_the_last_batch(tmp_path, follow):
    save(tmp_path, {f"rank{r}/step{s}/a": FINE for r, s in [(0, 0), (0, 1), (0, 2), (1, 0)]})
    job = follow(tmp_path, "--abort-after-batch-num", 1)
    time.sleep(1)
    save(tmp_path, {"rank1/step1/a": NAN, "rank1/step2/a": FINE})
    status, report = finish(job)
    assert (status, report["first_abnormal"]["rank"]) == (1, 1)


def test_a_replica_that_is_half_written_is_no_finding(tmp_path, follow):
    content = np.arange(100, dtype="f4").tobytes()
    (tmp_path / "w_rank0.f32").write_bytes(content)
    with open(tmp_path / "w_rank1.f32", "wb", buffering=0) as file:
        file.write(content[:200])
        job = follow(tmp_path, "--replicas", "w", "--fail-fast")
        time.sleep(0.7)
        file.write(content[200:])
    job.terminate()
    assert finish(job)[0] == 0
