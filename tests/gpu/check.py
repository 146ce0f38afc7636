"""Checks CUDA against the CPU on a real GPU, and prints its speed beside PyTorch's."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

TYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
SUMS = {"mean", "std", "l2", "rel_l2", "cosine"}
EXACT = {"nan", "pos_inf", "neg_inf", "zero", "subnormal", "min", "max", "abs_min", "verdict"}
EXACT |= {"first_bad_index", "worst_index", "max_abs"}


def write_runs(folder, dtype, size):
    """Large tensors and small ones, of which one has a NaN. NEW is REF with a little noise."""
    counts = [size // 8 // dtype.itemsize] * 8 + list(range(1000, 1200))
    for side in ("ref", "new"):
        (folder / side).mkdir(exist_ok=True)
    for i, count in enumerate(counts):
        values = torch.randn(count)
        values[count // 2] = math.nan if i == 9 else 0
        torch.save(values.to(dtype), folder / "ref" / f"{i}.pt")
        torch.save((values + torch.randn(count) / 100).to(dtype), folder / "new" / f"{i}.pt")


def run(program, *arguments):
    result = subprocess.run([program, *arguments, "--json", "-v"], capture_output=True, text=True)
    if result.returncode > 1:
        sys.exit(result.stderr)
    return json.loads(result.stdout), result.stderr


def disagreements(cpu, cuda):
    field = "tensors" if "tensors" in cpu else "pairs"
    for ours, theirs in zip(cpu[field], cuda[field], strict=True):
        for key in ours.keys() & (EXACT | SUMS):
            a, b = ours[key], theirs[key]
            if a != b and not (key in SUMS and math.isclose(a, b, rel_tol=2e-5, abs_tol=2e-6)):
                yield f"{ours['name']}.{key}: {a} on the CPU, {b} on the GPU"


def seconds(work, rounds=5):
    best = math.inf
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
    return best


def torch_scan(x):
    x = x if x.itemsize > 1 else x.half()
    return x.isfinite().sum(), x.aminmax(), x.abs().min(), x.count_nonzero(), torch.std_mean(x)


def torch_diff(a, b):
    a, b = a.float(), b.float()
    return (b - a).norm(), a.norm(), b.norm(), (b - a).abs().argmax()


def torch_rates(peer, sides):
    def load(path):
        return torch.load(path, mmap=True).cuda()

    files = [[side / f"{i}.pt" for side in sides] for i in range(8)]
    size = sum(path.stat().st_size for paths in files for path in paths)
    whole = seconds(lambda: [peer(*map(load, paths)) for paths in files], rounds=2)
    loaded = [list(map(load, paths)) for paths in files]
    return size / seconds(lambda: [peer(*tensors) for tensors in loaded]), size / whole


def check(program, command, sides):
    """Returns what disagrees, and rates in bytes a second."""
    cpu, _ = run(program, command, *sides)
    on_gpu = [command, *sides, "--device", "cuda"]
    cuda, _ = run(program, *on_gpu)
    # With one thread and large batches, the device times one kernel at a time.
    alone, log = run(program, *on_gpu, "--threads", "1", "--gpu-memory-limit-mb", "512")
    size, kernel = map(float, re.search(r"gpu: (\d+) bytes.* ([\d.]+) s in kernels", log).groups())
    theirs = torch_rates(torch_scan if command == "scan" else torch_diff, sides)
    ours = [size / report["summary"]["seconds"] for report in (cuda, cpu)]
    return [*disagreements(cpu, cuda), *disagreements(cpu, alone)], [size / kernel, *ours, *theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--mib", type=int, default=2048, help="the size of each run")
    options = parser.parse_args()
    program = options.build / "numcheck"
    run(program, "scan", Path(__file__).parents[2] / "samples/healthy", "--device", "cuda")
    unit = [options.build / "tests/unit_tests"]
    failed = subprocess.run(unit, env=os.environ | {"NUMCHECK_TEST_GPU": "0"}).returncode != 0

    pinned = torch.empty(1 << 30, dtype=torch.uint8).pin_memory()
    there = pinned.cuda()
    print(f"{torch.cuda.get_device_name()}, in GB/s")
    print(f"device memory {2 * there.nbytes / seconds(there.clone) / 1e9:.0f}")
    print(f"copy to it {there.nbytes / seconds(lambda: there.copy_(pinned)) / 1e9:.0f}")
    print("| Work | Kernel | End to end | On the CPU | PyTorch's kernels | PyTorch end to end |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        sides = [Path(folder, "ref"), Path(folder, "new")]
        for name in TYPES:
            write_runs(Path(folder), getattr(torch, name), options.mib << 20)
            for command, paths in (("scan", sides[:1]), ("diff", sides)):
                wrong, rates = check(program, command, paths)
                print(f"| {command} {name} |", *(f"{rate / 1e9:.1f} |" for rate in rates))
                sys.stderr.writelines(f"{line}\n" for line in wrong[:10])
                failed = failed or bool(wrong)
    sys.exit("CUDA disagrees with the CPU" if failed else 0)


if __name__ == "__main__":
    main()
