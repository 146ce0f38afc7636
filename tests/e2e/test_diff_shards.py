import ml_dtypes
import numpy as np
import pytest

from tests.support import diff, messages, run, write_manifest

RNG = np.random.default_rng(0)
WHOLE = RNG.normal(size=(6, 50, 48)).astype("f4")
TERMS = [RNG.normal(size=WHOLE.shape).astype("f4") for _ in range(3)]
FUSED = [np.concatenate(np.split(WHOLE, 12, -1)[rank::4], -1) for rank in range(4)]
WAYS = {
    "columns": (np.split(WHOLE, 4, -1), {"how": "concat", "axis": 2, "parts": 1}),
    "uneven": (np.array_split(WHOLE, 4, 1), {"how": "concat", "axis": 1, "parts": 1}),
    "fused": (FUSED, {"how": "concat", "axis": 2, "parts": 3}),
    "terms": ([*TERMS, WHOLE - sum(TERMS)], {"how": "sum"}),
    "copies": ([WHOLE] * 4, {"how": "replica"}),
}


def write(folder, shards, whole=None, save=np.savez):
    for side in ("ref", "new"):
        (folder / side).mkdir(exist_ok=True)
    np.savez(folder / "ref/x.npz", **(whole or dict.fromkeys(shards, WHOLE)))
    for rank in range(4):
        save(folder / f"new/x_rank{rank}.npz", **{name: x[rank] for name, x in shards.items()})
    return folder / "ref", folder / "new"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("step", [1, -1])
def test_each_way_is_inferred_on_either_side(tmp_path, save, step):
    sides = write(tmp_path, {name: way[0] for name, way in WAYS.items()}, save=save)[::step]
    found = {pair["name"]: pair["shards"] for pair in diff(*sides)["pairs"]}
    assert found == {name: way[1] | {"basis": "inferred", "count": 4} for name, way in WAYS.items()}
    assert "5 of these inferred" in run("diff", *sides).stdout


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("factor", [1.01, 3, np.nan])
def test_the_wrong_shard_is_named(tmp_path, way, rank, factor):
    shards = list(WAYS[way][0])
    shards[rank] = shards[rank] * np.float32(factor)
    first = diff(*write(tmp_path, {"x": shards}), status=1)["first_divergent"]
    assert first["wrong_ranks"] == [rank]
    assert WAYS[way][1].items() <= first["shards"].items()


def test_bf16_terms_sum_within_their_rounding(tmp_path):
    terms = [term.astype(ml_dtypes.bfloat16) for term in WAYS["terms"][0]]
    assert diff(*write(tmp_path, {"x": terms}))["precision"]["new"] == "bf16"


def test_a_rule_beats_inference_and_is_followed_by_the_other_keys(tmp_path):
    padded = np.split(np.pad(WHOLE, [(0, 0), (0, 2), (0, 0)]).transpose(1, 0, 2), 4)
    padded[1] = padded[1] * 2
    sides = write(tmp_path, {"padded": padded, "terms": WAYS["terms"][0]})
    (tmp_path / "map.toml").write_text(
        "[[map]]\nnew = 'padded'\nshard = 0\npermute = [1, 0, 2]\nslice = ':, :50'\n"
        "[[map]]\nnew = 'terms'\nshard = 'replica'\n"
    )
    found = diff(*sides, "--map-file", tmp_path / "map.toml", status=1)
    assert (found["first_divergent"]["wrong_ranks"], found["summary"]["diverged"]) == ([1], 2)
    assert found["pairs"][1]["shards"]["basis"] == "map"


def test_a_manifest_says_how(tmp_path):
    ref, new = write(tmp_path, {"x": WAYS["columns"][0]})
    write_manifest(new, [{"file": f"x_rank{r}.npz", "key": "x", "shard": -1} for r in range(4)])
    assert diff(ref, new)["pairs"][0]["shards"]["basis"] == "metadata"


