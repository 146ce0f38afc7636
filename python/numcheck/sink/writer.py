"""Writing a recording, behind a bounded queue or at once."""

import contextlib
import os
import queue
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .files import Files
from .frames import Frame
from .ranks import world_size as world_size

QUEUED_GROUPS = 1


def manifest_name(rank: int | None) -> str:
    return "numcheck.jsonl" if rank is None else f"numcheck_rank{rank}.jsonl"


def require_writable(folder: Path) -> None:
    """A ring is written only at the crash, which is too late to learn this."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is not a folder; choose another place to record")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise PermissionError(f"{existing} cannot be written; choose another place to record")


def _files_of(folder: Path, rank: int | None, header: dict[str, Any]) -> Files:
    return Files(folder / manifest_name(rank), rank, {"world_size": world_size()} | header)


def write_at_once(
    folder: Path, rank: int | None, frames: list[Frame], notes: list[dict[str, Any]]
) -> None:
    """A whole recording. It needs no thread, since none can start while Python exits."""
    with contextlib.closing(_files_of(folder, rank, {})) as files:
        for frame in frames:
            frame.settle()
            files.write([frame])
        for note in notes:
            files.note(note)
        files.end()


class Writer:
    """Writes one rank's files from a thread of its own."""

    def __init__(self, folder: Path, rank: int | None, header: dict[str, Any]) -> None:
        self._folder, self._files = folder, _files_of(folder, rank, header)
        self._has_failed = False
        self._failure: BaseException | None = None
        self._queue: queue.Queue[list[Frame] | None] = queue.Queue(QUEUED_GROUPS)
        self._thread = threading.Thread(target=self._work, name="numcheck writer", daemon=True)
        self._thread.start()

    def put(self, frames: list[Frame]) -> None:
        """Waits while the queue is full. Raises what went wrong with earlier frames."""
        self._raise_failure()
        self._queue.put(frames)

    def note(self, note: dict[str, Any]) -> None:
        """Adds a line that describes no tensor, after the frames so far."""
        self.flush()
        self._files.note(note)

    def flush(self) -> None:
        self._queue.join()
        self._raise_failure()

    def mark_end(self) -> None:
        """Says that the recording is whole, until more is written."""
        self.flush()
        if not self._has_failed:
            self._files.end()

    def close(self, is_whole: bool) -> None:
        with contextlib.closing(self._files):
            self._queue.put(None)
            self._thread.join()
            self._raise_failure()
            if is_whole:
                self.mark_end()

    @contextlib.contextmanager
    def unfinished(self) -> Iterator[None]:
        """The bad frame comes last, so a dump that is cut short meanwhile would look clean."""
        self._files.mark_unfinished()
        yield
        if not self._has_failed:
            self._files.unmark()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _work(self) -> None:
        while (frames := self._queue.get()) is not None:
            try:
                self._files.write(frames)
            except BaseException as failure:
                if isinstance(failure, OSError) and failure.errno and not failure.filename:
                    failure.filename = str(self._folder)
                self._failure = self._failure or failure
                self._has_failed = True
                # The folder may be another run's.
                if not isinstance(failure, FileExistsError):
                    self._files.mark_unfinished()
            finally:
                frames.clear()
                self._queue.task_done()
        self._queue.task_done()
