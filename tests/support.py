"""Running the program, and checking its figures against NumPy's."""

import contextlib
import functools
import json
import os
import subprocess
from fractions import Fraction
from pathlib import Path

import jsonschema
import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = os.environ.get("NUMCHECK", str(ROOT / "build" / "numcheck"))

DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3fn": ml_dtypes.float8_e4m3fn,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2": ml_dtypes.float8_e5m2,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    **{f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
    "bool": np.bool_,
    "c64": np.complex64,
    "c128": np.complex128,
}
HOSTILE = '</script><img src=x onerror="document.title=1">]]>&\'%0A\n::error::\x1b[2J\uffff<!--'
FINE = np.array([[1, -2], [3, 4]], np.float32)
NAN = np.array([[1, -2], [np.nan, 4]], np.float32)
INF = np.array([[1, np.inf], [3, 4]], np.float32)


def _launch_options(*args, env=None, **options):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMCHECK_", "HDF5_"))}
    return {
        "args": [PROGRAM, *map(str, args)],
        "env": inherited | (env or {}),
        "encoding": "utf-8",
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
    } | options


def run(*args, **options):
    result = subprocess.run(**_launch_options(*args, **options), timeout=300)
    assert result.returncode in (0, 1, 2), result.stderr
    return result


@contextlib.contextmanager
def running(*args, **options):
    """The program in the background. A test that fails does not wait for it."""
    with subprocess.Popen(**_launch_options(*args, **options)) as job:
        try:
            yield job
        finally:
            job.kill()


@functools.cache
def _validator(command):
    schema = json.loads((ROOT / "schemas" / f"{command}.schema.json").read_text())
    return jsonschema.Draft202012Validator(schema)


def report(command, *args, status, **options):
    """The command's JSON, checked against its schema and the expected exit status."""
    result = run(command, *args, "--json", **options)
    assert status is None or result.returncode == status, result.stderr + result.stdout[:3000]
    parsed = json.loads(result.stdout, parse_constant=pytest.fail)
    _validator(command).validate(parsed)
    assert parsed["ok"] == (result.returncode == 0)
    assert bool(parsed["errors"]) == (result.returncode == 2) == bool(result.stderr)
    return parsed


def scan(*args, status=0, **options):
    return report("scan", *args, status=status, **options)


def ls(*args, status=0, **options):
    return report("ls", *args, status=status, **options)


def diff(*args, status=0, **options):
    return report("diff", *args, status=status, **options)


def flight(*args, status=0, **options):
    return report("flight", *args, status=status, **options)


def ranks_that(parsed, state):
    return [rank["rank"] for rank in parsed["ranks"] if rank["state"] == state]


def names(parsed):
    return [tensor["name"] for tensor in parsed["tensors"]]


def by_name(parsed):
    return {tensor["name"]: tensor for tensor in parsed["tensors"]}


def messages(parsed):
    return " | ".join(error["message"] for error in parsed["errors"])


def make_huge(path):
    """Sparse, and so large that a test always acts before its end is reached."""
    np.lib.format.open_memmap(path, "w+", np.float32, (1 << 36,))


def save(folder, arrays, gap_ms=10):
    """Writes .npy files whose times follow the order given, as a hook leaves them."""
    for i, (name, array) in enumerate(arrays.items()):
        path = folder / f"{name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
        when = 1_700_000_000_000_000_000 + int(i * gap_ms * 1e6)
        os.utime(path, ns=(when, when))
    return folder


def write_manifest(folder, lines, name="numcheck.jsonl"):
    text = "".join(json.dumps(line) + "\n" for line in [{"numcheck_manifest": 1}, *lines])
    (folder / name).write_text(text)


def random_array(dtype, shape=(7, 11, 13), seed=0):
    """Ordinary values, with zeros and whatever special values the type has."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    values = rng.normal(0.5, 3, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.normal(size=shape)
    for special in (0, np.nan, np.inf, -np.inf, float(ml_dtypes.finfo(dtype).smallest_subnormal)):
        values.flat[rng.integers(values.size // 3, values.size, 3)] = special
    return values.astype(dtype)


def assert_figures(tensor, array):
    assert tensor["shape"] == list(array.shape)
    if array.dtype.kind in "iub":
        return _assert_integer_figures(tensor, [int(value) for value in array.flat])
    tiny = float(ml_dtypes.finfo(array.dtype.newbyteorder("=")).smallest_normal)
    is_complex = array.dtype.kind == "c"
    parts = np.stack([array.real, array.imag] if is_complex else [array], -1).astype(np.float64)
    bad = np.argwhere(~np.isfinite(parts))
    finite = parts[np.isfinite(parts)].astype(np.longdouble)
    exact = {
        "count": parts.size,
        "nan": np.isnan(parts).sum(),
        "pos_inf": (parts == np.inf).sum(),
        "neg_inf": (parts == -np.inf).sum(),
        "zero": (finite == 0).sum(),
        "subnormal": ((finite != 0) & (abs(finite) < tiny)).sum(),
        "first_bad_index": bad[0, :-1].tolist() if len(bad) else None,
        "min": finite.min() if finite.size else None,
        "max": finite.max() if finite.size else None,
        "abs_min": abs(finite).min() if finite.size else None,
        "abs_max": abs(finite).max() if finite.size else None,
    }
    assert {key: tensor[key] for key in exact} == exact
    if finite.size:
        _assert_moments(
            tensor, finite.mean(), finite.std(), np.sqrt((finite**2).sum()), finite.size
        )
    else:
        assert tensor["mean"] is tensor["std"] is tensor["l2"] is None
    return None


def _assert_integer_figures(tensor, values):
    assert (tensor["count"], tensor["zero"], tensor["nan"]) == (len(values), values.count(0), 0)
    if not values:
        return
    sizes = [abs(value) for value in values]
    extremes = [tensor[key] for key in ("min", "max", "abs_min", "abs_max")]
    assert extremes == [min(values), max(values), min(sizes), max(sizes)]
    mean, squares = Fraction(sum(values), len(values)), sum(size**2 for size in sizes)
    variance = Fraction(squares, len(values)) - mean**2
    _assert_moments(tensor, mean, float(variance) ** 0.5, float(squares) ** 0.5, len(values))


def _assert_moments(tensor, mean, std, l2, count):
    assert abs(tensor["mean"] - float(mean)) <= 1e-6 * float(l2 / count**0.5)
    assert tensor["std"] == pytest.approx(float(std), rel=1e-5, abs=0)
    assert tensor["l2"] == (
        pytest.approx(float(l2), rel=1e-5, abs=0) if float(l2) < np.inf else None
    )
