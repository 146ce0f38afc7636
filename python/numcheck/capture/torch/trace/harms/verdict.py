"""The harm that has been found, or that the script may yet recover from."""

import math

from .....chain.evidence import Evidence
from .....chain.links import Link, Start, likeliest
from .....chain.reasons import is_overflow
from .....sink.frames import Frame, Item
from ...values import capture
from ..exhibits import Exhibits, TorchLink
from ..layers import Layers
from ..sources import Source
from ..steps import steps
from ..storages import Held, is_nan, plain

# The name, role and values of the tensor that was harmed.
Harmed = tuple[str, str | None, Held]


def blame(source: Source) -> Link:
    same = [link for link in source.links if is_nan(link) == math.isnan(source.value)]
    faults = [link for link in source.links if link.start <= Start.DATA]
    return likeliest(same or faults or source.links)[0]


def is_meant(link: Link) -> bool:
    """An infinity that the script wrote itself."""
    return link.start is Start.CONSTANT and not is_nan(link)


def scale_can_mend(link: Link) -> bool:
    """Whether a lower loss scale might have prevented it."""
    return link.first.start is Start.RECEIVED or is_overflow(link.first.why)


class Verdict:
    def __init__(self, exhibits: Exhibits, layers: Layers) -> None:
        self._exhibits, self._layers = exhibits, layers
        self.found: Evidence | None = None
        # It is harm unless a later step is clean, since a script may skip its bad batches.
        self.pending: Evidence | None = None
        # The script may know of it, and then going on is enough.
        self._is_handled = False

    def evidence(self, harm: str, link: Link, harmed: Harmed | None = None) -> Evidence:
        """`harm` says where the step goes with {when}."""
        frame = None
        if harmed is not None and harmed[2].is_intact:
            name, role, held = harmed
            frame = Frame(steps.now, name, None, 0, [Item(name, role, capture(held.tensor, True))])
        self._name_bad_weight(link.first)
        harm = harm.replace("{when}", steps.in_words())
        return self._exhibits.evidence(harm, link, self._layers.history, frame)

    def _name_bad_weight(self, first: Link) -> None:
        assert isinstance(first, TorchLink)
        if first.start is Start.DATA and not first.in_batch:
            for name, weight in self._layers.weights():
                if (tensor := plain(weight)) is not None and first in Held(tensor).links():
                    first.input_name, first.role = name, "weight"

    def find(self, harm: str, link: Link, harmed: Harmed | None = None) -> None:
        self.found = self.found or self.evidence(harm, link, harmed)

    def suspect(
        self, harm: str, link: Link, harmed: Harmed | None = None, is_handled: bool = False
    ) -> None:
        if self.pending is None or (self._is_handled and not is_handled):
            self.pending, self._is_handled = self.evidence(harm, link, harmed), is_handled

    def go_on(self) -> None:
        """The script has gone on to its next batch."""
        if self._is_handled:
            self.recover()

    def recover(self) -> None:
        self.pending = None
