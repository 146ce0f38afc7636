"""What each way of watching adds to a training step, beside PyTorch's and Transformers' own."""

import argparse
import contextlib
import statistics
import tempfile
import time
import warnings

import numcheck
import torch
from numcheck.capture.torch.guard.watch import Guard
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.debug_utils import DebugUnderflowOverflow

# The first steps allocate, and the guard copies the weights in them.
WARM_STEPS = 3


@contextlib.contextmanager
def underflow_overflow(model, _folder):
    DebugUnderflowOverflow(model)
    yield
    for module in model.modules():
        module._forward_hooks.clear()


def fail(evidence):
    raise AssertionError(evidence.harm)


WATCHERS = {
    "nothing": lambda model, folder: contextlib.nullcontext(),
    "detect_anomaly": lambda model, folder: torch.autograd.detect_anomaly(),
    "DebugUnderflowOverflow": underflow_overflow,
    "The trace": lambda model, folder: numcheck.record(model, folder, ops=True),
    "The guard": lambda model, folder: contextlib.closing(Guard(fail)),
    "The ring": numcheck.record,
    "Statistics": lambda model, folder: numcheck.record(model, folder, mode="stats"),
}


def distilgpt2():
    """Few operators, on large tensors."""
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), (2, 128), {"fused": True}


def small_llama():
    """Many operators for the time that they take, which is the trace's worst case."""
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4}
    return (
        LlamaForCausalLM(LlamaConfig(vocab_size=4096, num_attention_heads=4, **sizes)),
        (6, 128),
        {},
    )


def step_seconds(step, model, watcher):
    with tempfile.TemporaryDirectory() as folder, watcher(model, folder):
        for _ in range(WARM_STEPS):
            step()
        start = time.perf_counter()
        step()
        return time.perf_counter() - start


def measure(build, options):
    """The plain step's seconds, and each watcher's ratio to it."""
    model, shape, flags = build()
    model.to(options.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **flags)
    tokens = torch.randint(model.config.vocab_size, shape, device=options.device)

    def step():
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    rounds = [
        {name: step_seconds(step, model, each) for name, each in WATCHERS.items()}
        for _ in range(options.rounds)
    ]
    ratios = {
        name: statistics.median(times[name] / times["nothing"] for times in rounds)
        for name in list(WATCHERS)[1:]
    }
    return statistics.median(times["nothing"] for times in rounds), ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Anomaly Detection")
    results = {build.__name__: measure(build, options) for build in (small_llama, distilgpt2)}
    heads = [f"{name}, {plain * 1000:.0f} ms" for name, (plain, _) in results.items()]
    print("| Watcher |", " | ".join(heads), "|\n|---|---|---|")
    for name in list(WATCHERS)[1:]:
        print(f"| {name} |", " | ".join(f"{each[name]:.2f}x" for _, each in results.values()), "|")


if __name__ == "__main__":
    main()
