"""The guide "Check a port", typed as it stands."""

import re
import shlex

import pytest

from tests.support import ROOT, run

GUIDE = (ROOT / "docs/ports.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.S)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_command_names_the_mistake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("python")[0], {})
    results = [run(*shlex.split(line)[1:]) for line in "".join(blocks("sh")).splitlines()]
    assert len(results) == 4
    for result in results:
        assert result.returncode == 1 and "first divergent: 2.0.output" in result.stdout
    real = [line.split() for line in results[0].stdout.splitlines()]
    quoted = [line.split() for line in blocks("text")[0].splitlines()]
    assert [line for line in quoted if line not in [*real, ["..."]]] == []
