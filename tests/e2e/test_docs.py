"""The manual's examples, run on the samples."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import PROGRAM, ROOT, diff, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need another machine, another dump or a running job, and have tests of their own.
ELSEWHERE = re.compile("mpirun|srun|torchrun|--pattern|--follow|--replicas|--device|job/")


# The others read the run that overflows, or the port with a bug.
SEES_NO_FAULT = re.compile("numcheck ls|scan good_dump|--batches 2")


def blocks(language):
    """The guide to ports needs real engines, and is run in tests/ports."""
    return [
        block
        for page in PAGES
        if page.name != "ports.md"
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def commands():
    manual = (ROOT / "man/numcheck.1").read_text().replace("\\-", "-").replace("\\(aq", "'")
    manual = manual.replace("\\e", "\\")
    text = "".join(blocks("sh")) + manual.split(".SH EXAMPLES")[1]
    return [line for line in re.findall("^numcheck .*", text, re.M) if not ELSEWHERE.search(line)]


@pytest.mark.parametrize("command", commands())
def test_a_command(tmp_path, command):
    stand_ins = {
        "dump": "overflow",
        "good_dump": "healthy",
        "torch_dump": "healthy",
        "new_dump": "ported",
        "port_dump": "ported",
    }
    for name, sample in stand_ins.items():
        shutil.copytree(ROOT / "samples" / sample, tmp_path / name)
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    run("scan", tmp_path / "good_dump", "--json", "-o", tmp_path / "baseline.json")
    (tmp_path / "numcheck.toml").write_text(
        next(block for block in blocks("toml") if "[[rule]]" in block)
    )
    path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=tmp_path,
        env={"PATH": path},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0 if SEES_NO_FAULT.search(command) else 1, "")
    files = [tmp_path / name for name in re.findall(r"(?:-o|--html) (\S+)", command)]
    reports = [file.read_text() for file in files] + ([] if " -o " in command else [result.stdout])
    culprit = "attn.c_proj.output" if "numcheck diff" in command else "mlp.c_proj.output"
    assert all(culprit in report for report in reports)


def test_the_map_files(tmp_path):
    for block in blocks("toml"):
        if "[[map]]" in block:
            (tmp_path / "map.toml").write_text(block)
            found = diff(
                *[ROOT / "samples/healthy"] * 2, "--map-file", tmp_path / "map.toml", status=None
            )
            assert found["pairs"]


def test_the_readme_quotes_real_output():
    quoted = re.search(r"```\n( abs min.*?)```", PAGES[0].read_text(), re.S)[1]
    real = run("scan", ROOT / "samples/overflow").stdout.splitlines()
    assert [line for line in quoted.splitlines() if line not in real] == [" " * 21 + "..."]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]
