import re
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.flight_dumps import call, write_job
from tests.support import FINE, HOSTILE, NAN, run, save


def junit(*arguments):
    result = run(*arguments, "--format", "junit")
    suite = ElementTree.fromstring(result.stdout).find("testsuite")
    failures, errors = (len(suite.findall(f"testcase/{tag}")) for tag in ("failure", "error"))
    assert [int(suite.get(key)) for key in ("tests", "failures", "errors")] == [
        len(suite.findall("testcase")),
        failures,
        errors,
    ]
    assert result.returncode == (2 if errors else 1 if failures else 0)
    return suite


def test_junit_has_a_case_for_each_tensor_and_the_answer_first(tmp_path):
    suite = junit("scan", save(tmp_path, {"0_z": FINE, "1_y": NAN, "2_x": NAN}))
    assert [case.get("name") for case in suite.iter("testcase")] == ["y", "z", "x"]
    assert "first abnormal: y" in suite.find("testcase/failure").text


def test_junit_fails_whenever_the_status_does(tmp_path):
    fine, more = (
        save(tmp_path / "fine", {"x": FINE}),
        save(tmp_path / "more", {"x": FINE, "y": FINE}),
    )
    ranks = save(tmp_path / "ranks", {"rank0/x": FINE, "rank1/x": FINE * 2})
    (tmp_path / "flight").mkdir()
    for arguments in [
        ["diff", fine, more],
        ["diff", fine, ranks / "rank1"],
        ["scan", ranks, "--replicas", "x"],
        ["flight", write_job(tmp_path / "flight", [[call()], [call()], []])],
    ]:
        assert junit(*arguments).get("failures") == "1"
    for command in ("scan", "ls", "show", "flight"):
        assert junit(command, tmp_path / "absent").get("errors") == "1"
    assert junit("scan", fine, "--threads", "x").get("errors") == "1"
    assert junit("diff", fine, more, "--ignore-missing").get("tests") == "2"


def test_names_stay_text_in_xml(tmp_path):
    np.savez(tmp_path / "a.npz", **{HOSTILE: NAN})
    (tmp_path / "\udcff<.npy").touch()
    suite = junit("scan", tmp_path)
    assert HOSTILE[:50] in suite.find("testcase").get("name")
    assert {element.tag for element in suite.iter()} == {
        "testsuite",
        "testcase",
        "failure",
        "error",
        "system-out",
    }


@pytest.mark.parametrize("bad", [False, True])
def test_github_annotations(tmp_path, bad):
    np.savez(tmp_path / "a,b:%.npz", **{HOSTILE: NAN if bad else FINE})
    [line] = run("scan", ".", "--format", "github", cwd=tmp_path).stdout.splitlines()
    start = r"::error file=\./a%2Cb%3A%25\.npz," if bad else "::notice "
    assert re.fullmatch(start + r"title=numcheck scan::([^%]|%25|%0A)+", line)
    (tmp_path / "##[error]\n::warning::.npy").touch()
    result = run("scan", tmp_path, "--format", "github")
    assert "##[" not in result.stdout + result.stderr
    assert not re.search("^::warning", result.stdout + result.stderr, re.M)


@pytest.mark.parametrize("command", ["ls", "show"])
def test_a_name_starts_no_runner_command_in_a_table(tmp_path, command):
    table = run(command, save(tmp_path, {"::error::x": FINE})).stdout
    assert ("error::x" in table, re.search(r"^\s*::", table, re.M)) == (True, None)
