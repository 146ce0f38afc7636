"""Makes one family's pairs of dumps. The truth about each comes from NumPy, not from numcheck."""

import json
import random

import numpy as np
import torch

from tests.accuracy.bugs import BUGS
from tests.accuracy.dumping import STEPS, WAYS, run_model, write_dump

HEALTHY = {
    "outputs": ["f16", "bf16", "autocast bf16", "f32 one thread", "f32 eager", "ONNX Runtime"],
    "frames": ["f16", "bf16", "autocast bf16", "f32 eager", "int8 weights", "int4 weights"],
    "training": ["bf16", "autocast bf16", "autocast f16", "f32 eager"],
}
BUG_PAIRS = {"outputs": 16, "frames": 10, "training": 6}


def first_changed(healthy, broken):
    """The first tensor that the bug changed at all: its step, name and position."""
    for step, (before, after) in enumerate(zip(healthy, broken, strict=False)):
        for key, array in after.items():
            if key in before and not np.array_equal(before[key], array, equal_nan=True):
                return {"batch": step, "name": key.split("_", 1)[1], "key": key}
    return None


class PairMaker:
    def __init__(self, family, folder):
        self.family, self.folder = family, folder
        self.model, self.batches = family.load(), family.batches(max(STEPS.values()))
        self.random = random.Random(family.name)
        self.healthy_runs, self.written = {}, 0

    def can_run(self, way):
        overflows = self.family.overflows_f16 and way in ("f16", "autocast f16")
        return not overflows and (self.family.onnx or not WAYS[way].onnx)

    def healthy(self, style, way):
        """The folder and arrays of a run without a bug."""
        if (style, way) not in self.healthy_runs:
            steps = run_model(self.model, self.batches, style, WAYS[way])
            self.healthy_runs[style, way] = self.write(steps), steps
        return self.healthy_runs[style, way]

    def write(self, steps):
        self.written += 1
        write_dump(self.folder / str(self.written), steps)
        return str(self.folder / str(self.written))

    def pair(self, style, way, new, ref="f32", **more):
        described = {"family": self.family.name, "style": style, "way": way, "ref_way": ref}
        return described | {"ref": self.healthy(style, ref)[0], "new": new, **more}

    def healthy_pairs(self, style):
        for way in HEALTHY[style]:
            if self.can_run(way):
                yield self.pair(style, way, self.healthy(style, way)[0])
        if self.family.name != "ResNet":
            yield self.pair(style, "bf16 eager", self.healthy(style, "bf16 eager")[0], ref="bf16")

    def bug_pair(self, style, bug, way):
        """None if the bug suits no module, or changes nothing where it was planted."""
        suited = [name for name, module in self.model.named_modules() if name and bug.suits(module)]
        if not suited:
            return None
        place, step = self.random.choice(suited), self.random.randrange(STEPS[style])
        torch.manual_seed(0)
        try:
            steps = run_model(
                self.model,
                self.batches,
                style,
                WAYS[way],
                lambda m: bug.plant(m.get_submodule(place)),
                step,
            )
        except RuntimeError:
            return None
        truth = first_changed(self.healthy(style, way)[1], steps)
        return truth and self.pair(style, way, self.write(steps), bug=bug.name, truth=truth)

    def bug_pairs(self, style):
        bugs = [bug for bug in BUGS if style == "training" or not bug.backward]
        self.random.shuffle(bugs)
        bugs.sort(key=lambda bug: not bug.backward)
        made = 0
        for bug in bugs * 3:
            ways = [
                way for way in bug.ways if self.can_run(way) and (style, way) != ("training", "f16")
            ]
            if made < BUG_PAIRS[style] and (
                pair := self.bug_pair(style, bug, self.random.choice(ways))
            ):
                made += 1
                yield pair


def pairs_of(family, folder):
    """Makes the family's pairs, unless `folder` has them from an earlier run."""
    index = folder / "pairs.json"
    if not index.exists():
        maker, pairs = PairMaker(family, folder), []
        for style in STEPS:
            pairs += [*maker.healthy_pairs(style), *maker.bug_pairs(style)]
            maker.healthy_runs.clear()
        index.write_text(json.dumps(pairs))
    return json.loads(index.read_text())
