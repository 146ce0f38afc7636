import numpy as np
import pytest

from tests.support import FINE, NAN, diff, messages, names, run, save, scan

CONFIG = """# A gate.
exclude = ['scratch*']

[scan]
fits = 'f16'
max_frames_to_save = 1

[diff]
exact = true
map-file = 'renames.txt'

[[rule]]
name = '*.scores'
allow = ['-inf']

[[rule]]
name = 'logits'
atol = 0.5
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/renames.txt").write_text("^out$=logits")
    (tmp_path / "ci/numcheck.toml").write_text(CONFIG)
    return tmp_path / "ci/numcheck.toml"


@pytest.mark.parametrize("typed", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")])
def test_settings_and_rules(tmp_path, config, typed):
    config.write_bytes(typed(CONFIG).encode())
    dump = save(tmp_path / "dump", {"a.scores": np.array([1, -np.inf]), "scratch": NAN, "x": FINE})
    found = scan(dump, "--config", config)
    assert (names(found), found["fits"]) == (["a.scores", "x"], "f16")
    assert scan(save(dump, {"a.scores": NAN}), "--config", config, status=1)


def test_flags_override_it(tmp_path, config):
    ref = save(tmp_path / "ref", {"x": FINE, "logits": FINE})
    new = save(tmp_path / "new", {"x": FINE + 0.25, "out": FINE + 0.25})
    assert diff(ref, new, "--config", config, status=1)["summary"]["diverged"] == 1
    assert diff(ref, new, "--config", config, "--atol", 0.3)["rule"] == "tolerance"
    found = scan(ref, "--config", config, "--fits", "bf16", "--exclude", "x")
    assert (found["fits"], names(found)) == ("bf16", ["logits"])


@pytest.mark.parametrize(
    "mistake",
    [
        "fail_fsat = true",
        "[diff]\nfits = 'f16'",
        "[scna]",
        "fits = 'i8'",
        "fail-fast = 'yes'",
        "fits = f16",
        "[[rule]]\nname = 'x'\nalow = true",
        "[[rule]]\nname = 'x'\nallow = ['nna']",
        "[[rule]]\nname = 'x'\natol = -1",
        "[[rule]]",
    ],
)
def test_a_mistake_gives_its_line(tmp_path, config, mistake):
    config.write_text(f"threads = 1\n\n{mistake}\n")
    found = scan(save(tmp_path / "dump", {"x": FINE}), "--config", config, status=2)
    assert f"numcheck.toml: line {3 + mistake.count(chr(10))}:" in messages(found)


def test_it_is_an_input(tmp_path, config):
    assert (
        run(
            "scan", save(tmp_path / "dump", {"x": FINE}), "--config", config, "-o", config
        ).returncode
        == 2
    )
    assert config.read_text() == CONFIG
