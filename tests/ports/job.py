"""What every porting job has: a reference, ports with and without a bug, and the true pairs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs into the dark forest."
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Port:
    """One run of the port. Without a `bug` it is healthy."""

    bug: str | None = None
    block: int | None = None
    # The name of the reference's first wrong tensor starts with this.
    culprit: str | None = None
    # How the engine is run, where a job has several ways.
    way: str = ""
    # It is among the few that every run of the tests makes.
    always: bool = False

    @property
    def name(self) -> str:
        words = ["bug", self.bug, self.way, self.block] if self.bug else ["healthy", self.way]
        return "-".join(str(word) for word in words if word not in (None, ""))


class Job:
    ports: tuple[Port, ...] = ()
    # What diff needs besides the two dumps.
    flags: tuple[str, ...] = ()

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def write_reference(self, folder: Path) -> None:
        raise NotImplementedError

    def write_port(self, port: Port, folder: Path) -> None:
        raise NotImplementedError

    def true_pairs(self) -> dict[str, str]:
        """The port's name for each tensor of the reference that has one, by a rule on names alone.

        Where the names depend on the port, they are those of the last one written.
        """
        raise NotImplementedError

    def rearranged(self, port: Port, name: str, values: list[np.ndarray]) -> np.ndarray:
        """The port's values for the reference's tensor `name`, in its order, from every call.

        If they are fewer, they stand for its last ones.
        """
        [only] = values
        return only

    def tolerance(self, port: Port) -> float:
        """More than the relative error that rounding gives a true pair."""
        return 2e-5
