"""What is known to hold tensors and was not read is an error. A model's neighbours are not."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import FINE, NAN, diff, ls, messages, names, report, run, save, scan

JUNK = bytes(range(256))
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 1024\n"
CODE = {"src/train.py": b"import torch\n" * 100, "data/" + "long" * 40 + ".md": b"Notes.\n"}


def npy(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return save(folder, {"a": FINE})


def files_in(entries, folder):
    return {entry["file"].removeprefix(f"{folder}/") for entry in entries}


def test_unread_kinds_are_errors(tmp_path):
    files = {
        **{f"x.{ending}": JUNK for ending in ("tflite", "mat", "nemo", "mlmodel", "joblib", "pb")},
        "ckpt.data-00000-of-00001": JUNK,
        "lite": b"\x1c\0\0\0TFL3" + JUNK,
        "table": b"PAR1" + JUNK,
        "feather": b"ARROW1\0\0" + JUNK,
        "climate": b"CDF\1" + JUNK,
        # The length and its checksum, as TensorFlow starts every event file.
        "records": struct.pack("<Q", 24) + b"\xa3\x7f\x4b\x22" + JUNK,
        "one.tar": tar({**CODE, "w": npy(NAN)}),
        "two.tgz": tar({**CODE, "long" * 40 + ".bin": JUNK}, "w:gz"),
        "three": tar({**CODE, "w": pickle.dumps({"x": NAN})}, "w:xz"),
        "cut.tar.gz": tar(CODE, "w:gz")[:100],
        "acts.xz": lzma.compress(npy(NAN)),
        "acts.bz2": bz2.compress(npy(NAN)),
        "acts.txt.gz": gzip.compress(b"1.0 nan\n2.0 3.0\n"),
        "index.jsonl": b'{"numcheck_manifest": 1}\n',
        "weights.safetensors": LFS,
    }
    write(tmp_path, files)
    for command in ("scan", "ls", "show"):
        assert files_in(report(command, tmp_path, status=2)["errors"], tmp_path) == set(files)
    assert files_in(diff(tmp_path, tmp_path, status=2)["errors"], tmp_path) == set(files)


def test_neighbours_pass_even_when_strict(tmp_path):
    files = {
        "tokenizer.model": b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02",
        "logs/events.out.tfevents.1.host": struct.pack("<Q", 24) + b"\xa3\x7f\x4b\x22" + JUNK,
        "logs/host.xplane.pb": JUNK,
        "loss.gif": b"GIF89a" + JUNK,
        ".DS_Store": b"\0\0\0\1Bud1" + bytes(100),
        "__pycache__/model.cpython-311.pyc": JUNK,
        "code.tar": tar(CODE),
        **{f"code.tar.{codec}": tar(CODE, f"w:{codec}") for codec in ("gz", "xz", "bz2")},
        "train.log.gz": gzip.compress(b"step 1 ") + gzip.compress(b"loss 2.3\n"),
        "venv/lib/site-packages/editable.pth": b"src\n",
        ".no_exist/3f/model-00001-of-00002.safetensors": b"",
        ".no_exist/3f/model.safetensors.index.json": b"",
    }
    write(tmp_path, files)
    for flags in ([], ["--strict"], ["--dtype", "f32"]):
        found = scan(tmp_path, *flags)
        assert (names(found), files_in(found["skipped"], tmp_path)) == (["a"], set(files))


def test_an_unknown_binary_file_is_counted_and_is_an_error_if_named_or_strict(tmp_path):
    write(tmp_path, {"blob": JUNK, "notes": b"Some words.\n"})
    for command, *paths in (["scan"], ["ls"], ["diff", tmp_path]):
        assert "unknown binary file" in run(command, tmp_path, *paths).stdout
        assert report(command, tmp_path, *paths, "--strict", status=2)["errors"]
    assert "2 skipped, including 1 unknown binary file" in run("scan", tmp_path).stdout
    report("show", tmp_path, "--strict", status=2)
    scan(tmp_path, "--strict", "--exclude", "blob")
    scan(tmp_path / "a.npy", tmp_path / "notes")
    assert "not a known" in messages(scan(tmp_path / "a.npy", tmp_path / "blob", status=2))


@pytest.mark.parametrize("name", ["x.bin", "x.f32", "x.out"])
def test_a_git_lfs_pointer_is_never_read_as_values(tmp_path, name):
    write(tmp_path, {name: LFS.ljust(132)})
    for path in (tmp_path, tmp_path / name):
        assert "git lfs pull" in messages(scan(path, "--dtype", "f32", status=2))


@pytest.mark.parametrize(
    ("name", "real", "stored"),
    [("e5m2", ml_dtypes.float8_e5m2, np.uint8), ("bf16", ml_dtypes.bfloat16, np.int16)],
)
def test_dtype_names_the_bits_in_integers(tmp_path, name, real, stored):
    bits = np.array([-2, 0.5, np.nan], real).view(stored)
    save(tmp_path, {"0_x": bits, "1_ids": np.arange(3), "2_mask": np.ones(3, bool)})
    scan(tmp_path)
    found = scan(tmp_path, "--dtype", name, status=1)
    assert [tensor["dtype"] for tensor in found["tensors"]] == [name, "i64", "bool"]
    assert [found["tensors"][0][key] for key in ("min", "max", "nan")] == [-2, 0.5, 1]


def test_one_shard_is_not_the_whole_model(tmp_path):
    shards = [tmp_path / f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    for shard, key in zip(shards, "ab", strict=True):
        save_file({key: FINE}, shard)
    found = ls(shards[0])
    assert not found["complete"]
    assert "1 of the model's 2 shards" in found["notes"][0]
    assert scan(*shards)["complete"]


@pytest.mark.parametrize(
    ("figures", "status"),
    [
        ({"NaN": 3}, 2),
        ({"num_infs": 1}, 2),
        ({"has_nan": True}, 2),
        ({"all_finite": False}, 2),
        ({"Mean": float("nan")}, 2),
        ({"std": float("nan")}, 1),
        ({"inf": 2, "pos_inf": 0}, 1),
        ({"NaN": 0, "all_finite": True, "inf_norm": 2, "median": 1.5}, 0),
        ({"std": float("nan"), "max": 1}, 0),
    ],
)
def test_figures_under_other_names(tmp_path, figures, status):
    lines = [{"numcheck_manifest": 1}, {"name": "x", "stats": {"min": 1, "max": 2} | figures}]
    (tmp_path / "numcheck.jsonl").write_text("\n".join(map(json.dumps, lines)))
    scan(tmp_path, status=status)
