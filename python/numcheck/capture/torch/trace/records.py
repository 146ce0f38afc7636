"""Operators that have run, and wait to be looked at.

On the CPU they are looked at straight away. An accelerator's wait in a queue with their results'
extremes, which stay on the device and are fetched together.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .figures import Range, ranges
from .layers import History
from .operators import Operator
from .places import Place
from .storages import Held

# The queue keeps tensors that the script would have freed.
MOST_BYTES = 1 << 30
MOST_RECORDS = 8192


def is_asynchronous(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu


@dataclass
class Record:
    operator: Operator
    place: Place
    step: int
    history: History
    # The floating-point tensors that it read.
    inputs: list[Held]
    # Those, the other tensors and the numbers, in order and with their names in the schema.
    arguments: list[tuple[str, Any]]
    results: list[Held]
    # Of each result.
    ranges: list[Range] = field(default_factory=list)

    def argument(self, name: str) -> Any:
        return next((value for each, value in self.arguments if each == name), None)


class Queue:
    def __init__(self) -> None:
        # Each with the extremes that it needs.
        self.waiting: list[tuple[Callable[[list[Range]], None], list[tuple[Any, Any]]]] = []
        self._bytes = 0
        self._devices: set[torch.device] = set()
        self._lock = threading.RLock()

    def add(
        self,
        action: Callable[[list[Range]], None],
        pairs: list[tuple[Any, Any]],
        held: list[Held],
    ) -> None:
        """Runs the action once all that came before it has run."""
        with self._lock:
            self.waiting.append((action, pairs))
            self._bytes += sum(each.tensor.nbytes for each in held)
            self._devices.update(pair[0].device for pair in pairs if is_asynchronous(pair[0]))
            is_full = self._bytes > MOST_BYTES or len(self.waiting) > MOST_RECORDS
            if is_full or not self._devices:
                self.settle()

    def settle(self) -> None:
        """Waits for the devices, and runs every action."""
        with self._lock:
            waiting, self.waiting, self._bytes = self.waiting, [], 0
            while self._devices:
                device = self._devices.pop()
                # The extremes may have been computed on any stream.
                torch.get_device_module(device).synchronize(device)
            found = iter(ranges([pair for _, pairs in waiting for pair in pairs]))
            for action, pairs in waiting:
                action([next(found) for _ in pairs])
