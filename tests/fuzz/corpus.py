"""Writes the fuzzers' first inputs into the folder given: seeds/TARGET/WAY_NAME, and the texts here."""

import json
import sys
import tempfile
from pathlib import Path

from tests.flight_dumps import call, write_job

FIGURES = {"Max": 1.5, "Min": "-inf", "Mean": 0, "Norm": 2}
MSPROBE = {
    "type": "torch.Tensor",
    "dtype": "torch.float16",
    "shape": [4, 8],
    "data_name": "a.bin",
} | FIGURES
SUMMARY = {
    "shape": "torch.Size([2, 3])",
    "dtype": "torch.float32",
    "mean": "tensor(nan)",
    "max": "tensor(1.5)",
    "min": "tensor(-1.)",
}
MANIFEST = [
    {"numcheck_manifest": 1, "world_size": 2},
    {
        "file": "a.bin",
        "offset": 8,
        "dtype": "f16",
        "shape": [2, 3],
        "layer": "fc",
        "role": "input",
        "rank": 0,
        "shard": -1,
    },
    {
        "name": "loss",
        "batch": 1,
        "rank": 1,
        "call": 2,
        "allow": True,
        "stats": {"nan": 1, "max": "inf", "l2": 3},
    },
]
TENSOR = {
    "name": "x",
    "layer": "x",
    "class": None,
    "role": "output",
    "batch": 0,
    "rank": None,
    "call": 0,
    "dtype": "f32",
    "shape": [2],
    "nan": 0,
    "max": 1,
}
REPORT = {
    "schema": "numcheck.scan/1",
    "complete": True,
    "order": "name",
    "order_certain": True,
    "order_doubt": None,
    "errors": [],
    "tensors": [TENSOR],
}
TEXTS = {
    ("arrays", 6): "shuffled bytes",
    ("arrays", 7): "\0\0\0\0\0\0\0\4\0\0\0\4\0\0\0\4abcd",
    ("indexes", 0): "\n".join(map(json.dumps, MANIFEST)),
    ("indexes", 1): json.dumps(
        {
            "task": "statistics",
            "level": "L0",
            "dump_data_dir": None,
            "data": {
                "Module.fc.Linear.forward.0": {
                    "input_args": [MSPROBE],
                    "input_kwargs": {},
                    "output": [MSPROBE],
                    "parameters": {"weight": MSPROBE},
                }
            },
        }
    ),
    ("indexes", 2): json.dumps(
        {
            "module_path": "Net",
            "inputs": {"args": [SUMMARY], "kwargs": {}},
            "children": [{"module_path": "Net.fc", "outputs": SUMMARY | {"value": "./a.bin"}}],
        }
    ),
    ("indexes", 3): json.dumps({"metadata": {}, "weight_map": {"w": "a.bin"}}),
    (
        "indexes",
        4,
    ): "[PRECISION] [ERROR] in [device=cpu, op=matmul, tensor=t, dtype=fp16], numel=4, num_nan=1, num_inf=0, num_zero=0, max=1.0e+00, min=-inf, mean=nan\n",
    (
        "indexes",
        5,
    ): f"{' ' * 18}*** Starting batch number=0 ***\nabs min  abs max  metadata\n{' ' * 18}fc Linear\n1.00e-02 5.00e-01 weight\n1.00e+00      inf output\n",
    ("indexes", 6): json.dumps(REPORT),
    ("indexes", 7): "step_3/rank1/0007_fc.output[0]_f16_2x3.bin",
    (
        "settings",
        0,
    ): "[[map]]\nnew = '(.*)2x6'\nref = '\\14x6'\nshard = 0\nshard_parts = 2\npermute = [0, 1]\nslice = '..., :-1'\nref_slice = ':, 1:'\natol = 1e-3\n",
    (
        "settings",
        1,
    ): "fits = 'f16'\n[scan]\nallow = ['a:nan']\nfail_fast = true\n[[rule]]\nname = 'x*'\nallow = ['-inf']\nrtol = 0.1\n",
    ("settings", 2): "it{batch}/{index}-{layer}.{role}_{dtype}_{shape}.*",
    ("settings", 4): "..., -3:5",
    ("settings", 5): "10-20,25",
    ("settings", 6): "*.scores:-inf,nan",
}


def flight_dumps(as_json):
    programs = [
        [call(), call("send 0->1", "a"), call("all_to_all")],
        [call(), call("recv 1<-0", "a")],
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_job(Path(folder), programs, as_json=as_json)
        return b"NEXT".join(path.read_bytes() for path in sorted(Path(folder).iterdir()))


def inputs():
    for (target, way), text in TEXTS.items():
        yield target, f"{way}_text", text.encode()
    for as_json in (False, True):
        yield "settings", f"3_flight{as_json}", flight_dumps(as_json)
    for path in Path(__file__).with_name("seeds").glob("*/*"):
        yield path.parent.name, path.name, path.read_bytes()


if __name__ == "__main__":
    for target, name, content in inputs():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes([int(name.split("_")[0])]) + content)
