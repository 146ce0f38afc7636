"""What recording adds to a training step of distilgpt2, beside DebugUnderflowOverflow."""

import argparse
import contextlib
import statistics
import tempfile
import time

import numcheck
import torch
from transformers import AutoModelForCausalLM
from transformers.debug_utils import DebugUnderflowOverflow

PEER = "DebugUnderflowOverflow"


@contextlib.contextmanager
def peer(model, _folder):
    DebugUnderflowOverflow(model)
    yield
    for module in model.modules():
        module._forward_hooks.clear()


WATCHERS = {
    "nothing": lambda model, folder: contextlib.nullcontext(),
    PEER: peer,
    "ring": numcheck.record,
    "stats": lambda model, folder: numcheck.record(model, folder, mode="stats"),
}


def step_seconds(model, optimizer, tokens, watcher):
    with tempfile.TemporaryDirectory() as folder, watcher(model, folder):
        start = time.perf_counter()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(options.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    tokens = torch.randint(model.config.vocab_size, (2, 128), device=options.device)
    rounds = [
        {name: step_seconds(model, optimizer, tokens, each) for name, each in WATCHERS.items()}
        for _ in range(1 + options.rounds)
    ][1:]
    plain = statistics.median(times["nothing"] for times in rounds)
    added = {
        name: statistics.median(times[name] - times["nothing"] for times in rounds)
        for name in list(WATCHERS)[1:]
    }
    print(f"| Watcher | Adds to a step of {plain * 1000:.0f} ms | Over {PEER} |\n|---|---|---|")
    for name, seconds in added.items():
        print(f"| {name} | {seconds / plain:.0%} | {seconds / added[PEER]:.2f}x |")


if __name__ == "__main__":
    main()
