"""distilgpt2 in f16, with one layer's weights growing until it overflows."""

import re
import shutil

import h5py
import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer
from transformers.debug_utils import DebugUnderflowOverflow

from tests.frameworks.hooks import SENTENCES, hooked
from tests.support import run, scan

MODEL = "distilbert/distilgpt2"
LAYER = "h.3.mlp.c_proj"


def batches(model):
    """Yields each batch's number and tokens, with the weights for it in place."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for number, sentence in enumerate(SENTENCES):
        yield number, tokenizer(sentence, return_tensors="pt").input_ids[:, :12]
        model.get_submodule(LAYER).weight.data *= 16


def load():
    return AutoModel.from_pretrained(MODEL, dtype=torch.float16).requires_grad_(False)


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    root = tmp_path_factory.mktemp("overflow")
    for kind in ("npz", "hdf5", "tracked"):
        (root / kind).mkdir()
    model, first = load(), None
    with (
        h5py.File(root / "hdf5/run.h5", "w") as plain,
        h5py.File(root / "tracked/run.h5", "w") as tracked,
    ):
        for number, tokens in batches(model):
            folder, arrays = root / "npy" / f"step_{number}", {}
            folder.mkdir(parents=True)

            def write(name, array, folder=folder, arrays=arrays):
                np.save(folder / f"{name}.npy", array)
                arrays[name] = array.copy()

            with hooked(model, write):
                model(tokens)
            np.savez(root / "npz" / f"step_{number}.npz", **arrays)
            plain.create_group(f"step_{number}").update(arrays)
            tracked.create_group(f"step_{number}", track_order=True).update(arrays)
            for name, array in arrays.items():
                if first is None and not np.isfinite(array).all():
                    first = number, name, np.argwhere(~np.isfinite(array))[0].tolist()
    assert first[0] >= 2
    assert first[1] == f"{LAYER}.output"
    yield root, first
    shutil.rmtree(root)


def answer(found):
    first = found["first_abnormal"]
    assert first["cause"] == "created"
    return first["batch"], first["name"], first["first_bad_index"]


@pytest.mark.parametrize(
    ("kind", "order"),
    [("npy", "mtime"), ("npz", "container"), ("tracked", "container"), ("hdf5", "address")],
)
def test_every_container_gives_the_answer(dumps, kind, order):
    root, first = dumps
    found = scan(root / kind, status=1)
    assert (answer(found), found["order"]) == (first, order)
    assert found["order_certain"] == (kind != "hdf5")
    assert len(found["batches"]) == len(SENTENCES)


def test_a_copy_says_that_it_guesses(dumps):
    root, first = dumps
    shutil.copytree(root / "npy", root / "copy", copy_function=shutil.copy)
    found, table = scan(root / "copy", status=1), run("scan", root / "copy").stdout
    shutil.rmtree(root / "copy")
    assert (answer(found), found["order_certain"]) == (first, False)
    assert "is a guess" in table


def test_debug_underflow_overflow_agrees(dumps, capsys):
    model = load()
    DebugUnderflowOverflow(model)
    with pytest.raises(ValueError, match="inf/nan"):
        for _, tokens in batches(model):
            model(tokens)
    printed = capsys.readouterr().out
    theirs = re.findall(r"^ {18}(\S*) \w+\n((?:.{17} [\w\[\]]+\n)*)", printed, re.M)
    found = scan(dumps[0] / "npy", status=1)
    assert f"batch_number={found['first_abnormal']['batch']}\n" in printed
    assert [frame["layer"] for frame in found["frames"]] == [layer for layer, _ in theirs]
    for frame, (layer, rows) in zip(found["frames"], theirs, strict=True):
        ours = {
            f"{t['abs_min']:.2e} {np.inf if t['findings'] else t['abs_max']:8.2e} "
            f"{t['name'][len(layer) + 1 :]}"
            for t in frame["tensors"]
        }
        assert ours == {row for row in rows.splitlines() if row[0].isdigit()}
