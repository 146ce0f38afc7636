"""NaN in padded rows and in a cache's unused slots passes, until it reaches a real token."""

import h5py
import numpy as np
import pytest

from tests.support import by_name, messages, names, run, save, scan, write_manifest

RIGHT = np.arange(6) < np.array([[6], [4], [3]])
LEFT = RIGHT[:, ::-1]


def values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def padded(keep=RIGHT, width=8, fill=np.nan):
    return np.where(keep[..., None], values(*keep.shape, width), np.float32(fill))


def spoiled(array, *position, fill=np.nan):
    array = array.copy()
    array[position] = fill
    return array


def dump(folder, tensors):
    return save(folder, {f"{i:03}_{name}": each for i, (name, each) in enumerate(tensors.items())})


def allowed(report):
    return [tensor["name"] for tensor in report["tensors"] if tensor["allowed"]]


def heads(x):
    return x.reshape(3, 6, 2, 4)


LAYOUTS = {
    "plain": lambda x: x,
    "tokens first": lambda x: x.transpose(1, 0, 2).copy(),
    "flat": lambda x: x.reshape(18, 8),
    "flat heads": lambda x: x.reshape(18, 2, 4),
    "heads last": heads,
    "heads first": lambda x: heads(x).transpose(0, 2, 1, 3).copy(),
    "heads folded": lambda x: heads(x).transpose(0, 2, 1, 3).reshape(6, 6, 4),
    "channels first": lambda x: x.transpose(0, 2, 1).copy(),
    "one per token": lambda x: x[..., 0].copy(),
    "fortran": np.asfortranarray,
    "f16": lambda x: x.astype(np.float16),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_padded_rows_pass_in_each_layout(tmp_path, layout):
    form = LAYOUTS[layout]
    tensors = {f"{side}/fc.output": form(padded(keep)) for side, keep in enumerate((LEFT, RIGHT))}
    save(tmp_path, {f"step{name}": each for name, each in tensors.items()})
    save(tmp_path, {"step0/attention_mask": LEFT, "step1/attention_mask": RIGHT.astype(np.int64)})
    report = scan(tmp_path)
    assert allowed(report) == ["fc.output"] * 2
    assert any("padded rows" in note for note in report["notes"])
    save(tmp_path, {"step1/fc.output": form(spoiled(padded(), 2, 2, 0))})
    assert scan(tmp_path, status=1)["first_abnormal"]["batch"] == 1


@pytest.mark.parametrize("flags", [[], ["--fail-fast"]])
def test_the_layer_that_lets_it_in_is_the_answer(tmp_path, flags):
    x = padded(LEFT)
    mixed = np.where(LEFT[..., None], x + (x * LEFT[..., None]).sum(1, keepdims=True), x)
    tensors = {"attn.output": x, "pool.input": x, "pool.output": mixed, "head.output": mixed}
    # The recorder lists a model's own inputs last.
    dump(tmp_path, tensors | {"input.attention_mask": LEFT})
    report = scan(tmp_path, *flags, status=1)
    first = report["first_abnormal"]
    assert (first["name"], first["cause"]) == ("pool.output", "created")
    assert first["first_bad_index"] == np.argwhere(np.isnan(mixed) & LEFT[..., None])[0].tolist()
    assert ("head.output" in names(report)) == (not flags)
    advice = "pool.input held NaN only in padded rows, and this layer lets it into real tokens"
    assert advice in run("scan", tmp_path, *flags).stdout


def test_a_fault_of_its_own_is_not_put_down_to_padding(tmp_path):
    tensors = {"attention_mask": RIGHT, "attn.output": padded(), "fc.input": values(3, 6, 8)}
    dump(tmp_path, tensors | {"fc.output": spoiled(values(3, 6, 8), 0, 0, 0)})
    assert "created here" in run("scan", tmp_path).stdout


def test_fail_fast_goes_past_harmless_batches_and_stops_at_the_fault(tmp_path):
    for step in range(12):
        dump(tmp_path / f"step{step}", {"fc.output": padded(), "attention_mask": RIGHT})
    assert scan(tmp_path, "--fail-fast")["complete"]
    dump(tmp_path / "step4", {"fc.output": spoiled(padded(), 0, 1, 2)})
    report = scan(tmp_path, "--fail-fast", status=1)
    assert report["first_abnormal"]["batch"] == report["tensors"][-1]["batch"] == 4


def test_each_flaw_is_judged_by_itself(tmp_path):
    dump(tmp_path, {"attention_mask": RIGHT, "fc.output": spoiled(padded(), 2, 0, 1, fill=np.inf)})
    first = scan(tmp_path, status=1)["first_abnormal"]
    assert (first["findings"], first["allowed"]) == (["+inf"], ["nan"])
    assert first["first_bad_index"] == [2, 0, 1]


def test_each_rank_has_its_own_mask(tmp_path):
    for rank, keep in enumerate((LEFT, RIGHT)):
        dump(tmp_path / f"rank{rank}", {"attention_mask": keep, "fc.output": padded(keep)})
    scan(tmp_path)
    dump(tmp_path / "rank1", {"attention_mask": RIGHT, "fc.output": padded(LEFT)})
    assert scan(tmp_path, "--fail-fast", status=1)["first_abnormal"]["rank"] == 1


SQUARE = np.arange(4) < np.array([[4], [4], [2], [1]])


@pytest.mark.parametrize(
    ("keep", "name", "array"),
    [
        (RIGHT, "fc.weight", padded().reshape(18, 8)),
        (RIGHT, "fc.weight.grad", padded().reshape(18, 8)),
        # Token 3 of sequence 1, where the tokens come first.
        (SQUARE, "fc.output", spoiled(values(4, 4, 8), 3, 1)),
        # Channel 5 of a real token, where the channels come first.
        (RIGHT, "conv.output", spoiled(values(3, 6, 6), 1, 5, 0)),
        (RIGHT, "fc.output", np.where(RIGHT[:, None], values(3, 6, 6), np.nan)),
        (RIGHT, "pooler.output", spoiled(values(3, 6), 1, 5)),
        (RIGHT, "fc.output", padded()[:, 1:]),
        # A decoding step, with as many heads as the mask has tokens.
        (LEFT, "attn.query", spoiled(values(3, 6, 1, 8), 2, 0)),
        (RIGHT, "attn.probs", spoiled(values(3, 2, 6, 6), 1, 0, 0, 5)),
    ],
)
def test_what_only_looks_like_padding_stays_a_finding(tmp_path, keep, name, array):
    dump(tmp_path, {"attention_mask": keep, name: array})
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == name


@pytest.mark.parametrize(
    ("others", "array"),
    [
        ({"embed.output": values(6, 3, 8)}, spoiled(values(18, 8), 15)),
        (
            {"encoder.output": padded(), "decoder.output": values(3, 6, 8)},
            spoiled(values(3, 6, 8), 2, 5),
        ),
    ],
)
def test_other_tensors_show_that_the_rows_may_be_other_tokens(tmp_path, others, array):
    dump(tmp_path, {"attention_mask": RIGHT} | others | {"head.output": array})
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "head.output"
    scan(tmp_path, "--include", "attention_mask", "--include", "head.*")


@pytest.mark.parametrize(("keep", "width"), [(SQUARE, 8), (RIGHT, 6)])
def test_nan_in_exactly_the_padded_rows_settles_an_ambiguous_shape(tmp_path, keep, width):
    dump(tmp_path, {"attention_mask": keep, "fc.output": padded(keep, width)})
    assert allowed(scan(tmp_path)) == ["fc.output"]


def test_scores_may_be_bad_for_padded_queries_and_keys(tmp_path):
    x = padded()[:, None]
    scores = x @ x.swapaxes(-1, -2)
    dump(tmp_path, {"attention_mask": RIGHT, "attn.scores": scores})
    assert allowed(scan(tmp_path)) == ["attn.scores"]
    dump(tmp_path, {"attention_mask": RIGHT, "attn.scores": spoiled(scores, 2, 0, 1, 2)})
    assert scan(tmp_path, status=1)["first_abnormal"]["first_bad_index"] == [2, 0, 1, 2]


def test_a_mask_of_queries_and_keys(tmp_path):
    sees = (np.tri(6, dtype=bool) & LEFT[:, None])[:, None]
    for mask, status in ((sees, 0), (np.where(sees, 0, -np.inf), 0), (~sees, 1)):
        scan(dump(tmp_path, {"attention_mask": mask, "fc.output": padded(LEFT)}), status=status)
    # Read the other way round, the flags would hide the first token.
    hides = np.broadcast_to(~np.tri(6, dtype=bool), (3, 1, 6, 6))
    dump(tmp_path, {"attention_mask": hides, "fc.output": spoiled(values(3, 6, 8), 0, 0)})
    scan(tmp_path, status=1)


def test_the_mask_flag_and_filters(tmp_path):
    dump(tmp_path, {"keep": RIGHT, "attention_mask": LEFT, "fc.output": padded()})
    scan(tmp_path, status=1)
    scan(tmp_path, "--mask", "keep")
    scan(tmp_path, "--mask", "none", status=1)
    assert "names no tensor" in messages(scan(tmp_path, "--mask", "kept", status=2))
    dump(tmp_path, {"keep": RIGHT, "attention_mask": RIGHT})
    scan(tmp_path, "--exclude", "keep")
    scan(tmp_path, "--include", "fc.*", status=1)


def test_a_tensor_of_many_pieces(tmp_path):
    x = padded(LEFT, 1 << 15)
    for real, status in ((1, 0), (np.nan, 1)):
        x[2, 4, 30000] = real
        with h5py.File(tmp_path / "dump.h5", "w") as file:
            file["attention_mask"] = LEFT.astype(np.int8)
            file.create_dataset("fc.output", data=x, chunks=(1, 4, 5000))
        tensor = by_name(scan(tmp_path, status=status))["fc.output"]
    assert tensor["first_bad_index"] == [2, 4, 30000]


def test_a_chain_and_bare_statistics_are_not_excused(tmp_path):
    save(tmp_path, {"attention_mask": RIGHT, "x": padded()})
    counts = {"nan": 40, "pos_inf": 0, "neg_inf": 0}
    lines = [{"file": "attention_mask.npy"}, {"file": "x.npy", "chain": 0, "op": "div"}]
    write_manifest(tmp_path, [*lines, {"name": "y", "shape": [3, 6, 8], "stats": counts}])
    assert allowed(scan(tmp_path, status=1)) == []


def cache(written, slots=16, kv_heads=2):
    """As np.empty may leave it: NaN here and there in the slots that were not written."""
    array = values(3, kv_heads, slots, 8)
    unused = np.arange(slots) >= np.reshape(written, (-1, 1, 1))
    return np.where(unused[..., None] & (array > 1), np.nan, array)


@pytest.mark.parametrize(
    ("evidence", "written"),
    [
        ({"cache_position": np.array([4])}, 5),
        ({"input_pos": np.arange(5)}, 5),
        ({"attention_mask": np.ones((3, 5), bool)}, 5),
        ({"attention_mask": np.tile(np.arange(16) < 5, (3, 1))}, 5),
        ({"attention_mask": np.tile(np.tri(5, 16, dtype=bool), (3, 1, 1, 1))}, 5),
        ({"cache_seqlens": np.array([3, 9, 5])}, [3, 9, 5]),
        ({"attn.output": values(3, 5, 16)}, 5),
    ],
)
def test_unused_slots_of_a_cache(tmp_path, evidence, written):
    report = scan(dump(tmp_path, {"attn.k_cache": cache(written)} | evidence))
    assert allowed(report) == ["attn.k_cache"]
    assert any("slots" in note for note in report["notes"])
    dump(tmp_path, {"attn.k_cache": spoiled(cache(written), 2, 1, 4, 7)})
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "attn.k_cache"


def test_unused_slots_that_reach_a_token(tmp_path):
    v = cache(5)
    out = (np.tri(5, 16, dtype=np.float32) @ v).transpose(0, 2, 1, 3).reshape(3, 5, 16)
    dump(tmp_path, {"cache_position": np.arange(5), "attn.v_cache": v, "attn.output": out})
    assert scan(tmp_path, status=1)["first_abnormal"]["name"] == "attn.output"
    assert "attn.v_cache held NaN only in unused slots" in run("scan", tmp_path).stdout


def test_a_cache_that_is_all_nan_after_its_tokens(tmp_path):
    tail = spoiled(values(3, 2, 16, 8), ..., slice(7, None), slice(None))
    dump(tmp_path / "step9", {"k_cache": tail, "attn.output": values(3, 1, 16)})
    assert allowed(scan(tmp_path)) == ["k_cache"]
    scan(tmp_path, "--include", "k_cache", status=1)


AT_5 = {"cache_position": np.array([4])}


@pytest.mark.parametrize(
    "tensors",
    [
        {"k_cache": cache(5)},
        {"k_cache": cache(5), "attn.output": values(3, 1, 16)},
        {"hidden": cache(5)} | AT_5,
        {"cross_attn.k_cache": cache(5)} | AT_5,
        {"k_cache": cache(5), "block_table": np.array([[2, 0]])} | AT_5,
        # A cache that grows, with more heads than tokens, and NaN in a late head.
        {"k_cache": spoiled(values(3, 32, 5, 8), 0, 20, 1)} | AT_5,
        {"k_cache": spoiled(values(3, 5, 32, 8), 0, 1, 20)} | AT_5,
        {"k_cache": spoiled(values(3, 32, 16, 8), 0, 20, 1)} | AT_5,
    ],
)
def test_a_cache_in_doubt_stays_a_finding(tmp_path, tensors):
    assert allowed(scan(dump(tmp_path, tensors), status=1)) == []


@pytest.mark.parametrize("evidence", [{}, {"attention_mask": np.ones((3, 4), bool)}])
def test_a_cache_that_grows_has_no_unused_slots(tmp_path, evidence):
    for step in range(3):
        keys = values(3, 2, 40 + 4 * step, 8)
        keys[:, :, 44:] = np.nan
        dump(tmp_path / f"step{step}", {"k_cache": keys, "fc.output": values(3, 4, 16)} | evidence)
    assert allowed(scan(tmp_path, status=1)) == []


@pytest.mark.parametrize("batches", [1, 3])
@pytest.mark.parametrize("slot", [8, 30])
def test_a_dump_may_begin_after_the_prompt(tmp_path, batches, slot):
    keys = spoiled(values(3, 2, 40, 8), 1, 1, slot, 1, fill=np.inf)
    for step in range(batches):
        dump(tmp_path / f"step{step}", {"k_cache": keys, "fc.output": values(3, 8, 16)})
    assert allowed(scan(tmp_path, status=1)) == []


@pytest.mark.parametrize(
    ("step", "tokens"),
    [({"attn.output": values(3, 4, 16)}, 4), ({"k": values(3, 3, 2, 8)}, 3), ({}, 1)],
)
def test_cache_seqlens_leaves_out_the_newest_tokens(tmp_path, step, tokens):
    for name, slot, status in (
        ("k_cache", 4 + tokens, 1),
        ("k_cache", 5 + tokens, 0),
        ("attn.input.k_cache", 5, 0),
    ):
        keys = spoiled(values(3, 16, 2, 8), 1, slot, 1, 3, fill=np.inf)
        tensors = {"cache_seqlens": np.array([3, 5, 4]), name: keys} | step
        scan(dump(tmp_path / f"{name}-{slot}", tensors), status=status)


def test_a_whole_tail_shows_that_cache_seqlens_has_the_newest_tokens(tmp_path):
    tail = spoiled(values(3, 16, 2, 8), slice(None), slice(5, None))
    tensors = {"cache_seqlens": np.full(3, 5), "k_cache": tail, "attn.output": values(3, 1, 16)}
    assert allowed(scan(dump(tmp_path, tensors))) == ["k_cache"]
    dump(tmp_path, tensors | {"attn.output": values(3, 1, 16) * np.nan})
    assert allowed(scan(tmp_path, status=1)) == []


@pytest.mark.parametrize(
    ("name", "shape", "status"),
    [
        ("tower.stem.output", (3, 6, 8, 8), 1),
        ("tower.attn.q", (3, 6, 49, 4), 1),
        ("vision_model.attn.q", (3, 6, 2, 4), 1),
        ("vision_model.fc.output", (3, 6, 8), 1),
        ("attn.q", (3, 6, 2, 4), 0),
    ],
)
def test_the_channels_and_heads_of_an_image_are_not_tokens(tmp_path, name, shape, status):
    text = {"attention_mask": RIGHT, "embed.output": values(3, 6, 8)}
    scan(dump(tmp_path, text | {name: spoiled(values(*shape), 1, 5)}), status=status)
