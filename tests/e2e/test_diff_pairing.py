import itertools
import os
import shlex

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.toy_model import compare, pair_of, toy_run
from tests.support import FINE, diff, messages, run, save

RNG = np.random.default_rng(7)


def write_hdf5(path, x, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=x, **options)


LAYOUTS = {
    "x.npy": np.save,
    "fortran/x.npy": lambda path, x: np.save(path, np.asfortranarray(x).astype(">f8")),
    "deflated.npz": lambda path, x: np.savez_compressed(path, x=x),
    "deflated_fortran.npz": lambda path, x: np.savez_compressed(path, x=np.asfortranarray(x)),
    "rows.h5": lambda path, x: write_hdf5(path, x, chunks=(1, 7, x.shape[2]), compression="lzf"),
    "columns.h5": lambda path, x: write_hdf5(path, x.astype("f2"), chunks=(*x.shape[:2], 5)),
    "a.safetensors": lambda path, x: save_file({"x": x}, path),
    "x.f32": lambda path, x: x.tofile(path),
}


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    """An array too large for one box in every layout, and the same with one element changed."""
    root = tmp_path_factory.mktemp("layouts")
    x = (np.arange(3 * 900 * 1001, dtype="f4") % 1999).reshape(3, 900, 1001)
    for side in ("ref", "new"):
        (root / side / "fortran").mkdir(parents=True)
        for name, write in LAYOUTS.items():
            write(root / side / name, x)
        x[2, 611, 17] += 3
    return root


@pytest.mark.parametrize(("one", "two"), list(itertools.product(LAYOUTS, repeat=2)))
def test_any_layout_against_any_other(layouts, one, two):
    first = diff(layouts / "ref" / one, layouts / "new" / two, "--exact", status=1)[
        "first_divergent"
    ]
    flat = one == two == "x.f32"
    assert first["worst_index"] == ([(2 * 900 + 611) * 1001 + 17] if flat else [2, 611, 17])
    assert (first["max_abs"], first["new_value"] - first["ref_value"]) == (3, 3)
    assert first["rel_l1"] == pytest.approx(3 / (np.arange(3 * 900 * 1001) % 1999).sum(), rel=1e-4)


def test_slashes_dots_lone_batches_and_raw_hints(tmp_path):
    save(tmp_path / "a", {"step_3/enc/fc": FINE, "step_3/x": FINE})
    save(tmp_path / "b", {"iter9/enc.fc": FINE})
    FINE.tofile(tmp_path / "b" / "iter9" / "x_f32_2x2.bin")
    assert diff(tmp_path / "a", tmp_path / "b")["summary"]["identical"] == 2


def test_batches_ranks_and_calls_stay_apart(tmp_path):
    arrays = {
        f"step{b}/rank{r}/{c}_x": FINE + 4 * b + 2 * r + c
        for b in (0, 1)
        for r in (0, 1)
        for c in (0, 1)
    }
    first = compare(tmp_path, arrays, arrays | {"step1/rank0/1_x": FINE}, status=1)[
        "first_divergent"
    ]
    assert (first["batch"], first["rank"], first["call"]) == (1, 0, 1)


def test_two_files_of_one_tensor_always_pair(tmp_path):
    save(tmp_path, {"a": FINE, "b": FINE})
    assert diff(tmp_path / "a.npy", tmp_path / "b.npy")["pairs"][0]["new_name"] == "b"


def test_unpaired_tensors_are_always_listed(tmp_path):
    paths = pair_of(tmp_path, {"x": FINE}, {"x": FINE, "y": FINE})
    for flags, status, word in [([], 1, "unpaired"), (["--ignore-missing"], 0, "match")]:
        found = diff(*paths, *flags, status=status)
        assert (found["status"], found["only_in_ref"]) == (word, [])
        assert found["only_in_new"] == [{"name": "y", "batch": None, "rank": None, "call": 0}]
        assert "only in NEW: 1\n  y\n" in run("diff", *paths, *flags).stdout
    assert not diff(*paths, "--exclude", "y")["complete"]


def test_comparing_nothing_is_trouble(tmp_path):
    paths = pair_of(tmp_path, {"a": FINE, "b": FINE}, {"c": FINE, "d": FINE})
    assert "nothing to compare" in messages(diff(*paths, "--ignore-missing", status=2))
    assert "nothing to compare" in messages(diff(paths[0], paths[0], "--include", "z", status=2))
    assert len(diff(*paths, "--pair", "order")["pairs"]) == 2


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: "model." + name,
        lambda name: name.replace("h.", "layers."),
        lambda name: "module." + name.replace("h.", "blocks_").replace("fc", "mlp.dense"),
        lambda name: name + "_out",
    ],
)
def test_the_suggested_map_pairs_everything(tmp_path, rename):
    paths = pair_of(tmp_path, toy_run(), {rename(name): array for name, array in toy_run().items()})
    [line] = [line for line in run("diff", *paths).stdout.splitlines() if "--map" in line]
    flags = shlex.split(line[line.index("--map") :])
    assert diff(*paths, *flags)["summary"]["identical"] == 31


