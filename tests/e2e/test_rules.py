"""The program and the recorder, on the same cases."""

import numcheck
import pytest
from numcheck.capture.arrays import ArrayValue

from tests.rules import assert_both_see_a_mask_or_neither, cases, values_of
from tests.support import FINE, ls, write_manifest


@pytest.mark.parametrize("case", cases("globs"), ids=lambda case: f"{case['glob']} {case['name']}")
def test_a_glob(tmp_path, case):
    write_manifest(tmp_path, [{"name": case["name"], "stats": {"nan": 0}}])
    listed = ls(tmp_path, "--include", case["glob"], status=None)["tensors"]
    with numcheck.record(None, tmp_path / "run", mode="all", include=case["glob"]) as recording:
        recording.tensor(case["name"], FINE)
    assert (bool(listed), (tmp_path / "run").exists()) == (case["matches"], case["matches"])


@pytest.mark.parametrize("mode", ["all", "stats"])
@pytest.mark.parametrize("case", cases("masks"), ids=lambda case: case["name"])
def test_a_mask(tmp_path, case, mode):
    value = ArrayValue(values_of(case), keep_values=mode == "all")
    assert_both_see_a_mask_or_neither(case, tmp_path, mode, value)
