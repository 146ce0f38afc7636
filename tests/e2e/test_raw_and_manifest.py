import json

import numpy as np
import pytest

from tests.support import (
    DTYPES,
    FINE,
    INF,
    NAN,
    assert_figures,
    ls,
    messages,
    names,
    random_array,
    save,
    scan,
    write_manifest,
)


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("x.f16", "f16", (24,)),
        ("x_bf16_2x12.bin", "bf16", (2, 12)),
        ("x.float32.raw", "f32", (24,)),
    ],
)
def test_the_type_in_a_name(tmp_path, name, dtype, shape):
    array = random_array(DTYPES[dtype], shape)
    array.tofile(tmp_path / name)
    assert_figures(scan(tmp_path, status=1)["tensors"][0], array)


def test_the_type_from_flags(tmp_path):
    (tmp_path / "x.bin").write_bytes(b"head" + NAN.astype(">f8").tobytes())
    (tmp_path / "README").write_text("Dumped on Tuesday.\n")
    assert "--dtype" in messages(scan(tmp_path, status=2))
    flags = ["--dtype", "double", "--offset", 4, "--endian", "big"]
    assert_figures(scan(tmp_path, *flags, "--shape", "2x2", status=1)["tensors"][0], NAN)
    for wrong in ("1x2", "3x2"):
        assert scan(tmp_path, *flags, "--shape", wrong, status=2)["tensors"] == []
    assert "whole number" in messages(scan(tmp_path, "--dtype", "f64", status=2))


def test_a_manifest_as_a_c_program_writes_it(tmp_path):
    (tmp_path / "all.dat").write_bytes(FINE.tobytes() + FINE.tobytes() + INF.tobytes())
    common = {"file": "all.dat", "dtype": "f32", "shape": [2, 2], "batch": 4, "class": "Linear"}
    places = [("z", "output"), ("a", "input"), ("a", "output")]
    write_manifest(
        tmp_path,
        [
            common | {"offset": 16 * i, "layer": layer, "role": role}
            for i, (layer, role) in enumerate(places)
        ],
    )
    found = scan(tmp_path, status=1)
    assert names(found) == ["z.output", "a.input", "a.output"]
    assert (found["order"], found["order_certain"], found["skipped"]) == ("manifest", True, [])
    first = found["first_abnormal"]
    assert (first["batch"], first["cause"], first["class"]) == (4, "created", "Linear")
    assert_figures(first, INF)


def test_keys_repeats_and_unlisted_tensors(tmp_path):
    np.savez(tmp_path / "a.npz", p=FINE, q=FINE, forgotten=NAN)
    write_manifest(tmp_path, [{"file": "a.npz", "key": key, "name": "act"} for key in "qp"])
    found = scan(tmp_path, status=1)
    assert [(t["name"], t["call"]) for t in found["tensors"]] == [
        ("act", 0),
        ("act", 1),
        ("forgotten", 0),
    ]
    assert not found["order_certain"]


def test_figures_without_values(tmp_path):
    (tmp_path / "numcheck.jsonl").write_text(
        '{"numcheck_manifest": 1}\n'
        '{"name": "a", "stats": {"min": -1, "max": 2, "nan": 0, "pos_inf": 0, "neg_inf": 0}}\n'
        '{"name": "b", "stats": {"min": -1, "max": inf}}\n'
    )
    found = scan(tmp_path, status=1)
    assert (found["tensors"][0]["abs_max"], found["tensors"][0]["mean"]) == (2, None)
    assert (found["first_abnormal"]["name"], found["first_abnormal"]["findings"]) == ("b", ["+inf"])


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n"])
def test_a_typed_manifest(tmp_path, ending):
    save(tmp_path, {"a": FINE, "b": FINE})
    lines = ['{"numcheck_manifest": 1}', '{"file": "./b.npy"}', '  {"file": "a.npy"}']
    (tmp_path / "numcheck_x.jsonl").write_bytes(("\ufeff" + ending.join(lines)).encode())
    assert names(scan(tmp_path)) == ["b", "a"]


