"""Writing frames and their manifest, behind a bounded queue."""

import contextlib
import json
import os
import queue
import re
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .frames import Frame, Item
from .stored_weights import Place, StoredWeights

QUEUED_GROUPS = 1
# It has the form of a header, which programs that know of no end mark pass over.
END_MARK = {"numcheck_manifest": 1, "end": True}


def _stem(rank: int | None) -> str:
    return "numcheck" if rank is None else f"numcheck_rank{rank}"


def manifest_name(rank: int | None) -> str:
    return f"{_stem(rank)}.jsonl"


def as_lines(lines: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _world_size() -> int | None:
    return int(os.environ["WORLD_SIZE"]) if os.environ.get("WORLD_SIZE", "").isdigit() else None


def _earlier_files(folder: Path, rank: int | None) -> list[Path]:
    """Those of this rank, and for the first also those that no rank of this job will claim."""
    world = _world_size()
    files: list[Path] = []
    for path in folder.glob("numcheck*"):
        match = re.fullmatch(r"numcheck(?:_rank(\d+))?(\.jsonl)?", path.name)
        if not match:
            continue
        owner = None if match[1] is None else int(match[1])
        strays = owner is None or (world is not None and owner >= world)
        if rank is None or owner == rank or (rank == 0 and strays):
            files += [path] if match[2] else path.glob("*.safetensors")
    return files


def _require_writable(folder: Path) -> None:
    """A ring is written only at the crash, which is too late to learn this."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is not a folder; choose another place to record")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise PermissionError(f"{existing} cannot be written; choose another place to record")


def claim(folder: Path, rank: int | None, overwrite: bool) -> list[Path]:
    """Makes sure that this rank may record into `folder`, and returns the files to delete first."""
    _require_writable(folder)
    earlier = _earlier_files(folder, rank)
    if earlier and not overwrite:
        raise FileExistsError(
            f"{folder} holds a recording; choose another folder, or pass overwrite=True"
        )
    return earlier


class Writer:
    """One rank's files: a safetensors file for each frame, and a manifest of them."""

    def __init__(
        self, folder: Path, rank: int | None, overwrite: bool, marks_end: bool, engine: str | None
    ) -> None:
        self._folder, self._rank, self._marks_end = folder, rank, marks_end
        self._engine = engine
        for path in claim(folder, rank, overwrite):
            path.unlink()
        self._manifest = folder / manifest_name(rank)
        self._marker = folder / _stem(rank) / "unfinished.safetensors"
        self._begun = self._has_failed = False
        self._files = 0
        self._weights = StoredWeights(folder)
        self._failure: BaseException | None = None
        self._queue: queue.Queue[list[Frame] | None] = queue.Queue(QUEUED_GROUPS)
        self._thread = threading.Thread(target=self._work, name="numcheck writer", daemon=True)
        self._thread.start()

    def put(self, frames: list[Frame]) -> None:
        """Waits while the queue is full. Raises what went wrong with earlier frames."""
        self._raise_failure()
        self._queue.put(frames)

    def flush(self) -> None:
        self._queue.join()
        self._raise_failure()

    def close(self, finished: bool) -> None:
        self._queue.put(None)
        self._thread.join()
        self._raise_failure()
        if finished and self._marks_end and self._begun and not self._has_failed:
            self._list([END_MARK])

    @contextlib.contextmanager
    def unfinished(self) -> Iterator[None]:
        """The bad frame comes last, so a dump that is cut short meanwhile would look clean."""
        self._mark()
        yield
        if not self._has_failed:
            self._marker.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self._marker.parent.rmdir()

    def _mark(self) -> None:
        """An empty file is an error to the program, and a full disk has room for it."""
        with contextlib.suppress(OSError):
            self._marker.parent.mkdir(parents=True, exist_ok=True)
            self._marker.touch()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _work(self) -> None:
        while (frames := self._queue.get()) is not None:
            try:
                self._write(frames)
            except BaseException as failure:
                if isinstance(failure, OSError) and failure.errno and not failure.filename:
                    failure.filename = str(self._folder)
                self._failure = self._failure or failure
                self._has_failed = True
                # The folder may be another run's.
                if not isinstance(failure, FileExistsError):
                    self._mark()
            finally:
                frames.clear()
                self._queue.task_done()

    def _write(self, frames: list[Frame]) -> None:
        if not self._begun:
            self._folder.mkdir(parents=True, exist_ok=True)
            header: dict[str, Any] = {"numcheck_manifest": 1, "world_size": _world_size()}
            # Exclusive, since another run may have begun in this folder meanwhile.
            header |= {"engine": self._engine} if self._engine else {}
            self._list([header | ({"end_mark": True} if self._marks_end else {})], "xb")
            self._begun = True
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

    def _store(self, items: list[Item]) -> dict[str, Place]:
        if not items:
            return {}
        file = f"{_stem(self._rank)}/{self._files:08}.safetensors"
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

    def _list(self, lines: list[dict[str, Any]], mode: str = "ab") -> None:
        """After the values and in one write, so that after a kill all that is listed is there."""
        text = as_lines(lines)
        with open(self._manifest, mode, buffering=0) as manifest:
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