def test_one_error_lists_all_that_cannot_be_joined(tmp_path):
    odd = [WHOLE[:1, :2]] * 4
    sides = write(tmp_path, {"first": odd, "fine": [WHOLE] * 4, "second": odd})
    (tmp_path / "map.toml").write_text("[[map]]\nnew = 'absent'\nshard = 'sum'\n")
    found = diff(*sides, "--map-file", tmp_path / "map.toml", status=2)
    assert (len(found["errors"]), len(found["pairs"])) == (1, 1)
    assert all(name in messages(found) for name in ("first", "second", "absent"))


def test_a_lost_rank_is_no_match(tmp_path):
    ref, new = write(tmp_path, {"x": WAYS["columns"][0]})
    (new / "x_rank3.npz").unlink()
    assert "every rank's dump" in messages(diff(ref, new, status=2))


def test_a_lost_replica_is_no_match(tmp_path):
    ref, new = write(tmp_path, {"x": [WHOLE] * 4})
    (new / "x_rank3.npz").unlink()
    (new / "numcheck.jsonl").write_text('{"numcheck_manifest": 1, "world_size": 4}')
    assert "lacks rank 3" in messages(diff(ref, new, status=2))
    diff(ref, new, "--ignore-missing")


@pytest.mark.parametrize(
    ("way", "rule"), [("columns", -1), ("terms", "sum"), ("copies", "replica")]
)
@pytest.mark.parametrize(("lacking", "holders"), [([3], "ranks 0-2"), ([0, 2, 3], "rank 1")])
def test_a_rule_for_what_some_ranks_lack_is_noted(tmp_path, way, rule, lacking, holders):
    ref, new = write(tmp_path, {"x": WAYS[way][0], "y": [WHOLE] * 4})
    (tmp_path / "map.toml").write_text(f"[[map]]\nnew = 'x'\nshard = {rule!r}\n")
    flags = ["--map-file", tmp_path / "map.toml"]
    assert "only some ranks" not in str(diff(ref, new, *flags)["notes"])
    for rank in lacking:
        np.savez(new / f"x_rank{rank}.npz", y=WHOLE)
    found = diff(ref, new, *flags, status=0 if way == "copies" else 1)
    assert f"x on {holders} of 4" in str(found["notes"])


def test_a_sum_with_one_large_term(tmp_path):
    small = [term / 50 for term in TERMS]
    diff(*write(tmp_path, {"x": [WHOLE - sum(small), *small]}))


def test_a_noisy_replica_does_not_hide_a_corrupt_one(tmp_path):
    whole = np.tile(WHOLE, (20, 1, 1))
    copies = [(whole * (1 + 6e-3 * RNG.normal(size=whole.shape))), whole.copy(), whole, whole]
    copies[1][3, 4, 5] += 2.5
    shards = {"x": [copy.astype(ml_dtypes.bfloat16) for copy in copies]}
    first = diff(*write(tmp_path, shards, {"x": whole}), status=1)["first_divergent"]
    assert first["wrong_ranks"] == [1]


@pytest.mark.parametrize(("dtype", "base"), [("i8", 2**55), ("i8", -(2**62)), ("u8", 2**63)])
def test_integer_terms_sum_exactly(tmp_path, dtype, base):
    terms = [np.full(8, value, dtype) for value in (base, 1, 2, 0)]
    (tmp_path / "map.toml").write_text("[[map]]\nnew = 'x'\nshard = 'sum'\n")
    for whole, status in ((sum(terms), 0), (terms[0], 1)):
        sides = write(tmp_path, {"x": terms}, {"x": whole})
        diff(*sides, "--map-file", tmp_path / "map.toml", status=status)


def test_one_device_that_calls_itself_rank_0_faces_any_group(tmp_path):
    ref, new = write(tmp_path, {"x": [WHOLE, WHOLE, *np.split(WHOLE, 2)]})
    (ref / "x.npz").rename(ref / "x_rank0.npz")
    assert diff(ref, new, "--ranks", "2-3")["pairs"][0]["shards"]["how"] == "concat"
