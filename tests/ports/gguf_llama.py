"""Converts a transformers Llama to a GGUF that llama.cpp runs, with or without a bug."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

TYPES = {
    "f32": gguf.GGMLQuantizationType.F32,
    "f16": gguf.GGMLQuantizationType.F16,
    "q8_0": gguf.GGMLQuantizationType.Q8_0,
}


def interleave(weight: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp's RoPE turns neighbours, where that of transformers turns a head's two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


class Checkpoint:
    def __init__(self, model: str) -> None:
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        self.folder = Path(snapshot_download(model, allow_patterns=files))
        self.file = self.folder / "model.safetensors"
        self.config = json.loads((self.folder / "config.json").read_text())
        self.blocks = self.config["num_hidden_layers"]
        self.weights = {name: w.float().numpy() for name, w in load_file(self.file).items()}
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.blocks)
        self.gguf_names = {name: names.get_name(name, [".weight"]) for name in self.weights}
        # Quantizing takes most of the time, and a bug changes few tensors.
        self._stored: dict[tuple[str, str], np.ndarray] = {}

    def write_gguf(self, file: Path, kind: str, bug: str | None, block: int | None) -> None:
        writer = gguf.GGUFWriter(file, "llama")
        self._add_settings(writer, bug)
        self._add_tokenizer(writer)
        wrong = self._wrong_tensors(bug, f"model.layers.{block}.")
        for name, weight in self.weights.items():
            stored_as = TYPES[kind if weight.ndim == 2 else "f32"]
            if name in wrong:
                values = gguf.quantize(np.ascontiguousarray(wrong[name]), stored_as)
            elif (values := self._stored.get((name, kind))) is None:
                values = self._stored[name, kind] = gguf.quantize(self._converted(name), stored_as)
            writer.add_tensor(self.gguf_names[name], values, raw_dtype=stored_as)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def _converted(self, name: str) -> np.ndarray:
        if "q_proj" in name:
            return interleave(self.weights[name], self.config["num_attention_heads"])
        if "k_proj" in name:
            return interleave(self.weights[name], self.config["num_key_value_heads"])
        return self.weights[name]

    def _wrong_tensors(self, bug: str | None, layer: str) -> dict[str, np.ndarray]:
        q, k, v, o = (f"{layer}self_attn.{part}_proj.weight" for part in "qkvo")
        gate, up, down = (f"{layer}mlp.{part}_proj.weight" for part in ("gate", "up", "down"))
        norm, weights = f"{layer}post_attention_layernorm.weight", self.weights
        match bug:
            case "q_not_interleaved":
                return {q: weights[q]}
            case "k_not_interleaved":
                return {k: weights[k]}
            case "v_interleaved":
                return {v: interleave(weights[v], self.config["num_key_value_heads"])}
            case "transposed":
                return {o: weights[o].T}
            case "swapped":
                return {gate: weights[up], up: weights[gate]}
            case "reshaped":
                return {down: weights[down].T.reshape(weights[down].shape)}
            case "norm_plus_one":
                return {norm: weights[norm] + 1}
        return {}

    def _add_settings(self, writer: gguf.GGUFWriter, bug: str | None) -> None:
        config = self.config
        writer.add_block_count(self.blocks)
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_rope_freq_base(1e4 if bug == "rope_base" else config["rope_theta"])
        writer.add_layer_norm_rms_eps(1e-3 if bug == "eps" else config["rms_norm_eps"])

    def _add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        model = json.loads((self.folder / "tokenizer.json").read_text())["model"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
        writer.add_add_bos_token(False)
