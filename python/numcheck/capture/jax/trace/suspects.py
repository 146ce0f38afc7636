"""The last calls that gave bad values, any of which a later call may turn into harm."""

import functools
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from .calls import Call
from .flaws import Flaw, flaws_of, on_host
from .losses import named_losses
from .roles import Roles

# Each holds on to its inputs, so only the first and the last few of a function are kept.
MOST_OF_A_FUNCTION = 3
MOST = 8

_roles: "weakref.WeakKeyDictionary[Any, Roles]" = weakref.WeakKeyDictionary()


class Source(NamedTuple):
    """An output of an earlier call."""

    suspect: "Suspect"
    place: int
    # False if the script computed with it on the way.
    is_exact: bool


class Suspect:
    def __init__(self, call: Call) -> None:
        self.call = call
        if call.program not in _roles:
            _roles[call.program] = Roles(call.program)
        self.roles = _roles[call.program]
        self.bad_gradients = sorted(self.roles.gradients & call.flaws.keys())
        # Where its bad inputs came from, by place.
        self.sources: dict[int, Source] = {}

    @functools.cached_property
    def input_flaws(self) -> dict[int, Flaw]:
        return flaws_of(self.call.inputs)

    @functools.cached_property
    def bad_losses(self) -> list[int]:
        if self.roles.losses:
            return self.roles.bad_losses(self.call.flaws)
        return sorted(named_losses(self.call, self.roles) & self.call.flaws.keys())

    def place_of(self, value: Any) -> int | None:
        """Of the bad output that is `value` itself."""
        outputs = {at: self.call.outputs[at] for at in self.call.flaws}
        return next((at for at, output in outputs.items() if output is value), None)

    def place_of_copy(self, value: Any) -> int | None:
        for at in self.call.flaws:
            output = self.call.outputs[at]
            is_gone = isinstance(output, jax.Array) and output.is_deleted()
            is_alike = not is_gone and np.shape(output) == np.shape(value) != ()
            if is_alike and np.array_equal(on_host(output), on_host(value), equal_nan=True):
                return at
        return None

    def place_of_gradient(self, value: Any) -> int | None:
        shapes = {at: np.shape(self.call.outputs[at]) for at in self.bad_gradients}
        return next((at for at, shape in shapes.items() if shape == np.shape(value)), None)


class Suspects:
    def __init__(self) -> None:
        self.kept: list[Suspect] = []

    def add(self, suspect: Suspect) -> None:
        same = [each for each in self.kept if each.call.key == suspect.call.key]
        if len(same) >= MOST_OF_A_FUNCTION:
            self._drop(same[1])
        elif len(self.kept) >= MOST:
            self._drop(self.kept[0])
        self.kept.append(suspect)

    def forget(self, function: Any) -> None:
        for each in [each for each in self.kept if each.call.key == function]:
            self._drop(each)

    def gave_nan_to(self, call: Call) -> bool:
        givers = (
            each.call.outputs[at]
            for each in self.kept
            for at, flaws in each.call.flaws.items()
            if flaws & Flaw.NAN
        )
        return not set(map(id, givers)).isdisjoint(map(id, call.given)) if self.kept else False

    def source_of(self, given: Any, value: Any) -> Source | None:
        """`given` may have been donated, and `value` is then its copy."""
        latest_first = self.kept[::-1]
        for each in latest_first:
            if (place := each.place_of(given)) is not None:
                return Source(each, place, True)
        for each in latest_first:
            if (place := each.place_of_copy(value)) is not None:
                return Source(each, place, True)
        # Outside any watched call, the script may have scaled a gradient or applied it.
        for each in latest_first:
            if (place := each.place_of_gradient(value)) is not None:
                return Source(each, place, False)
        return None

    def _drop(self, dropped: Suspect) -> None:
        """What it only handed on is then taken to come straight from its own source."""
        self.kept.remove(dropped)
        for each in self.kept:
            for at, source in list(each.sources.items()):
                if source.suspect is dropped:
                    del each.sources[at]
                    if earlier := dropped.sources.get(at):
                        each.sources[at] = earlier._replace(is_exact=False)
