"""diff, with no map, on ports that real engines ran.

Each job has a few ports that always run. With NUMCHECK_ALL_PORTS set, all of them do.
"""

import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from tests.ports import dumps
from tests.ports.job import Job, Port
from tests.ports.jobs import JOBS
from tests.ports.llama_cpp_jobs import PREFIX
from tests.support import diff

CASES = [
    pytest.param(name, port, id=f"{name}-{port.name}")
    for name, job in JOBS.items()
    for port in job.ports
    if port.always or os.environ.get("NUMCHECK_ALL_PORTS")
]


class Started:
    """A job whose reference is written."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.job: Job = JOBS[name](folder)
        self.job.write_reference(folder / "ref")
        self.ref = dumps.read(folder / "ref")


@pytest.fixture(scope="module")
def start(tmp_path_factory: pytest.TempPathFactory) -> Iterator:
    """Keeps one job at a time, since some hold a gigabyte."""
    folder, kept = tmp_path_factory.mktemp("job"), []

    def started(name: str) -> Started:
        if not kept or kept[0].name != name:
            kept.clear()
            shutil.rmtree(folder)
            folder.mkdir()
            kept.append(Started(name, folder))
        return kept[0]

    yield started
    shutil.rmtree(folder)


def wrong_by_numpy(job: Job, port: Port, ref: dumps.Tensors, new: dumps.Tensors) -> list[str]:
    """What a perfect map would find, in the reference's order."""
    pairs, wrong = job.true_pairs(), []
    for name in filter(pairs.__contains__, ref):
        values = job.rearranged(port, name, new[pairs[name]]).reshape(-1)
        expected = ref[name][0].reshape(-1)[-values.size :]
        if np.linalg.norm(values - expected) > job.tolerance(port) * np.linalg.norm(expected):
            wrong.append(name)
    return wrong


def contents(tensors: dumps.Tensors) -> dict[str, set[int]]:
    """Names that share a number here hold the same values, as an output and the next input do."""
    return {
        name: {zlib.crc32(np.sort(array, axis=None).tobytes()) for array in arrays}
        for name, arrays in tensors.items()
    }


def check_pairs(report: dict, true: dict[str, str], ref: dumps.Tensors, new: dumps.Tensors) -> None:
    ours, theirs = contents(ref), contents(new)
    found, wrong = set(), []
    for pair in report["pairs"]:
        name, new_name = pair["name"], pair["new_name"] or pair["name"]
        twins = {each for each in true if ours[each] & ours[name]}
        right = {each for each in twins if theirs[true[each]] & theirs[new_name]}
        found |= right
        if twins and not right:
            wrong.append((name, new_name))
    assert wrong == []
    assert len(found) >= 0.98 * len(true), sorted(set(true) - found)


@pytest.mark.parametrize(("name", "port"), CASES)
def test_a_port(start, name: str, port: Port) -> None:
    if name == "llama-cpp" and not PREFIX:
        pytest.skip("NUMCHECK_LLAMA_CPP does not say where llama.cpp is")
    started = start(name)
    job, folder = started.job, started.folder / "new"
    shutil.rmtree(folder, ignore_errors=True)
    job.write_port(port, folder)
    new = dumps.read(folder)
    wrong = wrong_by_numpy(job, port, started.ref, new)
    assert wrong[0].startswith(port.culprit) if port.bug else not wrong, wrong[:3]

    report = diff(started.folder / "ref", folder, *job.flags, status=1 if port.bug else 0)
    if port.bug:
        assert report["first_divergent"]["name"].startswith(port.culprit)
    else:
        check_pairs(report, job.true_pairs(), started.ref, new)
