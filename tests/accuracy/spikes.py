"""How well scan finds blow-ups, and how quiet it is in healthy training.

python -m tests.accuracy.spikes FOLDER [--held-out] [--seeds N] [SCENARIO...]
"""

import argparse
import collections
import fnmatch
import json
import subprocess
from pathlib import Path

import torch

from tests.accuracy.training_runs import SCENARIOS
from tests.support import PROGRAM

# What else a user might have dumped of the same run. Healthy runs are scanned in all these ways.
PARTS = {
    "no loss": ["--exclude", "*loss"],
    "forward only": ["--exclude", "*loss", "--exclude", "*grad*"],
    "loss only": ["--include", "*loss"],
    "outputs only": ["--include", "*output", "--include", "*output[0]", "--exclude", "*grad*"],
    "gradients only": ["--include", "*.grad"],
    "weights only": ["--include", "*weight", "--include", "*bias"],
    "every tenth": ["--batches", ",".join(map(str, range(0, 1000, 10)))],
    "from batch 100": ["--batches", "100-1000"],
    "30 batches for f16": ["--batches", "0-29", "--fits", "f16", "--max-underflow", "1"],
    "for fp8": ["--fits", "e4m3fn", "--max-underflow", "1"],
}


def recorded(folder, name, seed):
    path = folder / f"{name}-{seed}"
    if not path.exists():
        torch.manual_seed(seed)
        SCENARIOS[name].script(path)
    return path


def blow_ups(path, *flags):
    text = subprocess.run([PROGRAM, "scan", path, "--json", *flags], capture_output=True).stdout
    return [s for s in json.loads(text)["suspects"] if s["kind"] in ("spike", "growth")]


def verdict(scenario, suspects):
    if not suspects:
        return "missed" if scenario.kind else "quiet"
    if not scenario.kind:
        return "false alarm"
    first = suspects[0]
    is_named = (
        len(suspects) == 1
        and first["kind"] == scenario.kind
        and first["batch"] in scenario.batches
        and any(fnmatch.fnmatchcase(first["name"], glob) for glob in scenario.names)
    )
    return "named" if is_named else "misplaced"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the recordings for the next time")
    parser.add_argument("scenarios", nargs="*")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    chosen = [name for name, each in SCENARIOS.items() if each.held_out == args.held_out]
    totals = collections.Counter()
    for name in args.scenarios or chosen:
        scenario = SCENARIOS[name]
        for seed in range(args.seeds):
            path = recorded(args.folder, name, seed)
            parts = {"forward only": PARTS["forward only"]} if scenario.kind else PARTS
            for part, flags in ({"whole": []} | parts).items():
                suspects = blow_ups(path, *flags)
                result = verdict(scenario, suspects)
                totals["parts" if part != "whole" and not scenario.kind else part, result] += 1
                if result != "quiet":
                    print(f"{result:12} {path.name}, {part}")
                for s in suspects:
                    print(f"{'':14}{s['kind']} {s['name']} in {s['batch']}: {s['message']}")
    for (part, result), count in sorted(totals.items()):
        print(f"{part}: {count} {result}")


if __name__ == "__main__":
    main()
