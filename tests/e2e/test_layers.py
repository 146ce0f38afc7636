"""The check of the layers finds each kind of fault."""

import subprocess
import sys

import pytest

from tests.support import ROOT

FAULTS = {
    "not in a layer below": {"src/engine/a.cpp": '#include "src/scan/b.hpp"', "src/scan/b.hpp": ""},
    "uses formats/store/b.hpp": {
        "src/scan/a.cpp": '#include "formats/store/b.hpp"',
        "formats/store/b.hpp": "",
    },
    "circle: src/scan": {
        "src/scan/a.cpp": '#include "src/scan/b.hpp"',
        "src/scan/b.cpp": '#include "src/scan/a.hpp"',
        "src/scan/a.hpp": "",
        "src/scan/b.hpp": "",
    },
    "circle: python": {
        "python/numcheck/a.py": "from .b import x",
        "python/numcheck/b.py": "def f():\n    from . import a",
    },
    "is for cli/ to say": {"formats/store/a.cpp": 'throw Error("use --exclude");'},
    "numcheck::Entry is also defined": dict.fromkeys(
        ["formats/store/a.hpp", "src/diff/b.hpp"],
        "namespace numcheck {\nstruct Entry {\n};\n}  // namespace numcheck",
    ),
    "in no layer": {"src/new/a.cpp": ""},
}


def check(root):
    command = [sys.executable, ROOT / ".ci/layers.py", root]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_project_passes():
    result = check(ROOT)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault(tmp_path, fault):
    for name, text in FAULTS[fault].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    result = check(tmp_path)
    assert result.returncode == 1
    assert fault in result.stdout
