"""Each script, in its own shell."""

import subprocess

import pytest

from tests.support import run

CASES = [
    ("numcheck sc", ["scan"]),
    ("numcheck scan --fail-", ["--fail-fast"]),
    ("numcheck diff --pair o", ["order"]),
    ("numcheck scan --fits b", ["bf16"]),
    ("numcheck completions z", ["zsh"]),
]
# zsh completes only in its line editor, which needs a terminal.
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f
zpty -w shell "fpath=($1 \$fpath); autoload compinit; compinit -uD; PS1="
zpty -w shell "numcheck() { print got:\$@[-1]:done }"
zpty -w shell "$2"$'\t'
zpty -r shell seen '*got:[^$]#:done*'
print -r -- ${${seen##*got:}%%:done*}
"""


def complete(shell, folder, line):
    script = folder / "_numcheck"
    script.write_text(run("completions", shell).stdout)
    bash = (
        'source "$1"; COMP_WORDS=($2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1));'
        '_numcheck; printf "%s\\n" "${COMPREPLY[@]}"'
    )
    command = {
        "bash": ["bash", "-c", bash, "bash", script, line],
        "fish": ["fish", "-N", "-c", "source $argv[1]; complete -C $argv[2]", script, line],
        "zsh": ["zsh", "-f", "-o", "extendedglob", "-c", ZSH, "zsh", folder, line],
    }[shell]
    output = subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=folder).stdout
    return [row.split("\t")[0] for row in output.splitlines()]


@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
@pytest.mark.parametrize(("line", "expected"), CASES)
def test_completion(tmp_path, shell, line, expected):
    assert complete(shell, tmp_path, line)[:1] == expected