def test_maps_with_groups_and_a_filter_on_one_name(tmp_path):
    paths = pair_of(tmp_path, {"h.0.q": FINE, "h.1.q": FINE}, {"q_0": FINE, "q_1": -FINE})
    for replacement in (r"h.\1.q", "h.$1.q"):
        assert (
            len(diff(*paths, "--map", r"q_(\d+)=" + replacement, "--include", "h.0.*")["pairs"])
            == 1
        )
    assert "both pair" in messages(diff(*paths, "--map", r"q_\d=h.0.q", status=2))
    for bad in ("no equals sign", "(=x", r"q=\2"):
        assert "--map" in messages(diff(*paths, "--map", bad, status=2))


MAP = r"""
[[map]]
new = 'conv'
permute = [0, 3, 1, 2]

[[map]]
new = '(.*)\.qkv'
ref = '\1.q'
slice = "..., :4"
scale = 0.5

[[map]]
new = '(.*)\.qkv'
ref = '\1.k'
slice = "..., 4:8"

[[map]]
new = 'logits'
ref_slice = ":, :-3"
atol = 0.2
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_map_file(tmp_path, ending):
    conv, qkv, logits = (
        RNG.normal(size=(2, 3, 4, 5)),
        RNG.normal(size=(2, 6, 8)),
        RNG.normal(size=(2, 13)),
    )
    ref = {"conv": conv, "a.q": qkv[..., :4] / 2, "a.k": qkv[..., 4:], "logits": logits}
    new = {"conv": conv.transpose(0, 2, 3, 1).copy(), "a.qkv": qkv, "logits": logits[:, :10] + 0.1}
    (tmp_path / "map.toml").write_bytes(("\ufeff" + MAP.replace("\n", ending)).encode())
    found = compare(tmp_path, ref, new, "--map-file", tmp_path / "map.toml", status=0)
    assert [pair["verdict"] for pair in found["pairs"]] == ["identical"] * 3 + ["close"]
    new["conv"][1, 2, 3, 0] += 1
    found = compare(tmp_path, ref, new, "--map-file", tmp_path / "map.toml", status=1)
    assert found["first_divergent"]["worst_index"] == [1, 0, 2, 3]


def test_a_map_file_of_plain_renames(tmp_path):
    (tmp_path / "names.txt").write_text("# ours to theirs\n\n^b$ = a\n")
    compare(
        tmp_path,
        {"a": FINE, "c": FINE},
        {"b": FINE, "c": FINE},
        "--map-file",
        tmp_path / "names.txt",
        status=0,
    )


@pytest.mark.parametrize(
    "line", ["permut = [1, 0]", "permute = [1, 1]", 'slice = "::2"', "scale = 'two'", "ref = x"]
)
def test_a_mistake_in_a_map_file_gives_its_line(tmp_path, line):
    (tmp_path / "map.toml").write_text(f"[[map]]\nnew = 'x'\n{line}\n")
    assert "line 3" in messages(
        compare(tmp_path, FINE, FINE, "--map-file", tmp_path / "map.toml", status=2)
    )


@pytest.mark.parametrize("side", "ab")
def test_an_unreadable_tensor_is_an_error_and_the_rest_is_compared(tmp_path, side):
    save(tmp_path / "a", {"x": FINE, "y": FINE})
    save(tmp_path / "b", {"x": -FINE, "y": FINE})
    os.truncate(tmp_path / side / "y.npy", 130)
    found = diff(tmp_path / "a", tmp_path / "b", status=2)
    assert [error["file"] for error in found["errors"]] == [str(tmp_path / side / "y.npy")]
    assert (found["first_divergent"]["name"], found["only_in_ref"], found["only_in_new"]) == (
        "x",
        [],
        [],
    )


def test_a_damaged_stream_is_blamed_on_its_own_side(tmp_path):
    for name in ("a.npz", "b.npz"):
        np.savez_compressed(tmp_path / name, x=np.random.default_rng(0).random(9000))
    data = bytearray((tmp_path / "b.npz").read_bytes())
    data[30000] ^= 0x10
    (tmp_path / "b.npz").write_bytes(data)
    for sides in (["a.npz", "b.npz"], ["b.npz", "a.npz"]):
        assert diff(*sides, status=2, cwd=tmp_path)["errors"][0]["file"] == "b.npz"
