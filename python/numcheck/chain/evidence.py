"""What a dump holds of a harm: its chain as frames, after the frames that led up to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..sink.frames import Frame, Item, Value, join
from .links import Link, Start


@dataclass
class Evidence:
    # Such as "loss is NaN in step 3".
    harm: str
    frames: list[Frame]
    # This rank only got the value from another.
    received: bool = False
    # Lines for the manifest that describe no tensor.
    notes: list[dict[str, Any]] = field(default_factory=list)
    # What to do next, if the answer does not say.
    advice: str = ""


# Writes the evidence and ends the run, usually by raising.
Stop = Callable[[Evidence], None]


class Watch(Protocol):
    """Watches one framework from its construction on, and calls its Stop on the first harm."""

    def harm_at_end(self, error: BaseException | None) -> Evidence | None:
        """What the run did not live to show, or what caused the `error` that ended it."""

    def close(self) -> None: ...


@dataclass
class Witness:
    """A link's tensors. The result may be figures alone."""

    result: Value
    operands: list[Value] = field(default_factory=list)
    # The module in which the operator ran.
    layer: str = ""
    # Of bad data, which no operator made.
    name: str | None = None
    role: str = "output"


def _frame_of(link: Link, witness: Witness, keys: dict[str, Any]) -> Frame:
    keys = ({"op": link.op} if link.op else {}) | link.site.keys() | keys
    if witness.name is not None:
        item = Item(witness.name, witness.role, witness.result, keys=keys)
        return Frame(link.step, witness.layer, None, 0, [item])
    layer = join(witness.layer, (link.op or "").replace(" ", "_"))
    items = [
        Item(f"{layer}.input[{place}]", "input", operand, allowed=link.parent is None)
        for place, operand in enumerate(witness.operands)
    ]
    items.append(Item(f"{layer}.output", "output", witness.result, keys=keys))
    return Frame(link.step, layer, None, 0, items)


def evidence_of(
    harm: str,
    chain: list[tuple[Link, Witness]],
    before: list[Frame],
    harmed: Frame | None = None,
) -> Evidence:
    """`before` are the step's inputs and the last frames, and `harmed` the loss or the weight."""
    first = chain[0][0]
    decisive = next((link.decisive for link, _ in chain if link.decisive), "")
    received = first.start is Start.RECEIVED
    head: dict[str, Any] = {"harm": harm, "why": "; ".join(filter(None, (first.why, decisive)))}
    head |= {"received": True} if received else {}
    frames = [
        _frame_of(link, witness, {"chain": place} | ({"why": link.why} if place else head))
        for place, (link, witness) in enumerate(chain)
    ]
    for frame in before:
        frame.batch = first.step
        # Had their bad values done the harm, the chain would begin with them.
        for item in frame.items:
            item.allowed = True
    frames = [*before, *frames, *([harmed] if harmed else [])]
    calls: dict[tuple[int, str], int] = {}
    for frame in frames:
        frame.call = calls[frame.batch, frame.layer] = calls.get((frame.batch, frame.layer), -1) + 1
    return Evidence(harm, frames, received)
