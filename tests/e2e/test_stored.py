"""What users stored with a release must open whole in every later one. Never edit tests/stored/."""

import numpy as np

from tests.support import ROOT, assert_figures, diff, names, save, scan

FIRST = ROOT / "tests/stored/0.1"
WHOLE = np.array([[1, -2, 3, 4], [0.5, 0.25, 8, -6]], "f4")


def test_a_recording():
    found = scan(FIRST / "recording")
    assert (len(found["tensors"]), found["notes"], found["skipped"]) == (8, [], [])
    outputs = [tensor for tensor in found["tensors"] if tensor["name"] == "fc.output"]
    assert_figures(outputs[1], WHOLE[:, 2:])
    assert (outputs[3]["batch"], outputs[3]["rank"], outputs[3]["max"]) == (1, 1, 16)


def test_a_saved_report():
    assert len(diff(FIRST / "report.json", FIRST / "recording")["pairs"]) == 8


def test_maps_and_a_config(tmp_path):
    config = ["--config", FIRST / "config.toml"]
    assert names(scan(FIRST / "recording", *config)) == ["fc.output"] * 2
    ref = save(tmp_path, {"step0/linear.output": np.vstack([[9, 9], 2 * WHOLE.T[:3]])})
    assert diff(ref, FIRST / "recording", *config)["summary"]["identical"] == 1
    save(tmp_path, {"step0/linear.output": WHOLE})
    diff(ref, FIRST / "recording", *config, "--map-file", FIRST / "map.txt")
