"""Writing frames and their manifest, behind a bounded queue."""

import json
import queue
import struct
import threading
from pathlib import Path
from typing import Any

from ._frames import Frame

QUEUED_FRAMES = 4


class Writer:
    """One rank's files: a safetensors file for each frame, and a manifest of them."""

    def __init__(self, folder: Path, rank: int | None, overwrite: bool) -> None:
        self._folder, self._rank = folder, rank
        self._stem = "numcheck" if rank is None else f"numcheck_rank{rank}"
        self._manifest = folder / f"{self._stem}.jsonl"
        earlier = [*folder.glob(f"{self._stem}.jsonl"), *folder.glob(f"{self._stem}/*.safetensors")]
        if earlier and not overwrite:
            raise FileExistsError(
                f"{folder} holds a recording; choose another folder, or pass overwrite=True"
            )
        for path in earlier:
            path.unlink()
        self._files = 0
        self._failure: BaseException | None = None
        self._queue: queue.Queue[Frame | None] = queue.Queue(QUEUED_FRAMES)
        self._thread = threading.Thread(target=self._work, name="numcheck writer", daemon=True)
        self._thread.start()

    def put(self, frame: Frame) -> None:
        """Waits while the queue is full. Raises what went wrong with an earlier frame."""
        self._raise_failure()
        self._queue.put(frame)

    def flush(self) -> None:
        self._queue.join()
        self._raise_failure()

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()
        self._raise_failure()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _work(self) -> None:
        while (frame := self._queue.get()) is not None:
            try:
                self._write(frame)
            except BaseException as failure:
                self._failure = self._failure or failure
            finally:
                self._queue.task_done()

    def _write(self, frame: Frame) -> None:
        file = f"{self._stem}/{self._files:08}.safetensors"
        self._files += 1
        lines: list[dict[str, Any]] = [] if self._manifest.exists() else [{"numcheck_manifest": 1}]
        header, parts, size = {}, [], 0
        for item in frame.items:
            line: dict[str, Any] = {
                "name": item.name,
                "layer": frame.layer,
                "class": frame.layer_class,
                "role": item.role,
            }
            line |= {"batch": frame.batch, "rank": self._rank, "call": frame.call}
            if (stats := item.value.stats()) is not None:
                line |= {"dtype": item.value.dtype, "shape": item.value.shape, "stats": stats}
            else:
                parts.append(item.value.bytes())
                offsets = [size, size := size + len(parts[-1])]
                header[item.name] = {
                    "dtype": item.value.dtype,
                    "shape": item.value.shape,
                    "data_offsets": offsets,
                }
                line |= {"file": file, "key": item.name}
            lines.append(line)
        self._folder.mkdir(parents=True, exist_ok=True)
        if header:
            _write_safetensors(self._folder / file, header, parts)
        # After the values and in one write, so that a kill leaves nothing listed but unreadable.
        with open(self._manifest, "ab", buffering=0) as manifest:
            text, start = (
                "".join(json.dumps(line) + "\n" for line in lines).encode(),
                manifest.tell(),
            )
            if manifest.write(text) != len(text):
                manifest.truncate(start)
                raise OSError(f"{self._manifest}: the disk is full")


def _write_safetensors(path: Path, header: dict[str, Any], parts: list[memoryview]) -> None:
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(exist_ok=True)
    # Until it is whole it has neither its name nor its header, and is not taken for tensors.
    partial = path.with_name("partial")
    with open(partial, "wb") as file:
        file.seek(8 + len(text))
        file.writelines(parts)
        file.seek(0)
        file.write(struct.pack("<Q", len(text)) + text)
    partial.replace(path)
