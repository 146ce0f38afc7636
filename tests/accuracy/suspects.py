"""How often scan names a finite fault, and suspects a healthy model. Prints Markdown."""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numcheck

from tests.accuracy import broken_models
from tests.accuracy.families import DEVELOPMENT, FAMILIES, TEST, USES, Family
from tests.accuracy.run import print_table

THREE_BLOCKS = {"num_hidden_layers": 3}
ALL_FAMILIES = [
    *FAMILIES,
    Family("DETR", "facebook/detr-resnet-50", "images", DEVELOPMENT),
    Family("ResNet-18", "timm/resnet18.a1_in1k", "images", TEST),
    Family("XLM-R", "FacebookAI/xlm-roberta-base", "text", TEST, config=THREE_BLOCKS),
]


def write_dumps(family, folder):
    """Returns each dump's fault, path and broken tensor. Dumps that are there are used again."""
    listing = folder / "dumps.json"
    if not listing.exists():
        shutil.rmtree(folder, ignore_errors=True)
        model = family.load()
        broken_models.write_healthy(family, model, folder / "healthy")
        dumps = [(None, path, None) for path in sorted((folder / "healthy").iterdir())]
        dumps += broken_models.write_faulty(family, model, folder / "faulty")
        listing.write_text(json.dumps(dumps, default=str))
    return json.loads(listing.read_text())


def score(family, folder):
    """Counts the dumps of each fault, and those that were judged rightly."""
    tried, right = Counter(), Counter()
    for fault, path, tensor in write_dumps(family, folder):
        suspects = numcheck.scan(path)["suspects"]
        is_right = any(s["name"] == tensor for s in suspects) if fault else not suspects
        tried[fault] += 1
        right[fault] += is_right
        if not is_right or len(suspects) > 1:
            verdict = "more than one" if is_right else "missed" if fault else "false alarm"
            print(f"{verdict}: {path}: {len(suspects)}: {suspects[:2]}", file=sys.stderr)
    return tried, right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"families, or one of {USES}; all by default")
    parser.add_argument("--dumps", type=Path, help="keep the dumps here, and use them again")
    arguments = parser.parse_args()
    tried, right = ({use: Counter() for use in USES} for _ in range(2))
    for family in ALL_FAMILIES:
        if arguments.names and not {family.name, family.use} & set(arguments.names):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            counts = score(family, (arguments.dumps or Path(scratch)) / family.name)
        tried[family.use] += counts[0]
        right[family.use] += counts[1]

    def row(title, faults):
        sums = ([sum(each[use][f] for f in faults) for each in (right, tried)] for use in USES)
        return [title, *(f"{some} of {among}" for some, among in sums)]

    faults = [*broken_models.WEIGHT_FAULTS, *broken_models.LAYER_FAULTS]
    rows = [row("Healthy, with no suspect", [None]), row("Faults named", faults)]
    print_table(["Dumps", *USES], rows + [row(fault, [fault]) for fault in faults])


if __name__ == "__main__":
    main()
