import os
import random
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import FINE, INF, NAN, ls, messages, names, run, save, scan

LAYERS = ["wte", *(f"h.{i}.{part}" for i in range(12) for part in ("ln", "attn", "mlp")), "head"]
# Bad from h.2.mlp on. In alphabetical order h.10 would come first.
BLOWN = {name: NAN if i >= LAYERS.index("h.2.mlp") else FINE for i, name in enumerate(LAYERS)}


def answer(found):
    return found["first_abnormal"]["name"], found["order"], found["order_certain"]


def test_one_name_from_any_container(tmp_path):
    save(tmp_path / "a", {"step5/fc": FINE})
    for folder in "bc":
        (tmp_path / folder).mkdir()
    np.savez(tmp_path / "b" / "acts_step5.npz", fc=FINE)
    with h5py.File(tmp_path / "c" / "acts.h5", "w") as file:
        file["step/5/fc"] = FINE
    for folder in "abc":
        assert [(t["name"], t["batch"]) for t in ls(tmp_path / folder)["tensors"]] == [("fc", 5)]


def test_containers_of_different_stems_keep_them(tmp_path):
    np.savez(tmp_path / "enc.npz", fc=FINE)
    np.savez(tmp_path / "dec.npz", fc=FINE)
    assert sorted(names(ls(tmp_path))) == ["dec/fc", "enc/fc"]


def test_several_paths_are_parts_of_their_parent(tmp_path):
    save(tmp_path, {f"step_{i}/fc": FINE for i in (10, 2, 3)})
    found = ls("step_10", "./step_2/", "step_2/fc.npy", cwd=tmp_path)
    assert [(t["name"], t["batch"]) for t in found["tensors"]] == [("fc", 2), ("fc", 10)]


def test_links_are_followed_once(tmp_path):
    dump = save(tmp_path / "dump", {"step_1/fc": FINE})
    save(tmp_path / "elsewhere", {"fc": NAN})
    (dump / "latest").symlink_to("step_1")
    (dump / "step_1" / "loop").symlink_to("..")
    (dump / "step_2").symlink_to("../elsewhere")
    assert [t["batch"] for t in scan(dump, status=1)["tensors"]] == [1, 2]


def test_two_tensors_with_one_identity(tmp_path):
    save(tmp_path, {"step_1/fc": FINE, "step_01/fc": NAN})
    found = scan(tmp_path, status=2)
    assert "same name" in messages(found)
    assert found["summary"]["abnormal"] == 1


def test_times_give_the_order_of_a_plain_hook(tmp_path):
    assert answer(scan(save(tmp_path, BLOWN), status=1)) == ("h.2.mlp", "mtime", True)


@pytest.mark.parametrize("how", ["sorted", "shuffled", "one time", "copytree", "cp -r"])
def test_a_copy_that_lost_its_times_is_a_guess(tmp_path, how):
    source, copy = save(tmp_path / "a", BLOWN), tmp_path / "b"
    if how == "cp -r":
        # What GNU cp leaves: the order of creation, microseconds apart.
        save(copy, BLOWN, gap_ms=0.03)
    elif how == "copytree":
        shutil.copytree(source, copy, copy_function=shutil.copy)
    else:
        order = (
            random.Random(0).sample(LAYERS, len(LAYERS)) if how == "shuffled" else sorted(LAYERS)
        )
        save(copy, {name: BLOWN[name] for name in order}, gap_ms=0 if how == "one time" else 10)
    assert not scan(copy, status=1)["order_certain"]
    assert "is a guess" in run("scan", copy).stdout


@pytest.mark.parametrize("computing_us", [0, 200])
def test_a_slow_copy_shows_no_pause_between_layers(tmp_path, computing_us):
    when = 1_700_000_000_000_000_000
    for name in (f"{layer}.{role}" for layer in LAYERS for role in ("input", "output")):
        np.save(tmp_path / f"{name}.npy", FINE)
        when += 1000 * (200 + computing_us * name.endswith("input"))
        os.utime(tmp_path / f"{name}.npy", ns=(when, when))
    assert ls(tmp_path)["order_certain"] == bool(computing_us)


def test_a_copy_that_kept_its_times_is_certain(tmp_path):
    subprocess.run(["cp", "-a", save(tmp_path / "a", BLOWN), tmp_path / "b"], check=True)
    assert answer(scan(tmp_path / "b", status=1)) == ("h.2.mlp", "mtime", True)


@pytest.mark.parametrize(("tied", "certain"), [("h.3.ln", False), ("h.7.ln", True)])
def test_a_tie_matters_only_at_the_first_finding(tmp_path, tied, certain):
    save(tmp_path, BLOWN)
    when = (tmp_path / f"{LAYERS[LAYERS.index(tied) - 1]}.npy").stat().st_mtime_ns
    os.utime(tmp_path / f"{tied}.npy", ns=(when, when))
    assert answer(scan(tmp_path, status=1)) == ("h.2.mlp", "mtime", certain)


