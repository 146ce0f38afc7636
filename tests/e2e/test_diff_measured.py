"""The measured rule, on manifests that are written by hand, as a port in another language would."""

import json

import numpy as np
import pytest

from tests.e2e.decoder import named
from tests.support import diff, messages, scan

NAMES = ["input[0]", "a.output", "b.output", "c.output"]
VALUES = {name: np.random.default_rng(i).normal(size=(32, 64)) for i, name in enumerate(NAMES)}
HEADER = {"numcheck_manifest": 1, "end_mark": True}
END = {"numcheck_manifest": 1, "end": True}
NOISE = {"noise": 0.05, "pinned_noise": 0.003}


def write(folder, errors=None, header=HEADER, end=(END,), **keys):
    """`errors` gives some tensors' relative noise, and `keys` go into every line."""
    folder.mkdir(exist_ok=True)
    lines = [header]
    for i, (name, values) in enumerate(VALUES.items()):
        noise = (errors or {}).get(name, 0) * np.random.default_rng(9).normal(size=values.shape)
        np.save(folder / f"{i}.npy", (values + noise).astype("f4"))
        layer, _, role = name.rpartition(".")
        lines.append(
            {
                "file": f"{i}.npy",
                "name": name,
                "layer": layer,
                "role": role.removesuffix("[0]"),
                **keys,
            }
        )
    (folder / "numcheck.jsonl").write_text(
        "".join(json.dumps(line) + "\n" for line in [*lines, *end])
    )
    return folder


@pytest.fixture
def ref(tmp_path):
    return write(tmp_path / "ref", header=HEADER | {"noise_precision": "f32"}, **NOISE)


def test_a_free_run_is_judged_by_the_free_noise(tmp_path, ref):
    found = diff(ref, write(tmp_path / "new", {"b.output": 0.15, "c.output": 0.15}))
    assert (found["rule"], found["complete"], found["notes"]) == ("measured", True, [])
    assert [each["name"] for each in found["sensitive"]] == ["b.output"]
    found = diff(ref, write(tmp_path / "new", {"b.output": 0.25, "c.output": 0.25}), status=1)
    assert (named(found), found["first_divergent"]["confidence"]) == (["b.output"], "certain")


def test_in_a_pinned_run_each_fault_is_its_own(tmp_path, ref):
    new = write(
        tmp_path / "new", {"a.output": 0.5, "b.output": 0.01, "c.output": 0.02}, pinned=True
    )
    assert named(diff(ref, new, status=1)) == ["a.output", "c.output"]


def test_another_rule_may_be_chosen(tmp_path, ref):
    assert (
        diff(ref, write(tmp_path / "new", {"b.output": 0.01}), "--exact", status=1)["rule"]
        == "exact"
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"header": HEADER | {"noise_precision": "bf16"}}, "lacks the noise of 4 tensors"),
        ({"noise": 0.05}, "lacks the noise of 4 tensors"),
        ({}, "REF has no measured noise"),
        ({"end": (), **NOISE}, "cut short"),
        ({"errors": {"input[0]": 1}, **NOISE}, "other inputs"),
        ({"noise": -1}, '"noise" must be a number'),
        ({"noise": "small"}, '"noise" must be a number'),
    ],
)
def test_a_reference_that_cannot_be_used_is_never_a_match(tmp_path, changes, words):
    found = diff(write(tmp_path / "ref", **changes), write(tmp_path / "new", pinned=True), status=2)
    assert words in messages(found)


def test_noise_for_another_precision_is_noted(tmp_path):
    ref = write(tmp_path / "ref", header=HEADER | {"noise_precision": "bf16"}, **NOISE)
    assert "measured for bf16" in diff(ref, write(tmp_path / "new"))["notes"][0]


def test_a_recording_without_its_end_mark_is_not_complete(tmp_path):
    assert scan(write(tmp_path / "whole"))["complete"]
    assert not scan(write(tmp_path / "cut", end=()))["complete"]