@pytest.mark.parametrize(
    "line",
    [
        '{"file": "a.npy", "bat',
        '{"file": "a.npy", "batch": "3"}',
        '{"file": "a.npy", "role": "outptu"}',
        '{"file": "a.npy", "shape": [4, 4]}',
        '{"file": "a.npy", "dtype": "f16"}',
        '{"file": "a.npy", "key": "absent"}',
        '{"name": "a"}',
        '{"name": "a", "stats": {}}',
        "[]",
    ],
)
def test_a_mistake_gives_its_line_and_loses_nothing_else(tmp_path, line):
    save(tmp_path, {"a": FINE, "b": NAN})
    (tmp_path / "numcheck.jsonl").write_text(
        f'{{"numcheck_manifest": 1}}\n{{"file": "b.npy"}}\n{line}'
    )
    found = scan(tmp_path, status=2)
    assert "line 3" in messages(found)
    assert found["first_abnormal"]["name"] == "b"


@pytest.mark.parametrize("first", ["", '{"file": "a.npy"}', '{"numcheck_manifest": 2}'])
def test_a_bad_first_line(tmp_path, first):
    (save(tmp_path, {"a": FINE}) / "numcheck.jsonl").write_text(first)
    found = scan(tmp_path, status=2)
    assert (names(found), "manifest" in messages(found)) == (["a"], True)


def test_a_listed_file_that_is_missing_or_longer(tmp_path):
    NAN.tofile(tmp_path / "long.bin")
    write_manifest(
        tmp_path, [{"file": "gone.npy"}, {"file": "long.bin", "dtype": "f32", "shape": [2]}]
    )
    errors = scan(tmp_path, status=2)["errors"]
    assert sorted(error["file"].rsplit("/")[-1] for error in errors) == ["gone.npy", "long.bin"]


def test_parts_of_a_dump_use_its_manifest(tmp_path):
    save(tmp_path, {f"d{i}/t": FINE for i in range(3)})
    write_manifest(tmp_path, [{"file": f"d{i}/t.npy", "name": "x", "batch": i} for i in range(3)])
    assert [t["batch"] for t in ls(tmp_path / "d0", tmp_path / "d2")["tensors"]] == [0, 2]
    assert [(t["name"], t["batch"]) for t in ls(tmp_path / "d1")["tensors"]] == [("x", 1)]
    assert len(ls(tmp_path / "numcheck.jsonl")["tensors"]) == 3


def test_a_manifest_for_each_rank(tmp_path):
    for rank in (0, 1):
        folder = save(tmp_path / f"rank{rank}", {"t": FINE})
        write_manifest(folder, [{"file": "t.npy", "name": "x"}])
    assert [(t["name"], t["rank"]) for t in ls(tmp_path)["tensors"]] == [("x", 0), ("x", 1)]


def test_pattern(tmp_path):
    (tmp_path / "it7").mkdir()
    for name, array in {"2-z.fc.input": FINE, "10-z.fc.output": INF, "11-a.output": NAN}.items():
        array.tofile(tmp_path / "it7" / f"{name}.bin")
    pattern = "it{batch}/{index}-{layer}.{role}.bin"
    found = scan(tmp_path, "--pattern", pattern, "--dtype", "f32", status=1)
    first = found["first_abnormal"]
    assert (first["batch"], first["layer"], first["role"], first["cause"]) == (
        7,
        "z.fc",
        "output",
        "created",
    )
    assert (found["order"], found["order_certain"]) == ("index", True)


def test_pattern_with_type_shape_rank_and_call(tmp_path):
    NAN.tofile(tmp_path / "gpu3_relu#1@2x2@float32_x.dump")
    pattern = "gpu{rank}_{layer}#{call}@{shape}@{dtype}_*.dump"
    [tensor] = scan(tmp_path, "--pattern", pattern, status=1)["tensors"]
    assert (tensor["name"], tensor["rank"], tensor["call"]) == ("relu", 3, 1)
    assert_figures(tensor, NAN)


def test_pattern_on_keys(tmp_path):
    np.savez(tmp_path / "a.npz", **{"t1:fc": FINE, "t0:fc": FINE})
    found = ls(tmp_path, "--pattern", "t{batch}:{layer}")
    assert (
        json.dumps([(t["batch"], t["name"]) for t in found["tensors"]]) == '[[0, "fc"], [1, "fc"]]'
    )


