"""Healthy runs that differ by more than plain rounding, and a bug behind each such difference."""

import gguf
import numpy as np
import pytest

from tests.e2e.decoder import Decoder, named, to_grid, without
from tests.e2e.test_gguf import write as write_gguf
from tests.e2e.toy_model import BF16, compare, pair_of
from tests.support import DTYPES, diff, messages, run, write_manifest

LATE = "layers.3.attn.o_proj.output"
BUG = {LATE: lambda y: y * 2}
RIGHT_PADDED = (np.arange(48) < np.array([[48], [30], [9], [47]])).astype(int)
E4M3 = DTYPES["e4m3fn"]
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("real", [RIGHT_PADDED, RIGHT_PADDED[:, ::-1]], ids=["right", "left"])
@pytest.mark.parametrize("fill", [0, np.nan])
def test_padded_rows_are_left_out(tmp_path, real, fill):
    padded = {"real": real, "mask_name": "model.input.attention_mask"}
    ref, new = Decoder(**padded).run(), Decoder(BF16, in_padding=fill, **padded).run()
    found = compare(tmp_path, ref, new, status=0)
    assert "attention_mask marks as padding" in found["notes"][0]
    a, b = (dump[LATE][real > 0].astype(float) for dump in (ref, new))
    [pair] = [pair for pair in found["pairs"] if pair["name"] == LATE]
    assert pair["rel_l2"] == pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a), rel=1e-4)
    compare(tmp_path, ref, new, "--mask", "none", status=1)
    broken = Decoder(BF16, BUG, in_padding=fill, **padded).run()
    assert named(compare(tmp_path, ref, broken, status=1)) == [LATE]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.reshape(-1, 64),
        lambda x: x.swapaxes(0, 1),
        lambda x: x.reshape(4, 48, 4, 16).swapaxes(1, 2),
        np.asfortranarray,
    ],
    ids=["flat", "tokens first", "heads", "Fortran"],
)
def test_padding_in_other_layouts(tmp_path, arrange):
    x = RNG.normal(size=(4, 48, 64)).astype("f4")
    healthy = np.where(RIGHT_PADDED[..., None], x, 9).astype("f4")
    broken = healthy.copy()
    broken[2, 8] = 9
    ref, *others = ({"attention_mask": RIGHT_PADDED, "x": arrange(y)} for y in (x, healthy, broken))
    for new, status in zip(others, (0, 1), strict=True):
        compare(tmp_path, ref, new, status=status)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("valid", RIGHT_PADDED > 0),
        ("key_padding_mask", RIGHT_PADDED == 0),
        ("bias", np.where(RIGHT_PADDED, 0, -np.inf)[:, None, None]),
    ],
)
def test_a_mask_of_another_name(tmp_path, name, mask):
    ref, new = (
        {f"in.{name}": mask} | Decoder(real=RIGHT_PADDED, in_padding=fill).run()
        for fill in (None, 0)
    )
    compare(tmp_path, ref, new, status=1)
    compare(tmp_path, ref, new, "--mask", name, status=0)
    assert "--mask 'embed.output'" in messages(
        compare(tmp_path, ref, new, "--mask", "embed.output", status=2)
    )


@pytest.mark.parametrize("true_is_visible", [True, False])
def test_a_mask_of_booleans_against_one_that_is_added(tmp_path, true_is_visible):
    visible = np.tri(12, dtype=bool)[None, None]
    for other, status in [(visible, 0), (np.tri(12, k=1, dtype=bool)[None, None], 1)]:
        added = np.where(other, 0, np.finfo("f4").min).astype("f4")
        compare(tmp_path, {"mask": visible == true_is_visible}, {"mask": added}, status=status)


def test_masks_that_differ_are_a_finding(tmp_path):
    ref = {"attention_mask": RIGHT_PADDED}
    compare(tmp_path, ref, {"attention_mask": np.ones_like(RIGHT_PADDED)}, status=1)


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize("left_out", ["nothing", "chosen"])
def test_tokens_that_go_to_other_experts(tmp_path, seed, left_out):
    ref, new, broken = (
        Decoder(dtype, changes, has_experts=True, seed=seed).run()
        for dtype, changes in [(np.float32, {}), (BF16, {}), (BF16, {"3.mlp.output": np.negative})]
    )
    assert any((np.sort(ref[key]) != np.sort(new[key])).any() for key in ref if "chosen" in key)
    ref, new, broken = (without(dump, left_out) for dump in (ref, new, broken))
    assert "nearly tie" in compare(tmp_path, ref, new, status=0)["sensitive"][0]["message"]
    assert named(compare(tmp_path, ref, broken, status=1)) == ["layers.3.mlp.output"]


def test_one_token_sent_astray_in_f32_is_a_bug(tmp_path):
    def astray(chosen):
        chosen[1, 5] = (chosen[1, 5] + 1) % 8
        return chosen

    ref, new = (Decoder(changes=c, has_experts=True).run() for c in ({}, {"1.mlp.chosen": astray}))
    assert named(compare(tmp_path, ref, new, status=1)) == ["layers.1.mlp.chosen"]
    ref, new = without(ref, "chosen"), without(new, "chosen")
    assert named(compare(tmp_path, ref, new, status=1))[0] == "layers.1.mlp.output"


def test_ties_among_the_best_tokens(tmp_path):
    logits = RNG.normal(size=(6, 500)).astype("f4")
    logits[2, [7, 300]] = 9
    best, other, wrong = (logits.argmax(1) for _ in range(3))
    other[2], wrong[2] = 300, 301
    for tokens, status in [(other, 0), (wrong, 1)]:
        compare(
            tmp_path,
            {"logits": logits, "next": best},
            {"logits": logits, "next": tokens},
            status=status,
        )


