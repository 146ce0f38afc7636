"""Numbers that np.savetxt, the csv module, pandas and Excel write as text."""

import csv
import tarfile

import numpy as np
import pytest

from tests.support import FINE, by_name, diff, messages, names, save, scan

VALUES = np.array([[0.5, -1.25, 3e-7], [2.0, np.nan, 4.5], [-np.inf, 1e30, 0.0]])
ROWS = "0.5,-1.25,3e-07\n2.0,nan,4.5\n-inf,1e+30,0.0\n"
FORMS = {
    "crlf.csv": ROWS.replace("\n", "\r\n"),
    "cr.csv": ROWS.replace("\n", "\r"),
    "bom.csv": "\ufeff" + ROWS,
    "unended.txt": ROWS.strip(),
    "gaps.txt": "\n" + ROWS.replace("\n", "\n  \n"),
    "padded.txt": ROWS.replace(",", " ,  "),
    "header.csv": "a,b,c\n" + ROWS,
    "title.csv": "Layer 3; run 2,,\n,,\na,b,c\n" + ROWS,
    "loop.txt": ROWS.replace("\n", ",\n"),
    "excel.csv": ROWS.replace(",", ";").replace(".", ",").replace("nan", "#NUM!"),
    "pandas.csv": ",0,1,2\n0,0.5,-1.25,3e-07\n1,2.0,,4.5\n2,-inf,1e+30,0.0\n",
    "labels.csv": ",a,b,c\nx,0.5,-1.25,3e-07\ny,2.0,,4.5\nz,-inf,1e+30,0.0\n",
    "no_index.csv": "0,1,2\n" + ROWS.replace("nan", ""),
    "fc1.output": ROWS,
}


def test_every_form_gives_the_same_tensor(tmp_path):
    for name, text in FORMS.items():
        (tmp_path / name).write_bytes(text.encode())
    for i, delimiter in enumerate([" ", ",", ";", "\t", "   "]):
        np.savetxt(
            tmp_path / f"numpy{i}.txt", VALUES, delimiter=delimiter, header="a, b", footer="z"
        )
    with (tmp_path / "quoted.csv").open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([["a, b", "c", "d"], *VALUES.tolist()])
    found = scan(tmp_path, status=1)
    assert len(found["tensors"]) == len(FORMS) + 6
    for tensor in found["tensors"]:
        figures = [tensor[key] for key in ("shape", "nan", "neg_inf", "zero", "min", "max")]
        assert figures == [[3, 3], 1, 1, 1, -1.25, 1e30], tensor["file"]


@pytest.mark.parametrize("shape", [(300_000,), (1, 300_000), (3, 100_000), (1000, 300)])
def test_large_tables_equal_their_arrays(tmp_path, shape):
    values = np.random.default_rng(0).normal(size=shape).round(3)
    np.savetxt(tmp_path / "x.txt", values, fmt="%.3f")
    np.save(tmp_path / "x.npy", np.asfortranarray(values.squeeze()))
    diff(tmp_path / "x.npy", tmp_path / "x.txt", "--rtol", "0", "--atol", "0")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"1.5,2.5\n3.5,4.5\n5.5\n", "line 3 has 1 value"),
        (b"1.5,2.5\n3.5,--\n5.5,1\n", "line 2 has '--'"),
        (b"1.5,--,nan\n3.5,1,2\n5.5,1,2\n", "line 1 has '--'"),
        (b"1.5,2.5\n,\n5.5,1\n", "line 2 has only empty cells"),
        (b"[[1.5 2.5]\n [nan 1. ]]\n", "line 1 has '[[1.5'"),
        (b" (1.0e+00+2.0e+00j)\n (nan+0.0e+00j)\n", "line 1 has '(1.0"),
        (b"1.000000000000000000e+00\n2.00000", "truncated"),
        (ROWS.encode("utf-16"), "UTF-16"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, text, cause):
    (tmp_path / "x.csv").write_bytes(text)
    assert cause in messages(scan(tmp_path, status=2))


