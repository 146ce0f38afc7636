"""The ways to get numcheck, each into a fresh place outside the checkout."""

import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import h5py
import pytest

from tests.support import NAN, PROGRAM, ROOT

HEADER = "include/numcheck/dump.h"
USE = """
import numcheck, numpy
with numcheck.record(None, "dump", mode="all") as recording:
    recording.tensor("x", numpy.arange(3.0))
print(numcheck.scan("dump")["tensors"][0]["max"], numcheck.scan("a.h5")["first_abnormal"]["name"])
"""


def call(*command, status=0, **options):
    options.setdefault("env", {k: v for k, v in os.environ.items() if k != "NUMCHECK"})
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout + result.stderr


@pytest.fixture
def work(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("bad", data=NAN, compression="gzip")
    return tmp_path


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """What pip builds from the last commit's git URL, and the same with its libraries bundled."""
    options = ["-Dmpi=disabled", *os.environ.get("NUMCHECK_MESON_OPTIONS", "").split()]
    built, bundled = (tmp_path_factory.mktemp(name) for name in ("built", "bundled"))
    call(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        *(f"--config-settings=setup-args={option}" for option in options),
        "--no-deps",
        "-w",
        built,
        f"git+file://{ROOT}",
    )
    [wheel] = built.iterdir()
    call(sys.executable, "-m", "auditwheel", "repair", "-w", bundled, wheel)
    return {"git": wheel, "wheel": next(bundled.iterdir())}


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_pip_gives_the_command_and_the_package(work, wheels, source):
    environment = work / "an [odd] place"
    venv.create(environment, with_pip=True)
    python, command = environment / "bin/python", environment / "bin/numcheck"
    call(python, "-m", "pip", "install", wheels[source])
    assert call(python, "-c", USE, cwd=work) == "2 bad\n"
    assert command.read_bytes().startswith(b"\x7fELF")
    assert "first abnormal: bad" in call(command, "scan", "a.h5", status=1, cwd=work, env={})
    assert (environment / HEADER).read_text() == call("git", "show", f"HEAD:{HEADER}", cwd=ROOT)
    if source == "wheel":
        [helper] = environment.glob("lib/*/site-packages/numcheck/bin/numcheck-hdf5")
        # libhdf5 may be linked in instead.
        libraries = re.findall(r"lib(?:hdf5|isal).*", call("ldd", helper))
        assert libraries and all(str(environment) in library for library in libraries)


def test_the_wheel_has_the_whole_package(wheels):
    files = {f"numcheck/{path.name}" for path in (ROOT / "python/numcheck").glob("*.*")}
    assert files <= set(zipfile.ZipFile(wheels["wheel"]).namelist())


def test_meson_install(work):
    call("meson", "install", "-C", Path(PROGRAM).parent, "--destdir", work / "root")
    [command] = work.glob("root/**/bin/numcheck")
    share = command.parent.parent / "share"
    assert "first abnormal: bad" in call(command, "scan", work / "a.h5", status=1)
    for name in (
        "man/man1/numcheck.1",
        "numcheck/schemas/scan.schema.json",
        "bash-completion/completions/numcheck",
        "fish/vendor_completions.d/numcheck.fish",
        "zsh/site-functions/_numcheck",
    ):
        assert (share / name).stat().st_size
    assert [path.name for path in (share.parent / "include/numcheck").iterdir()] == ["dump.h"]
    next(work.glob("root/**/numcheck-hdf5")).unlink()
    assert "install numcheck again" in call(command, "scan", work / "a.h5", status=2)
