"""Tables of cases for the rules that both the program and the recorder apply."""

import json
from pathlib import Path

import numcheck
import numpy as np
from numcheck.sink.frames import Frame, Item

from tests.support import DTYPES, scan


def cases(rule):
    return json.loads(Path(__file__).with_name(f"{rule}.json").read_text())


def values_of(case):
    row = np.array([float(value) for value in case["values"]]).astype(
        DTYPES[case.get("dtype", "f32")]
    )
    return row if case.get("axes") == 1 else np.stack([row, row])


def assert_both_see_a_mask_or_neither(case, folder, mode, value):
    """Every case holds -Inf, so the recorder must stop unless it is a mask."""
    item = Item(case["name"], case.get("role"), value)
    stopped = False
    try:
        with numcheck.record(None, folder, mode=mode) as recording:
            recording.add(Frame(0, case.get("layer", case["name"]), None, 0, [item]))
    except numcheck.NonFiniteError:
        stopped = True
    [tensor] = scan(folder, status=0 if case["mask"] else 1)["tensors"]
    assert (tensor["mask"], stopped) == (case["mask"], not case["mask"])
