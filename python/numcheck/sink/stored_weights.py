"""Finding a weight's values among those already written, so that they are stored once."""

from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from .frames import Item

SAMPLED_BYTES = 256
CHUNK_BYTES = 1 << 20


class Place(NamedTuple):
    """A safetensors file from the dump's folder, a tensor in it, and the start of its bytes."""

    file: str
    key: str
    offset: int


def _is_weight(item: Item) -> bool:
    return item.role == "weight" and item.value.has_values and item.value.nbytes > 0


def _sketch(item: Item, data: memoryview) -> Hashable:
    # An odd stride meets every byte of a number, and not only the same one of each.
    sample = bytes(data[:: len(data) // SAMPLED_BYTES | 1])
    return item.value.dtype, tuple(item.value.shape), sample


class StoredWeights:
    """Bytes are compared, since a fused optimizer or `.data` changes a weight without a trace."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The last values of each name, and the same by their sketch, which finds tied weights.
        self._by_name: dict[str, tuple[Hashable, Place]] = {}
        self._by_sketch: dict[Hashable, Place] = {}

    def find(self, item: Item) -> Place | None:
        if not _is_weight(item):
            return None
        data = item.value.bytes()
        sketch = _sketch(item, data)
        own_sketch, own_place = self._by_name.get(item.name, (None, None))
        place = own_place if own_sketch == sketch else self._by_sketch.get(sketch)
        return place if place is not None and self._holds(place, data) else None

    def note(self, item: Item, place: Place) -> None:
        if not _is_weight(item):
            return
        if item.name in self._by_name:
            self._by_sketch.pop(self._by_name[item.name][0], None)
        sketch = _sketch(item, item.value.bytes())
        self._by_name[item.name], self._by_sketch[sketch] = (sketch, place), place

    def _holds(self, place: Place, data: memoryview) -> bool:
        chunks = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
        try:
            with open(self._folder / place.file, "rb") as file:
                file.seek(place.offset)
                return all(file.read(len(chunk)) == bytes(chunk) for chunk in chunks)
        except FileNotFoundError:
            # Old files may have been deleted to make room.
            return False
