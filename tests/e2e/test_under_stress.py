"""Right answers in unusual storage orders, under tight limits, and for names that are not UTF-8."""

import itertools
import os
import resource

import numpy as np
import pytest
import zarr

from tests.support import FINE, PROGRAM, diff, run, save, scan

SHAPE = (3, 4, 5)


def with_nans(seed):
    values = np.ones(SHAPE, np.float32)
    values.flat[np.random.default_rng(seed).integers(values.size, size=4) * (seed > 0)] = np.nan
    return values, np.argwhere(np.isnan(values))[0].tolist()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("seed", [0, 1])
def test_the_first_nan_of_a_transposed_array(tmp_path, order, seed):
    values, first = with_nans(seed)
    transpose = zarr.codecs.TransposeCodec(order=order)
    zarr.create_array(tmp_path / "a.zarr", data=values, filters=[transpose], compressors=None)
    assert scan(tmp_path, status=1)["first_abnormal"]["first_bad_index"] == first


@pytest.mark.parametrize(("ref_order", "new_order"), ["CF", "FC", "FF"])
def test_the_first_disagreement_in_any_order(tmp_path, ref_order, new_order):
    values, first = with_nans(1)
    assert first != np.argwhere(np.isnan(values.T))[0].tolist()[::-1]
    np.save(tmp_path / "ref.npy", np.ones(SHAPE, np.float64, ref_order))
    np.save(tmp_path / "new.npy", np.asarray(values, order=new_order))
    found = diff(tmp_path / "ref.npy", tmp_path / "new.npy", status=1)
    assert found["first_divergent"]["worst_index"] == first


@pytest.mark.skipif("sanitized" in PROGRAM, reason="ASan needs far more address space")
def test_more_threads_than_can_start(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
        resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))

    save(tmp_path, {f"x{i}": FINE for i in range(80)})
    assert len(scan(tmp_path, "--threads", 80, preexec_fn=limit)["tensors"]) == 80


@pytest.mark.parametrize("name", [b"gr\xfcn", "grün".encode(), rb"gr\xc3\xbcn", rb"a\x41"])
def test_a_name_pairs_with_its_baseline(tmp_path, name):
    save(tmp_path / "dump", {os.fsdecode(name): FINE})
    run("scan", tmp_path / "dump", "--json", "-o", tmp_path / "baseline.json")
    assert len(diff(tmp_path / "baseline.json", tmp_path / "dump")["pairs"]) == 1
