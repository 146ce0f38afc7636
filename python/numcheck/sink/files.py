"""One rank's files: a safetensors file for each frame, and a manifest of them."""

import contextlib
import fcntl
import json
import os
import struct
from pathlib import Path
from typing import Any

from .frames import Frame, Item
from .stored_weights import Place, StoredWeights

# Lines that describe no tensor have this key. A program passes over those that it does not know.
HEADER: dict[str, Any] = {"numcheck_manifest": 1}
END_MARK = HEADER | {"end": True}


def as_lines(lines: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _lock(descriptor: int, operation: int) -> bool:
    """False if another holds the lock. Some file systems have none."""
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except OSError as failure:
        return not isinstance(failure, BlockingIOError)
    return True


def is_being_written(manifest: Path) -> bool:
    with open(manifest, "rb") as file:
        return not _lock(file.fileno(), fcntl.LOCK_SH)


class Files:
    """Nothing is on disk before the first frame or note."""

    def __init__(self, manifest: Path, rank: int | None, header: dict[str, Any]) -> None:
        self._folder, self._manifest = manifest.parent, manifest
        self._rank, self._header = rank, header
        self._marker = self._folder / manifest.stem / "unfinished.safetensors"
        self._files = 0
        self._weights = StoredWeights(self._folder)
        self._locked: int | None = None
        self._has_begun = self._owes_end = False

    def end(self) -> None:
        """More may still be written, and then needs an end mark of its own."""
        if self._owes_end:
            self._list([END_MARK])
            self._owes_end = False

    def close(self) -> None:
        if self._locked is not None:
            # A child of fork would otherwise keep the lock.
            _lock(self._locked, fcntl.LOCK_UN)
            os.close(self._locked)
            self._locked = None

    def mark_unfinished(self) -> None:
        """An empty file is an error to the program, and a full disk has room for it."""
        with contextlib.suppress(OSError):
            self._marker.parent.mkdir(parents=True, exist_ok=True)
            self._marker.touch()

    def unmark(self) -> None:
        self._marker.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._marker.parent.rmdir()

    def note(self, note: dict[str, Any]) -> None:
        self._begin()
        self._list([HEADER | note])

    def write(self, frames: list[Frame]) -> None:
        self._begin()
        lines: list[dict[str, Any]] = []
        for frame in frames:
            places = {item.name: self._weights.find(item) for item in frame.items}
            new = [i for i in frame.items if i.value.has_values and places[i.name] is None]
            places |= self._store(new)
            lines += [self._line(frame, item, places[item.name]) for item in frame.items]
            if new:
                self._list(lines)
                lines = []
        self._list(lines)

    def _begin(self) -> None:
        if not self._has_begun:
            self._folder.mkdir(parents=True, exist_ok=True)
            # Exclusive, since another run may have begun in this folder meanwhile.
            self._locked = os.open(self._manifest, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            _lock(self._locked, fcntl.LOCK_EX)
            self._has_begun = True
        if not self._owes_end:
            self._list([HEADER | self._header | {"end_mark": True}])
            self._owes_end = True

    def _store(self, items: list[Item]) -> dict[str, Place]:
        if not items:
            return {}
        file = f"{self._manifest.stem}/{self._files:08}.safetensors"
        self._files += 1
        places = {}
        for item, offset in zip(items, _write_safetensors(self._folder / file, items), strict=True):
            places[item.name] = Place(file, item.name, offset)
            self._weights.note(item, places[item.name])
        return places

    def _line(self, frame: Frame, item: Item, place: Place | None) -> dict[str, Any]:
        line: dict[str, Any] = {"name": item.name, "layer": frame.layer, "class": frame.layer_class}
        line |= {"role": item.role, "batch": frame.batch, "rank": self._rank, "call": frame.call}
        if frame.after_gap and item is frame.items[0]:
            line["after_gap"] = True
        if item.allowed:
            line["allow"] = True
        if item.pinned:
            line["pinned"] = True
        line |= item.keys
        value = item.value
        if value.shard is not None:
            line["shard"] = value.shard
        if place is not None:
            return line | {"file": place.file, "key": place.key}
        return line | {"dtype": value.dtype, "shape": value.shape, "stats": value.stats()}

    def _list(self, lines: list[dict[str, Any]]) -> None:
        """After the values and in one write, so that after a kill all that is listed is there."""
        text = as_lines(lines)
        with open(self._manifest, "ab", buffering=0) as manifest:
            start = manifest.tell()
            if manifest.write(text) != len(text):
                manifest.truncate(start)
                raise OSError(f"{self._manifest}: the disk is full")


def _write_safetensors(path: Path, items: list[Item]) -> list[int]:
    """Returns where each item starts. The library would copy every tensor, and lacks some types."""
    header, size, starts = {}, 0, []
    for item in items:
        value = item.value
        starts.append(size)
        offsets = [size, size := size + value.nbytes]
        header[item.name] = {"dtype": value.dtype, "shape": value.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(exist_ok=True)
    # Until it is whole it has neither its name nor its header, and is not taken for tensors.
    partial = path.with_name("partial")
    with open(partial, "wb") as file:
        file.seek(8 + len(text))
        file.writelines(item.value.bytes() for item in items)
        file.seek(0)
        file.write(struct.pack("<Q", len(text)) + text)
    partial.replace(path)
    return [8 + len(text) + start for start in starts]
