"""Built from a description: Qualcomm's programs need its SDK."""

from tests.support import FINE, NAN, diff, save, scan


def test_result_folders(tmp_path):
    for sample, array in [(0, FINE), (2, FINE), (10, NAN)]:
        folder = tmp_path / "qnn" / f"Result_{sample}"
        folder.mkdir(parents=True)
        array.tofile(folder / "conv_int8.raw")
        (folder / "conv_int8_native.raw").write_bytes(b"\1\2\3\4")
    found = scan(tmp_path / "qnn", status=1)
    assert [(t["name"], t["batch"], t["dtype"]) for t in found["tensors"]] == [
        ("conv_int8", batch, "f32") for batch in (0, 2, 10)
    ]
    assert len(found["skipped"]) == 3
    save(tmp_path / "ref", {"conv_int8": FINE})
    diff(tmp_path / "ref", tmp_path / "qnn" / "Result_2")
