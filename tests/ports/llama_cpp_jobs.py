"""SmolLM2 against llama.cpp, and its weights against the GGUF. Bugs are planted in the GGUF."""

import functools
import os
import shlex
import subprocess
from pathlib import Path

import numcheck
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.ports.gguf_llama import Checkpoint
from tests.ports.job import SMOLLM, TEXT, Job, Port
from tests.support import ROOT

# Where llama.cpp is installed: the folder that holds its include/ and lib/.
PREFIX = os.environ.get("NUMCHECK_LLAMA_CPP")
HEAD = 64
STEPS = 4

IN_BLOCK = {
    "input_layernorm.output": "attn_norm",
    "self_attn.q_proj.output": "Qcur",
    "self_attn.k_proj.output": "Kcur",
    "self_attn.v_proj.output": "Vcur",
    "self_attn.o_proj.input[0]": "kqv_out",
    "self_attn.o_proj.output": "attn_out",
    "post_attention_layernorm.input[0]": "ffn_inp",
    "post_attention_layernorm.output": "ffn_norm",
    "mlp.gate_proj.output": "ffn_gate",
    "mlp.up_proj.output": "ffn_up",
    "mlp.down_proj.input[0]": "ffn_swiglu",
    "mlp.down_proj.output": "ffn_out",
    "output": "l_out",
}


@functools.cache
def build_example(folder: Path) -> Path:
    program = folder / "dump_llama"
    environment = os.environ | {"PKG_CONFIG_PATH": f"{PREFIX}/lib/pkgconfig"}
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "llama"], env=environment, text=True
    )
    source = ROOT / "examples/llama_cpp/dump_llama.cpp"
    command = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", source]
    subprocess.run(
        [*command, "-o", program, *shlex.split(flags), f"-Wl,-rpath,{PREFIX}/lib"], check=True
    )
    return program


def _in_halves(values: np.ndarray, axis: int) -> np.ndarray:
    """Undoes the interleaving within each head."""
    order = np.arange(values.shape[axis]).reshape(-1, HEAD // 2, 2).swapaxes(1, 2)
    return values.take(order.reshape(-1), axis)


def _bug(bug: str, block: int, where: str, way: str, always: bool = False) -> Port:
    return Port(bug, block, f"model.layers.{block}.{where}", way, always)


class LlamaCpp(Job):
    """A way is the weights' type. The KV cache is f16, as by default, except in f32_cache."""

    ports = (
        Port(way="f32_cache"),
        Port(way="f32", always=True),
        Port(way="f16", always=True),
        Port(way="q8_0", always=True),
        Port(way="f16_steps"),
        _bug("q_not_interleaved", 0, "self_attn.", "f16", always=True),
        _bug("rope_base", 0, "self_attn.", "f32"),
        _bug("eps", 0, "input_layernorm.", "f16"),
        _bug("reshaped", 2, "mlp.down_proj.", "q8_0", always=True),
        _bug("k_not_interleaved", 7, "self_attn.", "q8_0"),
        _bug("transposed", 12, "self_attn.o_proj.", "f32_cache"),
        _bug("v_interleaved", 15, "self_attn.", "f16"),
        _bug("swapped", 20, "mlp.", "q8_0"),
        _bug("norm_plus_one", 29, "post_attention_layernorm.", "f16", always=True),
    )

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self.program = build_example(scratch)
        self.checkpoint = Checkpoint(SMOLLM)
        self.tokens = AutoTokenizer.from_pretrained(SMOLLM)(TEXT).input_ids

    def write_reference(self, folder: Path) -> None:
        model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
        with torch.no_grad(), numcheck.record(model, folder, mode="all", weights=False):
            model(torch.tensor([self.tokens]))

    def write_port(self, port: Port, folder: Path) -> None:
        file, kind = self.scratch / "model.gguf", port.way.removesuffix("_cache")
        self.checkpoint.write_gguf(file, kind.removesuffix("_steps"), port.bug, port.block)
        ways = {"f32_cache": ["--cache", "f32"], "f16_steps": ["--steps", str(STEPS)]}
        flags = ways.get(port.way, [])
        tokens = ",".join(map(str, self.tokens))
        subprocess.run([self.program, file, folder, "--tokens", tokens, *flags], check=True)

    def true_pairs(self) -> dict[str, str]:
        pairs = {
            "model.embed_tokens.output": "embd",
            "model.norm.output": "result_norm",
            "lm_head.output": "result_output",
        }
        for i in range(self.checkpoint.blocks):
            pairs |= {f"model.layers.{i}.{name}": f"{node}-{i}" for name, node in IN_BLOCK.items()}
        return pairs

    def rearranged(self, port: Port, name: str, values: list[np.ndarray]) -> np.ndarray:
        # A projection's name is given again to its reshaped and its rotated form.
        calls = len(values) // (1 + STEPS if port.way == "f16_steps" else 1)
        joined = np.concatenate(values[::calls])
        return _in_halves(joined, 1) if "q_proj" in name or "k_proj" in name else joined

    def tolerance(self, port: Port) -> float:
        return {"f32_cache": 1e-4, "q8_0": 0.25}.get(port.way, 0.02)


class GgufWeights(Job):
    ports = (
        Port(way="f32"),
        Port(way="f16", always=True),
        Port(way="q8_0", always=True),
        _bug("q_not_interleaved", 0, "self_attn.q_proj.", "f16", always=True),
        _bug("k_not_interleaved", 17, "self_attn.k_proj.", "q8_0", always=True),
        _bug("v_interleaved", 5, "self_attn.v_proj.", "q8_0"),
        _bug("transposed", 12, "self_attn.o_proj.", "q8_0"),
        _bug("swapped", 20, "mlp.", "q8_0"),
        _bug("norm_plus_one", 29, "post_attention_layernorm.", "q8_0"),
    )

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self.checkpoint = Checkpoint(SMOLLM)

    def write_reference(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        (folder / "model.safetensors").symlink_to(self.checkpoint.file.resolve())

    def write_port(self, port: Port, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.checkpoint.write_gguf(folder / "model.gguf", port.way, port.bug, port.block)

    def true_pairs(self) -> dict[str, str]:
        return self.checkpoint.gguf_names

    def rearranged(self, port: Port, name: str, values: list[np.ndarray]) -> np.ndarray:
        return _in_halves(values[0], 0) if "q_proj" in name or "k_proj" in name else values[0]

    def tolerance(self, port: Port) -> float:
        return 0.02