def test_positions_beat_times_and_count_calls(tmp_path):
    save(tmp_path, {"0010_act": NAN, "0002_act": FINE, "0009_fc": INF, "0001_z": FINE})
    found = scan(tmp_path, status=1)
    assert [(t["name"], t["call"]) for t in found["tensors"]] == [
        ("z", 0),
        ("act", 0),
        ("fc", 0),
        ("act", 1),
    ]
    assert answer(found) == ("fc", "index", True)


def test_layer_numbers_are_not_positions(tmp_path):
    layers = ["0_query", "0_mlp", "1_query", "1_mlp"]
    assert names(ls(save(tmp_path, dict.fromkeys(layers, FINE)))) == layers


def test_npz_order_unless_it_is_sorted(tmp_path):
    np.savez(tmp_path / "a.npz", **BLOWN)
    assert answer(scan(tmp_path, status=1)) == ("h.2.mlp", "container", True)
    np.savez(tmp_path / "a.npz", **dict(sorted(BLOWN.items())))
    assert answer(scan(tmp_path, status=1)) == ("h.2.mlp", "name", False)


@pytest.mark.parametrize(("tracked", "order"), [(True, "container"), (False, "address")])
def test_hdf5_order(tmp_path, tracked, order):
    with h5py.File(tmp_path / "a.h5", "w", track_order=tracked) as file:
        file.update(BLOWN)
    assert answer(scan(tmp_path, status=1)) == ("h.2.mlp", order, tracked)


def test_without_an_order_the_frame_that_made_the_value_is_preferred(tmp_path):
    arrays = {"a.input": NAN, "a.output": NAN, "m.input": FINE, "m.output": NAN}
    arrays |= {"m.z.input": FINE, "m.z.output": NAN}
    save_file(arrays, tmp_path / "a.safetensors")
    found = scan(tmp_path, status=1)
    assert answer(found) == ("m.z.output", "name", False)
    assert found["first_abnormal"]["cause"] == "created"


def test_parameter_gradients_are_read_in_reverse(tmp_path):
    np.savez(
        tmp_path / "a.npz",
        **{f"{name}.weight.grad": NAN if i <= 5 else FINE for i, name in enumerate(LAYERS)},
    )
    assert answer(scan(tmp_path, status=1)) == (f"{LAYERS[5]}.weight.grad", "container", False)


def test_gradients_from_backward_hooks_descend(tmp_path):
    forward = {f"{name}.output": FINE for name in LAYERS}
    backward = {
        f"{name}.grad_input": NAN if i >= 9 else FINE for i, name in enumerate(LAYERS[::-1])
    }
    found = scan(save(tmp_path, forward | backward), status=1)
    assert answer(found) == (f"{LAYERS[-10]}.grad_input", "mtime", True)


def test_an_overwritten_layer_is_suspected(tmp_path):
    found = scan(save(tmp_path, {"z": FINE, "relu": NAN, "fc": FINE, "b": FINE}), status=1)
    assert "called twice" in found["notes"][0]


def test_order_can_be_forced(tmp_path):
    save(tmp_path, {"b": NAN, "a": NAN})
    assert answer(scan(tmp_path, "--order", "name", status=1)) == ("a", "name", False)
    assert "no such evidence" in messages(scan(tmp_path, "--order", "index", status=2))


def test_positions_order_the_stages_of_a_pipeline(tmp_path):
    save(tmp_path, {"rank0/0_a": FINE, "rank0/1_b": NAN, "rank1/2_c": NAN})
    assert answer(scan(tmp_path, status=1)) == ("b", "index", True)


def test_a_shared_position_is_a_guess(tmp_path):
    save(tmp_path, {"0-y": NAN, "0-x": NAN})
    assert not scan(tmp_path, "--pattern", "{index}-{layer}.npy", status=1)["order_certain"]


def test_one_sorted_batch_is_a_guess(tmp_path):
    np.savez(tmp_path / "step1.npz", z=FINE, m=FINE, a=FINE)
    np.savez(tmp_path / "step2.npz", a=NAN, m=NAN, z=NAN)
    assert not scan(tmp_path, status=1)["order_certain"]


def test_a_u_net_runs_a_stack_backwards(tmp_path):
    layers = ["enc.0", "enc.1", "enc.2", "mid", "dec.2", "dec.1", "dec.0"]
    save(tmp_path, dict.fromkeys(layers, NAN) | {"enc.0": FINE})
    assert answer(scan(tmp_path, status=1)) == ("enc.1", "mtime", False)


def test_a_lone_step_folder_keeps_its_batch(tmp_path):
    assert ls(save(tmp_path / "step_2", {"fc": FINE}))["tensors"][0]["batch"] == 2