@pytest.mark.parametrize("pattern", ["{layr}.npy", "{batch", "x{batch}/{layer}.npy"])
def test_a_useless_pattern(tmp_path, pattern):
    assert "--pattern" in messages(
        scan(save(tmp_path, {"a": FINE}), "--pattern", pattern, status=2)
    )


def test_words_in_a_name_are_not_always_hints(tmp_path):
    for name in ("gemm_int8_out.bin", "gemm_int8.bin", "conv_3x3.bin"):
        NAN.tofile(tmp_path / name)
    assert scan(tmp_path, "--dtype", "f32", status=1)["summary"]["abnormal"] == 3
    scan(tmp_path / "gemm_int8_out.bin", status=2)


def test_values_that_look_like_text_are_read(tmp_path):
    (tmp_path / "a").write_bytes(b"8" * 2048 + b"\x7f")
    (tmp_path / "b_f16_2x32").write_bytes(b"~" * 128)
    assert [t["nan"] for t in scan(tmp_path, "--dtype", "e4m3fn", status=1)["tensors"]] == [1, 64]


def test_bytes_that_no_line_describes_are_listed(tmp_path):
    (tmp_path / "a.bin").write_bytes(FINE.tobytes() * 4)
    write_manifest(
        tmp_path, [{"file": "a.bin", "dtype": "f32", "shape": [4], "offset": at} for at in (0, 32)]
    )
    assert "32 bytes" in scan(tmp_path)["skipped"][0]["reason"]


def test_a_mean_of_nan_shows_a_nan(tmp_path):
    write_manifest(tmp_path, [{"name": "a", "stats": {"min": 0, "max": 1, "mean": np.nan}}])
    assert scan(tmp_path, status=1)["first_abnormal"]["findings"] == ["nan"]


def test_a_part_misses_its_own_files(tmp_path):
    save(tmp_path, {"a/t": FINE})
    write_manifest(tmp_path, [{"file": name} for name in ("a/t.npy", "a/gone.npy", "b/gone.npy")])
    assert len(scan(tmp_path / "a", status=2)["errors"]) == 1


def test_several_inputs_and_weights_make_one_call(tmp_path):
    save(tmp_path, {"t": FINE})
    roles = ["weight", "bias", "input", "input", "output", "input", "output"]
    write_manifest(tmp_path, [{"file": "t.npy", "layer": "f", "role": role} for role in roles])
    found = ls(tmp_path)
    assert names(found)[:4] == ["f.weight", "f.bias", "f.input", "f.input[1]"]
    assert [t["call"] for t in found["tensors"]] == [0, 0, 0, 0, 0, 1, 1]


def write_frames(folder, *tensors):
    """Each is a name, whether it holds a NaN, and perhaps more keys."""
    stats = {"pos_inf": 0, "neg_inf": 0, "max": 1}
    lines = [
        {"name": name, "stats": stats | {"nan": bad}} | dict(more) for name, bad, *more in tensors
    ]
    write_manifest(folder, lines)
    return [scan(folder, status=1)["first_abnormal"][key] for key in ("name", "cause", "previous")]


def test_a_bad_value_that_came_in_with_a_module_listed_after_its_parts(tmp_path):
    def block(bad_input):
        parts = [("b.pos.output", 0), ("b.drop.input", 1), ("b.drop.output", 1)]
        return [*parts, ("b.input", bad_input), ("b.output", 1)]

    assert write_frames(tmp_path, *block(1)) == ["b.input", "input", None]
    assert write_frames(tmp_path, ("a.output", 0), *block(1)) == ["b.input", "between", "a.output"]
    twice = [*block(0), *block(1)]
    assert write_frames(tmp_path, *twice) == ["b.drop.input", "between", "b.pos.output"]


def test_nothing_is_concluded_from_a_gap(tmp_path):
    assert write_frames(tmp_path, ("b.input", 1))[1] == "input"
    assert write_frames(tmp_path, ("b.input", 1, ("after_gap", True)))[1] == "unknown"


def test_a_misspelt_figure_is_named(tmp_path):
    write_manifest(tmp_path, [{"name": "x", "stats": {"zeros": 3, "max": 1}}])
    assert any('line 2: "zeros" is not' in note for note in scan(tmp_path)["notes"])
