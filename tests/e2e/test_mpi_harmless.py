"""Padding is judged only where the values are at hand."""

import json

from tests.e2e.test_mpi import on_hosts, pytestmark  # noqa: F401
from tests.e2e.test_scan_padding import RIGHT, dump, padded


def test_padding_needs_a_shared_disk(tmp_path):
    hosts = [tmp_path / "a", tmp_path / "b"]
    for rank, host in enumerate(hosts):
        dump(host / f"dump/rank{rank}", {"attention_mask": RIGHT, "fc.output": padded()})
    for folders, abnormal in ((hosts[:1], 0), (hosts, 2)):
        report = json.loads(on_hosts(folders, "scan", "dump", "--json").stdout)
        assert (report["summary"]["abnormal"], report["errors"]) == (abnormal, [])
