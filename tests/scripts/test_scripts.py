"""python -m numcheck on scripts that do not know of it.

A faulty script's line ends in `# culprit: KIND`, perhaps with `, rank N`. Each takes seconds to
start, so only one of each kind runs, unless NUMCHECK_SCRIPTS names a folder to run in full.
"""

import os
import re
from pathlib import Path

import numcheck
import pytest

from tests.scripts.running import run

ONE_OF_EACH_KIND = """
accumulation_no_labels checkpoint_left_padding checkpoint_reentrant_power compile_where_branch
foreach_rmsprop_f16 function_backward_swish fused_adam_zero_eps generate_annealed_temperature
jax_jit_donated keras_l1_layer lightning_stats_pooling ranks_ddp_backward ranks_fsdp_backward
scaler_skips_forever trainer_mean_pooling workers_log_spectrum
healthy_scaler_gradient_penalty healthy_sparse_replay_exit healthy_jax_masks
"""
if folder := os.environ.get("NUMCHECK_SCRIPTS"):
    SCRIPTS = sorted(Path(folder).absolute().glob("*.py"))
else:
    SCRIPTS = [Path(__file__).parent / f"cases/{name}.py" for name in ONE_OF_EACH_KIND.split()]
HEALTHY = [script for script in SCRIPTS if script.name.startswith("healthy_")]
FAULTY = [script for script in SCRIPTS if script not in HEALTHY]
WORDS = {
    "branch": "unused branch",
    "data": "came in",
    "division": "division by zero",
    "epsilon": "rounds to zero",
    "inf-inf": "Inf minus Inf",
    "log": "log (at zero|of a negative)",
    "masked": "wholly masked row",
    "overflow": "overflow",
    "root": "root",
    "uninitialised": "uninitialised memory",
}


def marks_in(script):
    lines = enumerate(script.read_text().splitlines(), 1)
    found = ((n, re.search(r"# culprit(?:: ([\w-]+))?(?:, rank (\d))?", text)) for n, text in lines)
    return {number: mark.groups() for number, mark in found if mark}


@pytest.mark.parametrize("script", FAULTY, ids=lambda path: path.stem)
def test_a_faulty_script_gets_its_line_and_reason(script, tmp_path):
    result = run(script, tmp_path)
    output = result.stdout + result.stderr
    assert result.returncode == 1, output
    assert (tmp_path / "numcheck-dump").exists(), output
    assert "numcheck: it could not" not in output
    first = numcheck.scan(tmp_path / "numcheck-dump")["first_abnormal"]
    source, marks = first["source"], marks_in(script)
    assert Path(source["file"]).name == script.name and source["line"] in marks, output
    kind, rank = marks[source["line"]]
    answer = result.stdout[result.stdout.index(first["harm"]) :]
    assert f"{script.name}:{source['line']}" in answer
    assert re.search(WORDS.get(kind, r"\nwhy +\w"), answer), answer
    if rank is not None:
        assert first["rank"] == int(rank)
        assert f"on rank {rank}" in answer


@pytest.mark.parametrize("script", HEALTHY, ids=lambda path: path.stem)
def test_a_healthy_script_runs_as_it_would_alone(script, tmp_path):
    watched, alone = run(script, tmp_path), run(script, tmp_path, watched=False)
    assert not (tmp_path / "numcheck-dump").exists(), watched.stdout
    assert "numcheck:" not in watched.stderr
    assert watched.returncode == alone.returncode, watched.stderr
    # They print their losses in full. Two ranks' lines may be mixed.
    assert sorted(watched.stdout.replace("\n", "")) == sorted(alone.stdout.replace("\n", ""))
