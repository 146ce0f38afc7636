"""Reading back what the writer wrote."""

import json
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple

from .files import END_MARK, as_lines
from .writer import manifest_name

Line = dict[str, Any]


def has_ended(manifest: Path) -> bool:
    """Whether its last line is the end mark. Another process may still be writing it."""
    mark = as_lines([END_MARK])
    try:
        with open(manifest, "rb") as file:
            file.seek(-len(mark), os.SEEK_END)
            return file.read() == mark
    except OSError:
        return False


class Stored(NamedTuple):
    """A tensor's type as safetensors names it, its shape, and where its bytes are."""

    dtype: str
    shape: list[int]
    file: Path
    offset: int
    size: int

    def read(self) -> bytearray:
        data = bytearray(self.size)
        with open(self.file, "rb") as file:
            file.seek(self.offset)
            if file.readinto(data) != self.size:
                raise ValueError(f"{self.file} is cut short; make the reference again")
        return data


class Dump:
    """One rank's recording."""

    def __init__(self, folder: Path, rank: int | None) -> None:
        own = folder / manifest_name(rank)
        self.folder = folder
        self.manifest = own if own.exists() else folder / manifest_name(None)
        if not self.manifest.exists():
            raise FileNotFoundError(
                f"{folder} holds no reference; make one with numcheck.reference"
            )
        try:
            lines = [json.loads(text) for text in self.manifest.read_bytes().splitlines()]
        except ValueError as failure:
            raise self._unusable("is cut short or damaged") from failure
        self.headers = [line for line in lines if "numcheck_manifest" in line]
        self.tensors = [line for line in lines if "numcheck_manifest" not in line]

    def require_noise(self) -> None:
        if not any("noise_precision" in header for header in self.headers):
            raise self._unusable("has no measured noise")
        if END_MARK not in self.headers:
            raise self._unusable("is cut short")

    def locate(self, line: Line) -> Stored:
        path = self.folder / line["file"]
        with open(path, "rb") as file:
            try:
                (size,) = struct.unpack("<Q", file.read(8))
                entry = json.loads(file.read(size))[line["key"]]
            except (struct.error, ValueError, KeyError) as failure:
                raise ValueError(f"{path} is damaged; make the reference again") from failure
        begin, end = entry["data_offsets"]
        return Stored(entry["dtype"], entry["shape"], path, 8 + size + begin, end - begin)

    def _unusable(self, fault: str) -> ValueError:
        return ValueError(f"{self.manifest} {fault}; make the reference with numcheck.reference")
