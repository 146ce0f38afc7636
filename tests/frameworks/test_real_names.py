"""The naming and order rules on pretrained BERT, T5 and Llama models."""

import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel

from tests.frameworks.hooks import hooked
from tests.support import names, scan

CULPRITS = {
    "sentence-transformers/all-MiniLM-L6-v2": "encoder.layer.2.attention.output.dense",
    "google-t5/t5-small": "encoder.block.4.layer.1.DenseReluDense.wo",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "layers.2.mlp.down_proj",
}


@pytest.mark.parametrize("roles", [False, True], ids=["outputs", "with roles"])
@pytest.mark.parametrize("name", CULPRITS)
def test_a_plain_hook_dump(tmp_path, name, roles):
    model = AutoModel.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    model.get_submodule(CULPRITS[name]).register_forward_hook(
        lambda _m, _i, output: output * np.inf
    )
    dump, written = tmp_path / "dump", {}
    dump.mkdir()

    def write(key, array):
        np.save(dump / f"{key}.npy", array)
        written.pop(key, None)
        written[key] = array

    tokens = torch.arange(100, 116)[None]
    with hooked(model, write, roles=roles):
        model(tokens, **({"decoder_input_ids": tokens} if "t5" in name else {}))

    found = scan(dump, status=1)
    assert (found["order"], found["order_certain"], names(found)) == ("mtime", True, list(written))
    assert found["first_abnormal"]["layer"] == CULPRITS[name]
    assert found["first_abnormal"]["cause"] == ("created" if roles else "unknown")
    for tensor in found["tensors"]:
        layer, ending = tensor["name"].rsplit(".", 1) if roles else (tensor["name"], "")
        role = "weight" if ending == "bias" else ending.split("[")[0] or None
        assert (tensor["layer"], tensor["role"], tensor["batch"]) == (layer, role, None)

    shutil.copytree(dump, tmp_path / "copy", copy_function=shutil.copy)
    assert not scan(tmp_path / "copy", status=1)["order_certain"]
    shutil.rmtree(tmp_path)