def test_words_and_logs_are_no_tensors(tmp_path):
    files = {
        "README.txt": "Results\n0.5 nan\n",
        "notes.txt": "Run 3, in which the loss was\nnan\nafter 20 steps.\n",
        "train.log": "2.5\nnan\n",
        "out.txt": "step 1 loss 2.5\nstep 2 loss nan\n",
        "vocab.txt": "[PAD]\nnan\ninf\n",
        "words.txt": "[PAD]\n[UNK]\n" + "\n".join("0123456789abcdefghijkl") + "\nnan\n",
        "latest_checkpointed_iteration.txt": "1000\n",
        "hosts.txt": "10.0.0.1\n10.0.0.2\n",
        "iris.csv": "5.1,3.5,1.4,0.2,setosa\n4.9,,1.4,0.2,setosa\n",
        "metrics.csv": "epoch,step,train_loss,val_loss\n0,49,2.5,\n0,49,,2.25\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = scan(save(tmp_path, {"a": FINE}), "--strict")
    assert (names(found), len(found["skipped"])) == (["a"], len(files))
    noted = {name for name in files if any(f"/{name}:" in note for note in found["notes"])}
    assert noted == {"notes.txt", "out.txt", "words.txt", "iris.csv"}


@pytest.mark.parametrize("text", ["step,loss\n1,2.5\n2,nan\n", "layer,max\nfc1,2.5\nfc2,nan\n"])
def test_a_nan_in_a_table_that_is_skipped_is_mentioned(tmp_path, text):
    (save(tmp_path, {"a": FINE}) / "metrics.csv").write_text(text)
    assert "line 3" in scan(tmp_path)["notes"][0]


def test_a_single_loss(tmp_path):
    np.savetxt(tmp_path / "loss.txt", [np.nan])
    assert by_name(scan(tmp_path, status=1))["loss"]["nan"] == 1


def test_side_tables_leave_a_healthy_dump_healthy(tmp_path):
    for run, time in [("a", 12.5), ("b", 14.5)]:
        folder = save(tmp_path / run, {"w": FINE})
        FINE.tofile(folder / "x.f32")
        files = {
            "x.txt": "2 3\n",
            "w.txt": f"{time}\n",
            f"only_{run}.txt": "1.5\n2.5\n",
            "history.csv": ",loss,val_loss\n0,0.5,\n1,0.4,0.3\n",
            "data.csv": "age,height\nNA,1.5\n3,1.75\n",
            "boxes.txt": "0 0.1 0.2\n1 0.1 0.2 0.3\n",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        with tarfile.open(folder / "code.tar.gz", "w:gz") as archive:
            archive.add(folder / "history.csv", "history.csv")
    found = scan(tmp_path / "a")
    assert (sorted(names(found)), len(found["skipped"])) == (["w", "x"], len(files) + 1)
    assert len(found["notes"]) == 2
    diff(tmp_path / "a", tmp_path / "b")
    scan(tmp_path / "a/w.npy", tmp_path / "a/history.csv", status=1)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("1.5 2.5\n" * 20_000 + "1.5 nan\n", 1),
        (",0,1\n0,1.5,\n1,2.5,3.5\n", 1),
        ("key: value\n" * 20 + f"{1.5:.18e} nan\n", 1),
        (f"{1.5:.18e}\n", 0),
        ("[[1.5 2.5]\n [nan 1. ]]\n", 2),
    ],
    ids=["late", "pandas", "long heading", "savetxt", "printed"],
)
def test_a_plain_tensor_is_read_beside_its_binary_twin(tmp_path, text, status):
    (save(tmp_path, {"version2": FINE}) / "version2.txt").write_text(text)
    found = scan(tmp_path, status=status)
    assert sorted(names(found) + [error["name"] for error in found["errors"]]) == [
        "version2",
        "version2.txt",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "loss\nnan\n",
        "fc1 0.5 0.25\nfc2 nan nan\n",
        "name,value\nb,nan\n",
        "key: value\n" * 20 + "1.5 nan\n",
        "tensor([[1., nan],\n        [2., 3.]])\n",
        "step,loss\n1,0.5\n2,\n",
        "layer,max\na,0.5\nb,\nc,1.5\n",
        ",\n,\n",
        "1.5  1.0\n2.0  2.5\n",
        "1.5 0.5 1.0\n2.0  2.5\n",
    ],
)
def test_no_nan_in_text_passes_in_silence(tmp_path, text):
    (save(tmp_path, {"a": FINE}) / "x.txt").write_text(text)
    found = scan(tmp_path, status=None)
    assert found["errors"] or "NaN" in found["notes"][0]
