import json
import os
import pty
import re

import numpy as np
import pytest

from tests.support import FINE, NAN, ROOT, messages, names, run, save, scan


@pytest.fixture
def dump(tmp_path):
    return save(tmp_path / "dump", {"b": FINE, "a": NAN})


@pytest.mark.parametrize(
    "flags",
    [
        ["--nonsense"],
        ["--threads", "0"],
        ["--batches", "3-1"],
        ["--fits", "i8"],
        ["--simd", "mmx"],
        ["--max-frames-to-save", "0"],
        ["--max-underflow", "nan"],
    ],
    ids=" ".join,
)
def test_bad_usage_names_the_flag_and_still_gives_json(dump, flags):
    assert flags[0] in messages(scan(dump, *flags, status=2))


def test_no_command_or_path():
    assert (run().returncode, run("scan").returncode, run("scna", ".").returncode) == (2, 2, 2)


def test_every_simd_target_agrees(dump):
    targets = re.search("simd: (.*)", run("--version").stdout)[1].split(", ")
    for target in targets:
        assert f"simd {target}\n" in run("scan", dump, "-v", env={"NUMCHECK_SIMD": target}).stderr
        assert scan(dump, "--simd", target, status=1)["first_abnormal"]["first_bad_index"] == [1, 0]


def test_flags_beat_the_environment_which_changes_no_verdict(dump):
    assert "3 threads" in run("scan", dump, "-v", env={"NUMCHECK_THREADS": "3"}).stderr
    assert (
        "5 threads" in run("scan", dump, "-v", "--threads", 5, env={"NUMCHECK_THREADS": "x"}).stderr
    )
    scan(
        dump,
        status=1,
        env={"NUMCHECK_ALLOW": "*", "NUMCHECK_EXCLUDE": "a", "LC_ALL": "de_DE.UTF-8"},
    )


def test_quiet(dump):
    result = run("scan", dump, "-q")
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "")


def test_colour_only_on_a_terminal_or_on_request(dump):
    assert "\x1b" not in run("scan", dump).stdout
    assert "\x1b[1;31m" in run("scan", "--color", dump).stdout
    for extra, coloured in [({}, True), ({"NO_COLOR": "1"}, False)]:
        ours, theirs = pty.openpty()
        run("scan", dump, stdout=theirs, env={"TERM": "xterm", "NO_COLOR": ""} | extra)
        assert (b"\x1b" in os.read(ours, 4096)) == coloured


def test_output_file(dump, tmp_path):
    report = tmp_path / "report.json"
    assert run("scan", dump, "--json", "-o", report).stdout == ""
    assert json.loads(report.read_text())["status"] == "abnormal"
    run("scan", dump, "--json", "-o", report, "--threads", "x")
    assert json.loads(report.read_text())["status"] == "error"
    assert sorted(os.listdir(tmp_path)) == ["dump", "report.json"]


@pytest.mark.parametrize("flags", [[], ["--exclude", "a"], ["--threads", "x"]], ids=str)
def test_an_input_is_never_written(dump, flags):
    before = (dump / "a.npy").read_bytes()
    assert run("scan", dump, "--json", "-o", dump / "a.npy", *flags).returncode == 2
    assert (dump / "a.npy").read_bytes() == before


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not(dump):
    reading, writing = os.pipe()
    os.close(reading)
    result = run("scan", dump, stdout=writing)
    assert (result.returncode, result.stderr) == (1, "")
    result = run("scan", dump, "-o", "/dev/full")
    assert (result.returncode, "No space" in result.stderr) == (2, True)


def test_names_stay_text(tmp_path):
    name = 'a"\\\x1b[31m\n\x9b{0}%sé'
    np.savez(tmp_path / "a.npz", **{name: NAN})
    assert names(scan(tmp_path, status=1)) == [name]
    with open(os.fsencode(tmp_path) + b"/\xff\x1b.npy", "wb"):
        pass
    assert "\\xff" in scan(tmp_path, status=2)["errors"][0]["file"]
    for command in ("scan", "ls"):
        result = run(command, tmp_path, "--all")
        assert not re.search("[\x1b\x9b]", result.stdout + result.stderr)


def test_the_man_page_has_exactly_the_flags():
    commands = re.findall(r"^  (\w+)  ", run("--help").stdout, re.M)
    helps = run("--help").stdout + "".join(run(command, "--help").stdout for command in commands)
    flags = set(re.findall(r"^  (?:-\w,)? {0,8}(--[\w-]+)", helps, re.M))
    page = (ROOT / "man" / "numcheck.1").read_text().replace("\\-", "-")
    assert set(re.findall(r"^\.TP\n.*?(--[\w-]+)", page, re.M)) == flags
    assert "--fits" in flags


def test_the_man_page_is_what_the_program_makes():
    assert (ROOT / "man" / "numcheck.1").read_text() == run("man").stdout, "run ./dev man"


@pytest.mark.parametrize("device", ["cuda", "cuda:3", "gpu", "cuda:-1"])
def test_a_device_that_is_not_there(dump, device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "--device" in messages(scan(dump, "--device", device, status=2, env=hidden))
    scan(dump, "--device", "cpu", status=1, env=hidden | {"NUMCHECK_DEVICE": device})


def test_the_thread_default_follows_affinity(dump):
    one_core = {min(os.sched_getaffinity(0))}
    result = run("scan", dump, "-v", preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert "1 thread," in result.stderr


def test_a_long_report_is_the_same_on_any_threads(tmp_path):
    np.savez(tmp_path / "a.npz", **{f"t{i}": FINE * i for i in range(3100)})
    one, many = (json.loads(run("scan", tmp_path, "--json", "--threads", n).stdout) for n in (1, 3))
    assert [tensor["max"] for tensor in many["tensors"]] == [4 * i for i in range(3100)]
    assert one["tensors"] == many["tensors"]
