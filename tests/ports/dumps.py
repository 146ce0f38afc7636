"""Reading a dump's values with NumPy alone."""

import json
import math
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file
from safetensors.torch import load_file as load_torch_file

from tests.support import DTYPES

# For each name, its values in every call and batch, in order.
Tensors = dict[str, list[np.ndarray]]


def manifest(folder: Path) -> list[dict]:
    return [json.loads(line) for line in (folder / "numcheck.jsonl").read_text().splitlines()]


def tensor_lines(folder: Path) -> list[dict]:
    return [line for line in manifest(folder) if "numcheck_manifest" not in line]


def _values(folder: Path, line: dict) -> np.ndarray:
    if "key" in line:
        return load_file(folder / line["file"])[line["key"]]
    dtype, shape = DTYPES[line["dtype"]], line["shape"]
    flat = np.fromfile(folder / line["file"], dtype, math.prod(shape), offset=line["offset"])
    return flat.reshape(shape)


def read(folder: Path) -> Tensors:
    """A recording, or a folder with a model's weights."""
    if (folder / "model.gguf").exists():
        stored = gguf.GGUFReader(folder / "model.gguf").tensors
        return {t.name: [gguf.dequantize(t.data, t.tensor_type)] for t in stored}
    if (folder / "model.safetensors").exists():
        weights = load_torch_file(folder / "model.safetensors")
        return {name: [weight.float().numpy()] for name, weight in weights.items()}
    tensors: Tensors = {}
    for line in tensor_lines(folder):
        tensors.setdefault(line["name"], []).append(_values(folder, line))
    return tensors
