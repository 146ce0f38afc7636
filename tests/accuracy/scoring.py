"""What numcheck says about a pair, and what three common rules would."""

import json
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from polygraphy.comparator import CompareFunc, IterationResult
from polygraphy.logger import G_LOGGER

from tests.accuracy.dumping import WAYS
from tests.support import run

# torch.testing.assert_close's defaults.
RTOL = {"f32": 1.3e-6, "f16": 1e-3, "bf16": 1.6e-2}
ATOL = 1e-5
PEERS = ("assert_close", "cosine", "Polygraphy")
COSINE = 0.99
G_LOGGER.module_severity = G_LOGGER.CRITICAL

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


def is_certain(found):
    return bool(found["first_divergent"]) and found["first_divergent"]["confidence"] == "certain"


def first_three(found):
    return [(each["batch"], each["name"]) for each in found["divergences"][:3]]


def truth(pair):
    return (pair["truth"]["batch"], pair["truth"]["name"]) if "truth" in pair else None


def from_baseline(pair):
    """numcheck's answer when REF is only a saved report."""
    baseline = Path(pair["ref"] + ".json")
    run("scan", pair["ref"], "--json", "-o", baseline)
    return answer(diff(pair, ref=baseline))


def write_thinner(dump, globs, folder):
    folder.mkdir()
    for path in Path(dump).iterdir():
        with np.load(path) as arrays:
            keys = [k for k in arrays if any(fnmatch(k.split("_", 1)[1], g) for g in globs)]
            np.savez(folder / path.name, **{key: arrays[key] for key in keys})
    return folder if keys else None


def thin_reports(pair, found):
    """For each thinner dump of a healthy pair, numcheck's report, which should be a match."""
    views = dict(VIEWS.get(pair["style"], {}))
    # Autocast returns these in f32, which leaves nothing to infer its precision from.
    flags = ["--precision", precision_of(pair["way"])] if "autocast" in pair["way"] else []
    if pair["style"] == "outputs":
        views["last tensor only"] = [found["pairs"][-1]["name"]]
    reports = {}
    for name, globs in views.items():
        with tempfile.TemporaryDirectory() as folder:
            thin = {
                side: write_thinner(pair[side], globs, Path(folder, side))
                for side in ("ref", "new")
            }
            if all(thin.values()):
                reports[name] = diff(pair | thin, *flags)
    return reports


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
        if "Polygraphy" not in first and not all(
            CompareFunc.simple()(IterationResult({"x": b}), IterationResult({"x": a})).values()
        ):
            first["Polygraphy"] = place
        a, b = a.astype(float), b.astype(float)
        if not a @ b >= COSINE * np.linalg.norm(a) * np.linalg.norm(b) or a.any() != b.any():
            first.setdefault("cosine", place)
        if len(first) == len(PEERS):
            break
    return {peer: first.get(peer) for peer in PEERS}
