"""include/numcheck/dump.h, from C and C++. Expected values come from NumPy."""

import subprocess

import numpy as np
import pytest

from tests.ports import dumps
from tests.support import DTYPES, ROOT, assert_figures, by_name, diff, scan

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror", "-O2"]
COMPILERS = {"C": ["cc", "-std=c99"], "C++": ["c++", "-std=c++11", "-x", "c++"]}
COUNTS = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
PROGRAM = """
#include <numcheck/dump.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

int main(int argc, char** argv) {
  const int64_t shape[] = {2, 3, 4};
  float counts[24];
  numcheck_dump dump;
  for (int i = 0; i < 24; ++i) counts[i] = (float)i;
  numcheck_open(&dump, argv[argc - 1], "f16");
  numcheck_write(&dump, "counts", NUMCHECK_F32, counts, 3, shape);
  BODY
  if (numcheck_close(&dump) == 0) return 0;
  fputs(dump.error, stderr);
  return 1;
}
"""


def run(folder, body="", language="C", dump="dump", **options):
    (folder / "main.c").write_text(PROGRAM.replace("BODY", body))
    command = [*COMPILERS[language], *STRICT, f"-I{ROOT}/include", "main.c", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.run(["./main", dump], cwd=folder, capture_output=True, text=True, **options)


def c_list(numbers):
    return "{" + ", ".join(map(str, numbers)) + "}"


@pytest.mark.parametrize("language", COMPILERS)
def test_steps_and_names(tmp_path, language):
    body = r"""
      const numcheck_tensor odd =
          {"a \"b\"\\\n\xc3\xa9", NUMCHECK_F32, counts + 5, 0, NULL, NULL, "output", "MUL"};
      const int64_t empty[] = {0, 4};
      numcheck_write_tensor(&dump, &odd);
      numcheck_step(&dump);
      numcheck_write(&dump, "counts", NUMCHECK_F32, counts, 1, shape);
      numcheck_write(&dump, "counts", NUMCHECK_F32, counts + 2, 1, shape);
      numcheck_write(&dump, "empty", NUMCHECK_F32, NULL, 2, empty);
    """
    assert run(tmp_path, body, language, "new/folder/").returncode == 0
    found = scan(tmp_path / "new/folder")
    assert found["complete"] and not found["skipped"]
    assert [(t["name"], t["batch"], t["call"], t["max"]) for t in found["tensors"]] == [
        ("counts", 0, 0, 23),
        ('a "b"\\\né', 0, 0, 5),
        ("counts", 1, 0, 1),
        ("counts", 1, 1, 3),
        ("empty", 1, 0, None),
    ]
    assert dumps.manifest(tmp_path / "new/folder")[0]["precision"] == "f16"


def test_every_type(tmp_path):
    types = {k: v for k, v in DTYPES.items() if not k.startswith("c") and not k.endswith("uz")}
    arrays = {name: np.array([0, 1, 3, 96]).astype(dtype) for name, dtype in types.items()}
    body = "".join(
        f"const unsigned char {name}_bytes[] = {c_list(array.tobytes())};\n"
        f'numcheck_write(&dump, "{name}", NUMCHECK_{name.upper()}, {name}_bytes, 1, shape + 2);\n'
        for name, array in arrays.items()
    )
    run(tmp_path, body, check=True)
    tensors = by_name(scan(tmp_path / "dump"))
    for name, array in arrays.items():
        assert tensors[name]["dtype"] == name
        assert_figures(tensors[name], array)


def test_strided_views(tmp_path):
    views = {
        "transposed": COUNTS.transpose(2, 0, 1),
        "heads": COUNTS.swapaxes(0, 1),
        "columns": COUNTS[:, :, 1:3],
        "reversed": COUNTS[::-1, :, ::-2],
        "one_row": COUNTS[:, 1:2],
        "broadcast": np.broadcast_to(COUNTS[0, :, :1], (2, 3, 4)),
    }
    body = "".join(
        f"""{{
          const int64_t extents[] = {c_list(view.shape)}, strides[] = {c_list(view.strides)};
          const float* first = counts + {int(view.flat[0])};
          const numcheck_tensor view = {{
              "{name}", NUMCHECK_F32, first, 3, extents, strides, NULL, NULL}};
          numcheck_write_tensor(&dump, &view);
        }}"""
        for name, view in views.items()
    )
    run(tmp_path, body, check=True)
    np.savez(tmp_path / "ref.npz", counts=COUNTS, **views)
    pairs = diff(tmp_path / "ref.npz", tmp_path / "dump")["pairs"]
    assert [pair["verdict"] for pair in pairs] == ["identical"] * 7


def test_a_crash_keeps_the_tensors_but_is_not_complete(tmp_path):
    assert run(tmp_path, "_Exit(3);").returncode == 3
    found = scan(tmp_path / "dump", status=None)
    assert not found["complete"]
    assert_figures(found["tensors"][0], COUNTS)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ('"x", NUMCHECK_F32, NULL, 3, shape', "x: its data is null"),
        ("NULL, NUMCHECK_F32, counts, 3, shape", "it has no name"),
        ('"x", (numcheck_dtype)15, counts, 3, shape', "x: unknown dtype"),
        ('"x", NUMCHECK_F32, counts, 9, shape', "at most 8 axes"),
        ('"x", NUMCHECK_F32, counts, 1, (int64_t[]){-1}', "negative or too large"),
        ('"x", NUMCHECK_F32, counts, 2, (int64_t[]){INT64_MAX / 4, 2}', "negative or too large"),
    ],
)
def test_a_mistake_is_reported_at_the_end_and_leaves_no_end_mark(tmp_path, arguments, error):
    later = 'numcheck_write(&dump, "later", NUMCHECK_F32, counts, 3, shape);'
    result = run(tmp_path, f"numcheck_write(&dump, {arguments}); {later}")
    assert result.returncode == 1 and error in result.stderr
    found = scan(tmp_path / "dump", status=None)
    assert (list(by_name(found)), found["complete"]) == (["counts"], False)


def test_a_write_that_fails(tmp_path):
    body = """static float large[1000];
      signal(SIGXFSZ, SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
      numcheck_write(&dump, "large", NUMCHECK_F32, large, 1, (int64_t[]){1000});"""
    result = run(tmp_path, body)
    assert (result.returncode, result.stderr) == (1, "numcheck.bin: File too large")
    assert not scan(tmp_path / "dump", status=None)["complete"]


def test_where_it_may_write(tmp_path):
    assert [run(tmp_path).returncode for _ in range(2)] == [0, 0]
    assert len(scan(tmp_path / "dump")["tensors"]) == 1
    (tmp_path / "dump/numcheck.bin").unlink()
    assert "another program's dump" in run(tmp_path).stderr
    assert run(tmp_path, dump="main.c/dump").stderr == "main.c/dump/numcheck.bin: Not a directory"
    assert "too long" in run(tmp_path, dump="x" * 5000).stderr
