"""Writes the fuzzers' first inputs into the folder given: those in seeds/, and the texts here."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorstore as ts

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
CALL = {"input_args": [MSPROBE], "output": [MSPROBE], "parameters": {"weight": MSPROBE}}
CHILD = {"module_path": "Net.fc", "outputs": SUMMARY | {"value": "./a.bin"}}
PADDLE_LOG = (
    "[PRECISION] [ERROR] in [device=cpu, op=matmul, tensor=t, dtype=fp16], numel=4, num_nan=1, "
    "num_inf=0, num_zero=0, max=1.0e+00, min=-inf, mean=nan\n"
)
OVERFLOW_LOG = """                  *** Starting batch number=0 ***
abs min  abs max  metadata
                  fc Linear
1.00e-02 5.00e-01 weight
1.00e+00      inf output
"""
MAP = r"""[[map]]
new = '(.*)2x6'
ref = '\14x6'
shard = 0
shard_parts = 2
permute = [0, 1]
slice = '..., :-1'
ref_slice = ':, 1:'
atol = 1e-3
"""
CONFIG = """fits = 'f16'
[scan]
allow = ['a:nan']
fail_fast = true
[[rule]]
name = 'x*'
allow = ['-inf']
rtol = 0.1
"""
TEXTS = {
    "arrays": {6: "shuffled bytes", 7: "\0\0\0\0\0\0\0\4\0\0\0\4\0\0\0\4abcd"},
    "texts": {
        0: 'Title;;\r\n;a;"b"\r\nx;0,5;#NUM!\r\ny;;-1e3\r\n',
        1: "# a b\n1.5 nan\n-inf 2e-400\n",
        # A tar archive, whose checksums are not looked at.
        2: "w.txt".ljust(124, "\0")
        + "10".ljust(133, "\0")
        + "ustar".ljust(255, "\0")
        + "1.5 nan\n",
    },
    "indexes": {
        0: "\n".join(map(json.dumps, MANIFEST)),
        1: json.dumps(
            {
                "task": "statistics",
                "level": "L0",
                "dump_data_dir": None,
                "data": {"Module.fc.Linear.forward.0": CALL},
            }
        ),
        2: json.dumps({"module_path": "Net", "inputs": {"args": [SUMMARY]}, "children": [CHILD]}),
        3: json.dumps({"metadata": {}, "weight_map": {"w": "a.bin"}}),
        4: PADDLE_LOG,
        5: OVERFLOW_LOG,
        6: json.dumps(REPORT),
        7: "step_3/rank1/0007_fc.output[0]_f16_2x3.bin",
        8: '{"global_step": 2, "log_history": [{"step": 1, "loss": 2.5, "grad_norm": NaN}]}',
    },
    "settings": {
        0: MAP,
        1: CONFIG,
        2: "it{batch}/{index}-{layer}.{role}_{dtype}_{shape}.*",
        4: "..., -3:5",
        5: "10-20,25",
        6: "*.scores:-inf,nan",
    },
}


def flight_dumps(as_json):
    programs = [
        [call(), call("send 0->1", "a"), call("all_to_all")],
        [call(), call("recv 1<-0", "a")],
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_job(Path(folder), programs, as_json=as_json)
        return b"NEXT".join(path.read_bytes() for path in sorted(Path(folder).iterdir()))


def write_array(kvstore, driver, metadata):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    spec = {"driver": driver, "kvstore": kvstore, "metadata": metadata}
    with ts.Transaction(atomic=isinstance(kvstore, dict)) as transaction:
        options = {"dtype": values.dtype, "shape": values.shape, "transaction": transaction}
        ts.open(spec, create=True, **options).result().write(values).result()


def stores():
    inner = [{"name": "transpose", "configuration": {"order": [1, 0]}}, "bytes", "gzip"]
    sharding = {"chunk_shape": [1, 3], "codecs": inner, "index_codecs": ["bytes"]}
    sharded = {"codecs": [{"name": "sharding_indexed", "configuration": sharding}]}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for codec in ("blosc", "zlib", "zstd"):
            write_array(f"file://{folder}/{codec}/", "zarr", {"compressor": {"id": codec}})
            yield f"0_{codec}", [(folder / codec / key).read_bytes() for key in (".zarray", "0.0")]
        write_array(f"file://{folder}/", "zarr3", sharded)
        yield "1_sharded", [(folder / key).read_bytes() for key in ("zarr.json", "c/0/0")]
        config = {"compression": None, "max_inline_value_bytes": 1024}
        write_array({"driver": "ocdbt", "base": f"file://{folder}/", "config": config}, "zarr", {})
        [node] = (folder / "d").iterdir()
        manifest = (folder / "manifest.ocdbt").read_bytes().replace(node.name.encode(), b"0" * 32)
        yield "2_ocdbt", [manifest[:-4], node.read_bytes()[:-4]]
    leaf = {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}
    yield "3_tree", [json.dumps({"tree_metadata": {"('w',)": leaf}}).encode()]


def inputs():
    yield from (("stores", name, b"NEXT".join(parts)) for name, parts in stores())
    for target, texts in TEXTS.items():
        yield from ((target, f"{way}_text", text.encode()) for way, text in texts.items())
    for as_json in (False, True):
        yield "settings", f"3_flight{as_json}", flight_dumps(as_json)
    for path in Path(__file__).with_name("seeds").glob("*/*"):
        yield path.parent.name, path.name, path.read_bytes()


if __name__ == "__main__":
    for target, name, content in inputs():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes([int(name.split("_")[0])]) + content)
