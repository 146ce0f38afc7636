"""The options of examples/llama_cpp. test_ports.py checks its values against PyTorch's."""

import subprocess

import numpy as np
import pytest
from transformers import AutoTokenizer

from tests.ports import dumps
from tests.ports.gguf_llama import Checkpoint
from tests.ports.job import SMOLLM, TEXT
from tests.ports.llama_cpp_jobs import PREFIX, build_example
from tests.support import scan

pytestmark = pytest.mark.skipif(not PREFIX, reason="NUMCHECK_LLAMA_CPP is not set")


@pytest.fixture(scope="module")
def checkpoint():
    """One block is enough."""
    whole = Checkpoint(SMOLLM)
    whole.blocks = 1
    whole.weights = {k: w for k, w in whole.weights.items() if ".0." in k or "layers" not in k}
    return whole


@pytest.fixture
def run(checkpoint, tmp_path, tmp_path_factory):
    def run_example(kind, *flags):
        model = tmp_path / "model.gguf"
        checkpoint.write_gguf(model, kind, None, None)
        command = [build_example(tmp_path_factory.getbasetemp()), model, tmp_path / "dump", *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        model.unlink()
        return result

    return run_example


def test_a_prompt_and_single_steps(run, checkpoint, tmp_path):
    assert run("f16", "--prompt", TEXT, "--steps", "2").returncode == 0
    tokens = AutoTokenizer.from_pretrained(SMOLLM)(TEXT).input_ids
    embedded = dumps.read(tmp_path / "dump")["embd"]
    assert [len(batch) for batch in embedded] == [len(tokens) - 2, 1, 1]
    table = checkpoint.weights["model.embed_tokens.weight"]
    np.testing.assert_array_equal(np.concatenate(embedded), table[tokens].astype(np.float16))
    found = scan(tmp_path / "dump")
    assert found["complete"] and {t["batch"] for t in found["tensors"]} == {0, 1, 2}


@pytest.mark.parametrize(
    ("kind", "cache", "precision"),
    [("f32", "f32", "f32"), ("f32", "f16", "f16"), ("f16", "f32", "f16"), ("q8_0", "f16", "int8")],
)
def test_the_precision_is_the_coarsest_type(run, tmp_path, kind, cache, precision):
    assert run(kind, "--tokens", "5,6", "--cache", cache).returncode == 0
    assert dumps.manifest(tmp_path / "dump")[0]["precision"] == precision


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], "usage:"),
        (["--tokens", "5,x"], "'x' is not a whole number"),
        (["--tokens", "5", "--steps", "1"], "must leave a token"),
        (["--tokens", "999999"], "cannot decode"),
    ],
)
def test_mistakes(run, flags, error):
    result = run("f16", *flags)
    assert result.returncode == 2 and error in result.stderr
