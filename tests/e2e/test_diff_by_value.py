"""Ports that share no name with their reference, and what `diff` makes of them with no map."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.ported import (
    BUGS,
    TOKENS,
    forward,
    numbered,
    port_name,
    rearranged,
    renamed,
    saved,
    split_heads,
)
from tests.support import diff, messages, run, write_manifest

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
STYLES = [renamed, numbered, rearranged]


def pairs_of(report):
    return {pair["name"]: pair["new_name"] for pair in report["pairs"]}


def culprit(report):
    return report["first_divergent"]["name"]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_healthy_port_gets_every_true_pair_and_no_other(tmp_path, dtype):
    ref = forward()
    report = diff(*saved(tmp_path, ref, renamed(forward(dtype=dtype, products=True))))
    assert pairs_of(report) == {name: port_name(name) for name in ref}
    assert {pair["paired_by"] for pair in report["pairs"]} == {"value"}
    assert all(lone["name"].endswith("product") for lone in report["only_in_new"])


def test_the_report_has_a_template_for_each_layer_of_a_block(tmp_path):
    paths = saved(tmp_path, forward(6), numbered(forward(6)))
    templates = {each["name"]: each for each in diff(*paths)["templates"]}
    assert len(templates) == 11 + 3
    assert templates["layers.{n}.key"]["new_name"] == "op_{11n+3}"
    assert templates["layers.{n}.key"]["pairs"] == 6
    assert "op_{11n+3}" in run("diff", *paths).stdout


def test_fused_transposed_and_cut_tensors(tmp_path):
    ref = forward()
    report = diff(*saved(tmp_path, ref, rearranged(forward(products=True))))
    forms = {pair["name"]: pair.get("transform") for pair in report["pairs"]}
    assert set(forms) == set(ref) and report["first_different"] is None
    assert forms["layers.2.key"] == 'slice = ":, :, 96:192"'
    assert forms["layers.2.context"] == "permute = [0, 2, 1, 3], any_shape = true"
    assert forms["head"] == 'ref_slice = ":, -1:"'


def test_the_reference_may_be_the_fused_one(tmp_path):
    report = diff(*saved(tmp_path, rearranged(forward()), forward()))
    assert {pair["new_name"] for pair in report["pairs"]} == set(forward())


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("place", ["layers.0.norm1", "layers.0.out", "layers.2.value", "head"])
def test_a_bug_is_placed_even_if_it_ruins_all_after_it(tmp_path, style, bug, place):
    new = style(forward(bugs={place: BUGS[bug]}))
    assert culprit(diff(*saved(tmp_path, forward(), new), status=1)) == place


def test_a_wrong_factor_that_the_norms_hide_is_found(tmp_path):
    new = renamed(forward(bugs={"embed": BUGS["scale"]}))
    assert culprit(diff(*saved(tmp_path, forward(), new), status=1)) == "embed"


def test_two_tensors_that_changed_places_are_a_bug(tmp_path):
    ref = forward()
    swap = {"layers.1.key": lambda _: ref["layers.1.value"]}
    swap["layers.1.value"] = lambda _: ref["layers.1.key"]
    report = diff(*saved(tmp_path, ref, renamed(forward(bugs=swap))), status=1)
    assert (culprit(report), pairs_of(report)["layers.1.key"]) == ("layers.1.key", "blk1/wk")


@pytest.mark.parametrize("bug", [None, "layers.2.act"])
def test_a_product_before_its_bias_is_no_partner(tmp_path, bug):
    new = forward(bugs={bug: BUGS["scale"]}, products=True)
    new = {name: x for name, x in new.items() if not name.endswith((".query", ".up"))}
    report = diff(*saved(tmp_path, forward(), renamed(new)), status=1 if bug else 0)
    assert not [name for name in pairs_of(report).values() if name.endswith("product")]
    assert any("look-alikes" in note for note in report["notes"])
    assert bug is None or culprit(report) == bug


@pytest.mark.parametrize("bug", ["offset", "garbage"])
def test_a_second_result_counts_though_the_first_agrees(tmp_path, bug):
    def dump(change):
        hidden = forward()["final"]
        pooled = change(hidden[:, 0] @ np.random.default_rng(1).normal(size=(96, 96))).astype("f4")
        return {**forward(), "pooler.output": pooled}, hidden, pooled

    ref, hidden, pooled = dump(np.asarray)
    ref |= {"model.output[0]": hidden, "model.output[1]": pooled}
    report = diff(*saved(tmp_path, ref, renamed(dump(BUGS[bug])[0])), status=1)
    assert culprit(report) == "pooler.output"


@pytest.mark.parametrize("last", ["layers.1.sum", "layers.1.out.product"])
def test_a_port_that_stops_early_is_no_match(tmp_path, last):
    new = list(forward(products=True).items())
    new = dict(new[: [name for name, _ in new].index(last) + 1])
    new["layers.1.act.extra"] = np.random.default_rng(0).normal(size=(1, 14, 96)).astype("f4")
    if last.endswith("product"):
        del new[last]
    report = diff(*saved(tmp_path, forward(), renamed(new)), status=2)
    assert "the last result of REF, head" in messages(report) and "dump NEW's" in messages(report)


@pytest.mark.parametrize("bug", ["offset", "garbage", "nan"])
def test_logits_count_though_something_is_dumped_after_them(tmp_path, bug):
    cache = {"layers.3.key.cache": 3 + forward()["layers.3.key"]}
    new = renamed(forward(bugs={"head": BUGS[bug]}) | cache)
    assert culprit(diff(*saved(tmp_path, forward() | cache, new), status=1)) == "head"


@pytest.mark.parametrize(
    "right, wrong",
    [([[0.17]], [[5.17]]), (4.5, 9.0), ([3, 9], [9, 3])],
    ids=["score", "loss", "ids"],
)
def test_a_result_of_few_values_counts(tmp_path, right, wrong):
    ref = forward() | {"end": np.array(right)}
    assert "end" in pairs_of(diff(*saved(tmp_path, ref, renamed(ref))))
    new = renamed(ref | {"end": np.array(wrong)})
    assert culprit(diff(*saved(tmp_path, ref, new), status=1)) == "end"


@pytest.mark.parametrize("token", [0, -2])
def test_another_token_is_not_the_last(tmp_path, token):
    new = renamed(forward() | {"head": forward()["head"][:, token]})
    assert culprit(diff(*saved(tmp_path, forward(), new), status=1)) == "head"


def test_half_of_the_logits_is_no_match(tmp_path):
    new = renamed(forward() | {"head": forward()["head"][..., :100]})
    assert "the last result of REF, head" in messages(
        diff(*saved(tmp_path, forward(), new), status=2)
    )


def test_logits_count_though_a_second_head_agrees(tmp_path):
    second = {"aux": np.random.default_rng(0).normal(size=forward()["head"].shape).astype("f4")}
    new = renamed(forward(bugs={"head": BUGS["scale"]}) | second)
    assert culprit(diff(*saved(tmp_path, forward() | second, new), status=1)) == "head"


def test_a_ruined_result_is_no_match_where_the_order_is_unknown(tmp_path):
    paths = tmp_path / "ref.safetensors", tmp_path / "new.safetensors"
    save_file(forward(), paths[0])
    save_file(renamed(forward()), paths[1])
    assert len(diff(*paths)["pairs"]) == len(forward())
    save_file(renamed(forward(bugs={"head": BUGS["nan"]})), paths[1])
    assert "head, which may be the result" in messages(diff(*paths, status=2))


def test_a_port_that_goes_on_after_the_result_gets_a_note(tmp_path):
    new = renamed(forward()) | {"again": forward()["head"] + 1}
    [note] = diff(*saved(tmp_path, forward(), new))["notes"]
    assert "NEW goes on to again" in note


@pytest.mark.parametrize("engine, status", [(None, 1), ("onnxruntime", 0)])
def test_two_engines_may_share_a_name_by_chance(tmp_path, engine, status):
    new = renamed(forward())
    new["head"] = new.pop("m_head")
    (tmp_path / "port").mkdir()
    np.savez(tmp_path / "ref.npz", **forward())
    np.savez(tmp_path / "port/new.npz", **new)
    header = [{"numcheck_manifest": 1, "engine": engine}] if engine else []
    write_manifest(tmp_path / "port", header + [{"file": "new.npz", "key": name} for name in new])
    report = diff(tmp_path / "ref.npz", tmp_path / "port", status=status)
    assert len(report["pairs"]) == (len(new) if engine else 1)


def test_another_input_pairs_nothing(tmp_path):
    report = diff(*saved(tmp_path, forward(), renamed(forward(seed=1))), status=2)
    assert "from the same input" in messages(report)
    assert (report["pairs"], report["suggested_flags"]) == ([], [])


def test_weights_that_are_mostly_unpaired_are_no_match(tmp_path):
    weights = np.random.default_rng(0).normal(size=(4, 32, 32)).astype("f4")
    ref = {f"layers.{i}.weight": x for i, x in enumerate(weights)}
    report = diff(*saved(tmp_path, ref, {"w0": weights[0], "w1": weights[1]}), status=2)
    assert "50% of the values of REF" in messages(report)


def test_align_is_offered_and_not_implied_where_some_names_pair(tmp_path):
    ref = forward()
    new = {n: split_heads(x) if n.endswith("context") else x for n, x in ref.items()}
    paths = saved(tmp_path, ref, new)
    assert diff(*paths, status=1)["suggested_flags"] == ["--align"]
    assert "--align finds 4 tensors" in run("diff", *paths).stdout
    assert {pair["paired_by"] for pair in diff(*paths, "--align")["pairs"]} == {"name"}


def test_align_is_not_offered_for_values_that_are_unlike(tmp_path):
    ref = forward()
    new = ref | {"head": BUGS["garbage"](ref["head"]).astype("f4").reshape(1, 14, 2, 100)}
    assert diff(*saved(tmp_path, ref, new), status=1)["suggested_flags"] == []


def test_align_does_not_take_a_part_of_a_tensor_for_the_whole(tmp_path):
    ref = forward()
    new = ref | {"head": ref["head"][..., :100]}
    report = diff(*saved(tmp_path, ref, new), "--align", status=1)
    assert (culprit(report), report["first_divergent"]["reason"]) == ("head", "shape")


def test_a_map_that_the_values_contradict_is_not_suggested(tmp_path):
    x = np.random.default_rng(0).normal(size=(5, 8, 32)).astype("f4")
    ref = {"same": x[4]} | {f"layer.{i}.out": x[i] for i in range(4)}
    new = {"same": x[4]} | {f"block.{i}.out": x[(i + 1) % 4] for i in range(4)}
    assert diff(*saved(tmp_path, ref, new), status=1)["suggested_flags"] == ["--align"]


@pytest.mark.parametrize("side", ["REF", "NEW"])
def test_pairing_by_order_stops_where_it_slips(tmp_path, side):
    ref = forward()
    short = {name: x for name, x in ref.items() if name != "layers.1.key"}
    runs = (ref, renamed(short)) if side == "REF" else (short, renamed(ref))
    report = diff(*saved(tmp_path, *runs), "--pair", "order", status=2)
    extra = "layers.1.key" if side == "REF" else "blk1/wk"
    assert f"slips by one at {extra}: the next tensor of {side} fits" in messages(report)
    assert report["divergences"] == [] and len(report["pairs"]) == list(ref).index("layers.1.key")


def test_pairing_by_order_takes_a_bug_for_no_slip(tmp_path):
    new = renamed(forward(bugs={"layers.1.key": BUGS["shuffled"]}))
    report = diff(*saved(tmp_path, forward(), new), "--pair", "order", status=1)
    assert culprit(report) == "layers.1.key"


def save_steps(folder, dump, cuts):
    folder.mkdir()
    for step, (begin, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
        np.savez(folder / f"step_{step}.npz", **{n: x[:, begin:end] for n, x in dump.items()})
    return folder


@pytest.mark.parametrize("prompt", [1, 9])
@pytest.mark.parametrize("style", [dict, renamed])
def test_decoding_steps_on_either_side(tmp_path, prompt, style):
    def late(x):
        return np.concatenate([x[:, :-1], 1.1 * x[:, -1:]], 1)

    cuts = range(prompt, TOKENS.size)
    whole = saved(tmp_path, forward(), {})[0]
    healthy = save_steps(tmp_path / "a", style(forward()), cuts)
    report = diff(whole, healthy, "--align")
    assert {pair["transform"] for pair in report["pairs"]} == {"join = 1"}
    assert len(report["pairs"]) == len(diff(healthy, whole, "--align")["pairs"]) == len(forward())
    faulty = save_steps(tmp_path / "b", style(forward(bugs={"layers.2.context": late})), cuts)
    first = diff(whole, faulty, "--align", status=1)["first_divergent"]
    assert (first["name"], first["worst_index"][1]) == ("layers.2.context", TOKENS.size - 1)


@pytest.mark.parametrize("padding", [(4, 0), (0, 4)], ids=["left", "right"])
def test_a_prompt_in_a_padded_batch(tmp_path, padding):
    prompt = TOKENS[:, :10]
    batch = np.concatenate([TOKENS[:, ::-1], np.pad(prompt, [(0, 0), padding]), TOKENS[:, ::-1]])
    report = diff(*saved(tmp_path, forward(tokens=prompt), forward(tokens=batch)), "--align")
    tokens = "-10:" if padding[0] else "0:10"
    assert {pair["transform"] for pair in report["pairs"]} == {f'slice = "1:2, {tokens}"'}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("bug", [None, "layers.1.out"])
def test_the_saved_map_makes_the_same_pairs(tmp_path, style, bug):
    def outcome(report):
        keys = ("name", "new_name", "transform", "rel_l2", "verdict")
        return [[pair.get(key) for key in keys] for pair in report["pairs"]], report["only_in_new"]

    new = style(forward(bugs={bug: BUGS["offset"]}, products=True))
    new = {"net/" + name: x for name, x in new.items()}
    paths = saved(tmp_path, forward(), new)
    status, path = 1 if bug else 0, tmp_path / "port.map"
    found = diff(*paths, "--map", "^net/=", "--save-map", path, status=status)
    again = diff(*paths, "--map-file", path, status=status)
    assert outcome(again) == outcome(found)
    assert again["templates"] == [] and {pair["paired_by"] for pair in again["pairs"]} == {"map"}


def test_a_saved_map_keeps_odd_names_as_text(tmp_path):
    names = ["a'b\"c", "x\\.y$1", "(.*)=[é]", "tab\there"]
    x = np.random.default_rng(0).normal(size=(4, 64)).astype("f4")
    paths = saved(
        tmp_path, dict(zip(names, x, strict=True)), {n[::-1]: x[i] for i, n in enumerate(names)}
    )
    found = diff(*paths, "--save-map", tmp_path / "m.toml")
    assert len(found["pairs"]) == 4
    assert pairs_of(diff(*paths, "--map-file", tmp_path / "m.toml")) == pairs_of(found)


def test_a_saved_map_replaces_no_input(tmp_path):
    paths = saved(tmp_path, forward(1), renamed(forward(1)))
    before = paths[0].read_bytes()
    assert "--save-map" in messages(diff(*paths, "--save-map", paths[0], status=2))
    assert paths[0].read_bytes() == before


def test_threads_and_containers_change_nothing(tmp_path):
    new = rearranged(forward(8, {"layers.3.up": BUGS["offset"]}, products=True))
    paths = saved(tmp_path, forward(8), new)
    np.savez_compressed(
        tmp_path / "packed.npz", **{n: np.asfortranarray(x) for n, x in new.items()}
    )
    reports = [diff(*paths, "--threads", threads, status=1) for threads in (1, 5)]
    assert reports[0]["pairs"] == reports[1]["pairs"]
    packed = diff(paths[0], tmp_path / "packed.npz", status=1)
    assert packed["templates"] == reports[0]["templates"] and culprit(packed) == "layers.3.up"


def test_many_tensors_in_no_order_are_found_by_the_index(tmp_path):
    random = np.random.default_rng(0)
    values, order = random.normal(size=(3000, 300)).astype("f4"), random.permutation(3000)
    ref = {f"t{i}.x": x for i, x in enumerate(values)}
    new = {f"n{order[i]}": x.astype(ml_dtypes.bfloat16).astype("f4") for i, x in enumerate(values)}
    found = pairs_of(diff(*saved(tmp_path, ref, new)))
    assert found == {f"t{i}.x": f"n{order[i]}" for i in range(3000)}


@pytest.mark.parametrize("stated", [None, "f16"])
def test_a_dump_may_state_its_precision(tmp_path, stated):
    ref, random = forward(), np.random.default_rng(0)
    new = {n: (x * random.normal(1, 3e-4, x.shape)).astype("f4") for n, x in ref.items()}
    (tmp_path / "port").mkdir()
    np.savez(tmp_path / "ref.npz", **ref)
    np.savez(tmp_path / "port/new.npz", **renamed(new))
    lines = [{"file": "new.npz", "key": name} for name in renamed(new)]
    header = [{"numcheck_manifest": 1, "precision": stated}] if stated else []
    write_manifest(tmp_path / "port", header + lines)
    report = diff(tmp_path / "ref.npz", tmp_path / "port", status=0 if stated else 1)
    assert report["precision"].get("stated") == stated
