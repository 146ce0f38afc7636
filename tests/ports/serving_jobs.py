"""SmolLM2 on one whole prompt, against the ways in which a server runs it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numcheck
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from tests.ports.job import SMOLLM, TEXT, Job, Port

BLOCKS = 8
PROMPT = 7


def _bug(bug: str, block: int, always: bool = False) -> Port:
    return Port(bug, block, f"model.layers.{block}.self_attn.", always=always)


class ServingJob(Job):
    """Its first blocks stand for the model, since each step of each dump repeats them all."""

    flags = ("--align",)

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        self.model = AutoModelForCausalLM.from_pretrained(
            SMOLLM, dtype=torch.float32, attn_implementation="eager", num_hidden_layers=BLOCKS
        ).requires_grad_(False)
        self.tokens = AutoTokenizer.from_pretrained(SMOLLM)(TEXT, return_tensors="pt").input_ids

    def spoil(self, bug: str, block: int, inputs: dict[str, Any]) -> None:
        """Changes what the block's attention is given."""
        raise NotImplementedError

    @contextlib.contextmanager
    def recording(self, folder: Path, port: Port) -> Iterator[None]:
        """The bug comes after the recorder's hook, so that it acts within the module."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(numcheck.record(self.model, folder, mode="all", weights=False))
            if port.bug:

                def hook(_module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
                    self.spoil(port.bug, port.block, kwargs)
                    return args, kwargs

                attention = self.model.model.layers[port.block].self_attn
                stack.enter_context(attention.register_forward_pre_hook(hook, with_kwargs=True))
            yield

    def rope_at(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Through forward(), which no hook sees.
        return self.model.model.rotary_emb.forward(torch.zeros(1), positions)

    def write_reference(self, folder: Path) -> None:
        with self.recording(folder, Port()):
            self.model(self.tokens, attention_mask=torch.ones_like(self.tokens))

    def true_pairs(self) -> dict[str, str]:
        leaves = [name for name, part in self.model.named_modules() if not list(part.children())]
        return {f"{n}.output": f"{n}.output" for n in leaves if not n.endswith("rotary_emb")}


class Decoding(ServingJob):
    """The prompt is healthy. Each bug acts in the single steps."""

    ports = (
        Port(always=True),
        Port(way="no_prompt"),
        _bug("position_plus_one", 0, always=True),
        _bug("cache_unused", 0),
        _bug("position_zero", 1),
        _bug("keys_zeroed", 2),
        _bug("values_reversed", 3, always=True),
        _bug("window", 5),
        _bug("last_step_only", 6),
        _bug("position_plus_one", 7),
    )

    def write_port(self, port: Port, folder: Path) -> None:
        prompt, self.cache = 1 if port.way == "no_prompt" else PROMPT, DynamicCache()
        with self.recording(folder, port):
            for part in self.tokens.tensor_split(list(range(prompt, self.tokens.shape[1])), 1):
                self.model(part, cache=self.cache)

    def rearranged(self, port: Port, name: str, values: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(values, 1)

    def spoil(self, bug: str, block: int, inputs: dict[str, Any]) -> None:
        position = inputs["position_ids"]
        if position.numel() > 1:
            return
        cached = self.cache.layers[block]
        match bug:
            case "position_plus_one":
                inputs["position_embeddings"] = self.rope_at(position + 1)
            case "position_zero":
                inputs["position_embeddings"] = self.rope_at(position * 0)
            case "last_step_only" if position == self.tokens.shape[1] - 1:
                inputs["position_embeddings"] = self.rope_at(position - 1)
            case "keys_zeroed":
                cached.keys = cached.keys * 0
            case "values_reversed":
                cached.values = cached.values.flip(2)
            case "window" | "cache_unused":
                seen = 4 if bug == "window" else 1
                mask = torch.zeros(1, 1, 1, int(position) + 1)
                mask[..., :-seen] = torch.finfo(mask.dtype).min
                inputs["attention_mask"] = mask


class Padding(ServingJob):
    """The prompt is the second of three rows."""

    ports = (
        Port(always=True),
        Port(way="right"),
        _bug("sees_padding", 0, always=True),
        _bug("not_causal", 0),
        _bug("first_rows_mask", 1),
        _bug("one_pad_seen", 2),
        _bug("first_token_hidden", 3),
        _bug("sees_padding", 4),
        _bug("first_rows_input", 5, always=True),
        _bug("one_pad_seen", 7),
    )
    PADS = (0, 5, 11)

    def write_port(self, port: Port, folder: Path) -> None:
        length = self.tokens.shape[1] + self.PADS[1]
        tokens = torch.randint(100, 9000, (3, length), generator=torch.Generator().manual_seed(0))
        real = (torch.arange(length) >= torch.tensor(self.PADS)[:, None]).long()
        if port.way == "right":
            real = real.flip(1)
        tokens[1, real[1] == 1] = self.tokens[0]
        tokens[real == 0] = self.model.config.pad_token_id
        with self.recording(folder, port):
            self.model(tokens, attention_mask=real, position_ids=(real.cumsum(1) - 1).clamp(min=0))

    def rearranged(self, port: Port, name: str, values: list[np.ndarray]) -> np.ndarray:
        row, pads = values[0][1], self.PADS[1]
        return row[:-pads] if port.way == "right" else row[pads:]

    def spoil(self, bug: str, block: int, inputs: dict[str, Any]) -> None:
        mask = inputs["attention_mask"] = inputs["attention_mask"].clone()
        pads = self.PADS[1]
        match bug:
            case "sees_padding":
                mask[1, :, pads:, :pads] = 0
            case "first_rows_mask":
                mask[:] = mask[0].clone()
            case "one_pad_seen":
                mask[1, :, pads:, pads - 1] = 0
            case "not_causal":
                mask[1, :, pads:, pads:] = 0
            case "first_token_hidden":
                mask[1, :, pads + 1 :, pads] = torch.finfo(mask.dtype).min
            case "first_rows_input":
                inputs["hidden_states"] = inputs["hidden_states"][:1].expand(3, -1, -1)
