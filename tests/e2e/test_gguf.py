import gguf
import numpy as np
import pytest

from tests.support import DTYPES, NAN, assert_figures, by_name, diff, messages, random_array, scan

Type = gguf.GGMLQuantizationType
QUANTIZED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
QUANTIZED += [
    "IQ1_S",
    "IQ1_M",
    "IQ2_XXS",
    "IQ2_XS",
    "IQ2_S",
    "IQ3_XXS",
    "IQ3_S",
    "IQ4_NL",
    "IQ4_XS",
]
QUANTIZED += ["TQ1_0", "TQ2_0", "MXFP4", "NVFP4"]


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_array("tokens", ["a", "bc"])
    writer.add_custom_alignment(64)
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, rows=300):
    """Any bytes are valid blocks, and some of their steps are NaN or Inf."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(0).integers(0, 256, (rows, 768 // values * size), np.uint8)


@pytest.mark.parametrize("endian", gguf.GGUFEndian)
def test_plain_types(tmp_path, endian):
    arrays = {
        name: random_array(DTYPES[name])
        for name in ("f64", "f32", "f16", "i8", "i16", "i32", "i64")
    }
    path = write(
        tmp_path / "a.gguf",
        {name: (array.copy(), None) for name, array in arrays.items()},
        endianess=endian,
    )
    found = by_name(scan(path, status=1))
    for name, array in arrays.items():
        assert_figures(found[name], array)


@pytest.mark.parametrize("name", [*QUANTIZED, "BF16"])
def test_decoding_equals_the_gguf_package(tmp_path, name):
    blocks = random_blocks(Type[name])
    with np.errstate(all="ignore"):
        np.save(tmp_path / "x.npy", np.asfortranarray(gguf.quants.dequantize(blocks, Type[name])))
    path = write(tmp_path / "a.gguf", {"x": (blocks, Type[name])})
    assert diff(path, tmp_path / "x.npy", "--exact")["summary"]["identical"] == 1


def test_another_type_is_an_error_that_names_it(tmp_path):
    path = write(
        tmp_path / "a.gguf", {"q": (random_blocks(Type.Q8_K, 2), Type.Q8_K), "x": (NAN, None)}
    )
    found = scan(path, status=2)
    assert ("Q8_K" in messages(found), found["first_abnormal"]["name"]) == (True, "x")


def test_a_file_cut_at_any_length(tmp_path):
    whole = write(tmp_path / "a", {"x": (random_blocks(Type.Q8_0, 4), Type.Q8_0)}).read_bytes()
    lengths = [*range(200), len(whole) - 1]
    for length in lengths:
        (tmp_path / f"{length}x.gguf").write_bytes(whole[:length])
    assert len(scan(tmp_path, status=2)["errors"]) == len(lengths)
