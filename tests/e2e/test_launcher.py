"""python -m numcheck runs a script as Python would."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import PROGRAM, ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "python"), "NUMCHECK": str(PROGRAM)}
WATCHED = ["-m", "numcheck"]
WHO_AM_I = """
import os, signal, sys
print(sys.argv, __name__, __file__, sys.path, sys.flags.optimize, sys.stdin.read())
print([signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)])
print("numpy" in sys.modules)
"""


def python(folder, *words):
    result = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env=ENVIRONMENT,
        input="typed",
        capture_output=True,
        text=True,
        # A shell starts a background job with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["job.py"],
        ["job.py", "--out", "elsewhere", "-m", "--help", "", "a b", "--", "--guard"],
        ["-m", "job", "--out", "elsewhere", "--", "-x"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("flags", [[], ["-O"]], ids=str)
def test_the_script_sees_what_it_would_alone(tmp_path, flags, words):
    (tmp_path / "job.py").write_text(WHO_AM_I)
    assert python(tmp_path, *flags, *WATCHED, *words) == python(tmp_path, *flags, *words)
    assert not (tmp_path / "numcheck-dump").exists()


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("raise SystemExit('no data')", 1),
        ("{}['key']", 1),
        ("def (", 1),
        ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("import os, time; os.kill(os.getpid(), 2); time.sleep(9)", -signal.SIGINT),
        ("import os, signal; signal.signal(15, lambda *_: exit(4)); os.kill(os.getpid(), 15)", 4),
    ],
)
def test_the_script_ends_as_it_would_alone(tmp_path, code, status):
    (tmp_path / "job.py").write_text(code)
    watched = python(tmp_path, *WATCHED, "job.py")
    assert watched[0] == status
    assert watched == python(tmp_path, "job.py")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give the script to run"),
        (["scan", "dump"], "type: numcheck scan"),
        (["missing.py"], "missing.py"),
        (["--out", "job.py/dump", "job.py"], "is not a folder"),
        (["--replay", "nowhere", "job.py"], "holds no dump"),
    ],
)
def test_a_mistake_is_reported_before_the_script_runs(tmp_path, words, message):
    (tmp_path / "job.py").write_text("print('ran')")
    status, output, errors = python(tmp_path, *WATCHED, *words)
    assert (status, output) == (2, "")
    assert message in errors
