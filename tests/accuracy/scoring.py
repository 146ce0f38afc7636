"""What numcheck says about a pair, and what two common rules would."""

import json
from pathlib import Path

import numpy as np

from tests.accuracy.dumping import WAYS
from tests.support import run

# torch.testing.assert_close's defaults.
RTOL = {"f32": 1.3e-6, "f16": 1e-3, "bf16": 1.6e-2}
ATOL = 1e-5
COSINE = 0.99

# Thinner dumps of the same healthy runs.
VIEWS = {
    "outputs": {
        "blocks only": [
            f"*{stack}.{digits}"
            for stack in ("h", "layers", "block", "encoder.layer")
            for digits in ("?", "??")
        ]
    },
    "training": {"parameter gradients only": ["*.weight.grad", "*.bias.grad"]},
}


def precision_of(way):
    return next((name for name in ("bf16", "f16") if name in way), "f32")


def diff(pair, *flags, ref=None):
    scale = WAYS[pair["way"]].loss_scale
    flags = ["--loss-scale", scale, "--ignore-missing", "--json", *flags]
    found = json.loads(run("diff", ref or pair["ref"], pair["new"], *flags).stdout)
    assert not found["errors"], found["errors"]
    return found


def answer(found):
    first = found["first_divergent"]
    return first and (first["batch"], first["name"])


def truth(pair):
    return (pair["truth"]["batch"], pair["truth"]["name"]) if "truth" in pair else None


def from_baseline(pair):
    """numcheck's answer when REF is only a saved report."""
    baseline = Path(pair["ref"] + ".json")
    run("scan", pair["ref"], "--json", "-o", baseline)
    return answer(diff(pair, ref=baseline))


def thin_alarms(pair, found):
    """For each thinner view of a healthy pair, numcheck's answer, which should be None."""
    views = dict(VIEWS.get(pair["style"], {}))
    # Autocast returns these in f32, which leaves nothing to infer its precision from.
    flags = ["--precision", precision_of(pair["way"])] if "autocast" in pair["way"] else []
    if pair["style"] == "outputs":
        views["last tensor only"] = [found["pairs"][-1]["name"]]
    return {
        name: answer(diff(pair, *flags, *(f"--include={glob}" for glob in globs)))
        for name, globs in views.items()
    }


def arrays_of(pair):
    scale = WAYS[pair["way"]].loss_scale
    for step, path in enumerate(sorted(Path(pair["new"]).iterdir())):
        ref, new = np.load(Path(pair["ref"]) / path.name), np.load(path)
        for key in ref.files:
            if key in new:
                name = key.split("_", 1)[1]
                yield (
                    (step, name),
                    ref[key].ravel(),
                    new[key].ravel() / (scale if "grad" in name else 1),
                )


def peer_answers(pair):
    """The first tensor that each of the common rules rejects."""
    first = {}
    rtol = RTOL[precision_of(pair["way"])]
    for place, a, b in arrays_of(pair):
        if not np.allclose(b, a, rtol, ATOL, equal_nan=True):
            first.setdefault("assert_close", place)
        a, b = a.astype(float), b.astype(float)
        if not a @ b >= COSINE * np.linalg.norm(a) * np.linalg.norm(b) or a.any() != b.any():
            first.setdefault("cosine", place)
        if len(first) == 2:
            break
    return {"assert_close": first.get("assert_close"), "cosine": first.get("cosine")}