def test_attention_with_large_scores(tmp_path):
    ref, new = (Decoder(dtype, query_size=300).run() for dtype in (np.float32, np.float16))
    [first, *_] = compare(tmp_path, ref, new, status=0)["sensitive"]
    assert first["name"] == "layers.0.attn.o_proj.output"
    assert "sensitive, and no finding" in run("diff", *pair_of(tmp_path, ref, new)).stdout


def quantizing(bits, endings=("proj.weight", "up.weight", "down.weight")):
    return dict.fromkeys(endings, lambda weight: to_grid(weight, bits))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("bits", [8, 4])
def test_weights_on_a_grid_in_every_block(tmp_path, bits, dtype):
    ref, new = Decoder().run(), Decoder(dtype, quantizing(bits)).run()
    found = compare(tmp_path, ref, new, status=0)
    assert found["precision"]["quantized"] == f"int{bits}"
    assert f"NEW has weights that are as coarse as int{bits}" in found["notes"][0]
    assert "REF has weights" in compare(tmp_path, new, ref, status=0)["notes"][0]
    compare(tmp_path, ref, new, "--fail-fast", status=0)
    wrong = "layers.2.mlp.up.weight"
    for bug in (lambda w: w * 1.1, lambda w: w + RNG.normal(size=w.shape) * w.std() / 4):
        broken = Decoder(dtype, quantizing(bits) | {wrong: bug}).run()
        assert named(compare(tmp_path, ref, broken, status=1))[0] == wrong


def test_a_grid_in_one_place_is_a_bug(tmp_path):
    for others in ({}, quantizing(8)):
        new = Decoder(changes=quantizing(4, ["1.mlp.up.weight"]) | others).run()
        first = compare(tmp_path, Decoder().run(), new, status=1)["first_divergent"]
        assert (first["name"], first["confidence"]) == ("layers.1.mlp.up.weight", "certain")


def test_noise_in_every_block_is_no_grid(tmp_path):
    noisy = {"up.weight": lambda w: w + RNG.normal(size=w.shape) * w.std() / 20}
    assert (
        len(compare(tmp_path, Decoder().run(), Decoder(BF16, noisy).run(), status=1)["divergences"])
        == 4
    )


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_weights_that_were_not_dumped_must_be_given(tmp_path, bits):
    ref, new, broken = (
        without(Decoder(changes=changes).run(), "weight")
        for changes in ({}, quantizing(bits), quantizing(bits) | BUG)
    )
    assert compare(tmp_path, ref, new, status=1)["first_divergent"]["confidence"] == "possible"
    compare(tmp_path, ref, new, "--precision", f"int{bits}", status=0)
    assert named(compare(tmp_path, ref, broken, "--precision", f"int{bits}", status=1)) == [LATE]


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_1", "Q4_0", "Q4_1"])
def test_a_quantized_gguf_against_its_source(tmp_path, kind):
    kind = gguf.GGMLQuantizationType[kind]
    names = ["token_embd.weight", *(f"blk.{i}.{w}.weight" for i in range(3) for w in ("q", "up"))]
    weights = {name: RNG.standard_t(8, (96, 256)).astype("f4") / 50 for name in names}
    ref = write_gguf(tmp_path / "ref.gguf", {name: (w, None) for name, w in weights.items()})
    for factor, answer in [(1, []), (1.2, ["blk.1.up.weight"])]:
        given = weights | {"blk.1.up.weight": weights["blk.1.up.weight"] * factor}
        new = write_gguf(
            tmp_path / "new.gguf", {n: (gguf.quantize(w, kind), kind) for n, w in given.items()}
        )
        assert named(diff(ref, new, status=len(answer))) == answer


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_an_fp8_cache(tmp_path, dtype):
    cache = {"_cache": lambda kv: kv.astype(E4M3).astype("f4")}
    ref = Decoder(dtype).run()
    compare(tmp_path, ref, Decoder(dtype, cache).run(), status=0)
    assert named(compare(tmp_path, ref, Decoder(dtype, cache | BUG).run(), status=1)) == [LATE]


@pytest.mark.parametrize(
    ("name", "block"),
    [("weight_scale", (200, 300)), ("weight_scale", (1, 300)), ("weight_scale_inv", (128, 128))],
    ids=["tensor", "row", "block"],
)
def test_an_fp8_checkpoint_against_its_load(tmp_path, name, block):

    codes = (RNG.normal(size=(200, 300)) * 90).clip(-448, 448).astype(E4M3)
    scale = RNG.uniform(
        1e-4, 3e-4, [-(-n // b) for n, b in zip(codes.shape, block, strict=True)]
    ).astype("f4")
    factors = scale.repeat(block[0], 0).repeat(block[1], 1)[:200, :300]
    (tmp_path / "fp8").mkdir()
    codes.tofile(tmp_path / "fp8" / "codes.bin")
    np.save(tmp_path / "fp8" / "scale.npy", scale)
    write_manifest(
        tmp_path / "fp8",
        [
            {"file": "codes.bin", "name": "fc.weight", "dtype": "e4m3fn", "shape": [200, 300]},
            {"file": "scale.npy", "name": f"fc.{name}"},
        ],
    )
    for applied, status in [(factors, 0), (1, 1), (factors * 1.05, 1)]:
        np.savez(
            tmp_path / "loaded.npz", **{"fc.weight": (codes.astype("f4") * applied).astype("f2")}
        )
        for sides in [("fp8", "loaded.npz"), ("loaded.npz", "fp8")]:
            assert len(diff(*(tmp_path / side for side in sides), status=status)["pairs"]) == 1
