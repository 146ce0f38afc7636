"""The last frames, within a number and a size."""

from collections import deque
from collections.abc import Iterator

from .frames import Frame


class Ring:
    def __init__(self, most_frames: int, most_bytes: int) -> None:
        self._most_frames, self._most_bytes = most_frames, most_bytes
        self._frames: deque[Frame] = deque()

    def extend(self, new: list[Frame]) -> None:
        frames = self._frames
        frames.extend(new)
        size = sum(frame.nbytes for frame in frames)
        while len(frames) > self._most_frames or (len(frames) > 1 and size > self._most_bytes):
            dropped = frames.popleft()
            size -= dropped.nbytes
            frames[0].after_gap |= dropped.batch == frames[0].batch

    def clear(self) -> None:
        self._frames.clear()

    def drain(self) -> Iterator[Frame]:
        while self._frames:
            yield self._frames.popleft()
