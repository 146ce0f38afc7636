"""Judging which of the bad values that calls give do harm."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ....chain.links import name_of
from .calls import Call
from .flaws import Flaw, on_host, worst
from .suspects import Source, Suspect, Suspects

# A loss scaler halves its scale at each skipped step, so it has no more to try after so many.
MOST_SKIPPED = 50
# At the end of a run, so many skipped steps in a row count if their losses were bad too.
MOST_SKIPPED_AT_END = 3
_ABOUT_BAD_VALUES = re.compile(r"\b(nans?|inf|infs|infinit\w*|diverg\w*)\b|finite", re.IGNORECASE)


class Harm(NamedTuple):
    suspect: Suspect
    # The output that holds the bad value.
    place: int
    # Such as "loss".
    subject: str
    role: str = "output"
    remark: str = ""

    def __str__(self) -> str:
        call = self.suspect.call
        value = name_of(worst(call.flaws[self.place]))
        trains = self.suspect.roles.has_gradient or self.role == "weight"
        when = f"step {call.step}" if trains else f"step {call.step} of {call.name}"
        return f"{self.subject} is {value} in {when}{self.remark}"


def _loss(suspect: Suspect) -> Harm | None:
    return Harm(suspect, suspect.bad_losses[0], "loss") if suspect.bad_losses else None


def _gradient(suspect: Suspect) -> Harm | None:
    if not suspect.bad_gradients:
        return None
    return Harm(suspect, suspect.bad_gradients[0], "a gradient", "grad")


def _got_worse(suspect: Suspect, new: int, old: int) -> bool:
    """A weight may hold -Inf from the start, as a table of banned transitions does."""
    call = suspect.call
    if new not in call.flaws or old not in suspect.input_flaws:
        return new in call.flaws
    after, before = on_host(call.outputs[new]), on_host(call.inputs[old])
    return bool((~np.isfinite(after) & (after != before) & ~np.isnan(before)).any())


def _spoiled_state(suspect: Suspect) -> Harm | None:
    roles = suspect.roles
    for new, old in (*roles.weights.items(), *roles.state.items()):
        if _got_worse(suspect, new, old):
            return _loss(suspect) or Harm(suspect, new, suspect.call.input_names[old], "weight")
    for new in roles.new_weights:
        if suspect.call.flaws.get(new, 0) & Flaw.NAN:
            return _loss(suspect) or Harm(suspect, new, suspect.call.output_names[new], "weight")
    return None


def _was_skipped(suspect: Suspect) -> bool:
    """In a loop of steps, the others still change the weights."""
    call, weights = suspect.call, suspect.roles.weights
    if suspect.roles.has_loop:
        return True
    return all(
        np.array_equal(call.outputs[new], call.inputs[old], equal_nan=True)
        for new, old in weights.items()
    )


def _harm_to(name: str, source: Source) -> Harm:
    """The earlier call's output has become this weight. If that step's loss was bad, it says so."""
    maker = source.suspect
    makers = [maker, *(each.suspect for each in maker.sources.values())]
    loss = next(filter(None, map(_loss, makers)), None)
    return loss or Harm(maker, source.place, name, "weight")


def _became_weight(suspect: Suspect, at: int, source: Source) -> bool:
    maker = source.suspect
    is_old_mask = suspect.input_flaws[at] == Flaw.NEG_INF in maker.input_flaws.values()
    if at not in suspect.roles.weight_inputs or is_old_mask:
        return False
    if suspect.bad_losses or suspect.bad_gradients:
        return maker.call.key != suspect.call.key or at not in maker.input_flaws
    is_new = source.is_exact and not maker.input_flaws
    return is_new and bool(suspect.input_flaws[at] & Flaw.NAN)


def _became_state(suspect: Suspect, at: int, source: Source) -> bool:
    """The function gets its own output back, where it last had a finite value to compute on."""
    call, maker = suspect.call, source.suspect
    is_fed_back = source.is_exact and (maker.call.key, maker.call.structure) == (
        call.key,
        call.structure,
    )
    return (
        is_fed_back
        and not maker.roles.has_gradient
        and at not in maker.input_flaws
        and suspect.input_flaws[at] != Flaw.NEG_INF
        and maker.roles.computes_on(source.place, at)
    )


def _took_bad_state(suspect: Suspect) -> Harm | None:
    """What an earlier call gave has replaced a weight, or the state of a simulation."""
    for at, source in suspect.sources.items():
        if _became_weight(suspect, at, source):
            return _harm_to(suspect.call.input_names[at], source)
        if _became_state(suspect, at, source):
            name = suspect.call.input_names[at]
            return _loss(source.suspect) or Harm(source.suspect, source.place, name)
    return None


def _applied_gradient(suspect: Suspect) -> Harm | None:
    """It was given a bad gradient and the weights that this is for, and gave bad ones back."""
    call = suspect.call
    for maker in (source.suspect for source in suspect.sources.values()):
        weights = {id(maker.call.given[at]) for at in maker.roles.weight_inputs}
        for new in call.flaws if maker.bad_gradients and not suspect.roles.has_gradient else ():
            for old in suspect.roles.carried_by(new):
                is_alike = np.shape(call.inputs[old]) == np.shape(call.outputs[new])
                if id(call.given[old]) in weights and is_alike and _got_worse(suspect, new, old):
                    return _loss(maker) or Harm(suspect, new, call.input_names[old], "weight")
    return None


class Judge:
    def __init__(self) -> None:
        self._suspects = Suspects()
        # For each function, how many of its last calls gave bad values that were never applied.
        self._skipped: Counter[Any] = Counter()
        # Functions that went on well after such a call, so the script knows how to skip.
        self._recovered: set[Any] = set()
        self._last: Suspect | None = None
        self._unsettled: Harm | None = None

    def see_clean(self, call: Call) -> Harm | None:
        self._last = None
        self._went_well(call)
        if self._unsettled and self._takes_gradient(call, self._unsettled.suspect):
            self._unsettled = None
        # A weight may go bad in a part that no loss reads yet, such as a rare word's embedding.
        return _took_bad_state(self._suspect(call)) if self._suspects.gave_nan_to(call) else None

    def see_bad(self, call: Call) -> Harm | None:
        suspect = self._last = self._suspect(call)
        harm = _took_bad_state(suspect) or _applied_gradient(suspect) or _spoiled_state(suspect)
        harm = harm or self._bad_step(suspect)
        self._suspects.add(suspect)
        return harm

    def harm_at_end(self, error: BaseException | None) -> Harm | None:
        harm, last = self._unsettled, self._last
        if harm is not None:
            key = harm.suspect.call.key
            is_dropped = harm.suspect.roles.updates or key in self._recovered
            has_given_up = harm.subject == "loss" and self._skipped[key] >= MOST_SKIPPED_AT_END
            if _is_about_bad_values(error) or has_given_up or not is_dropped:
                return harm
        if last is not None and _is_about_bad_values(error):
            flaws = last.call.flaws
            place = min(flaws, key=lambda at: not flaws[at] & Flaw.NAN)
            if flaws[place] != Flaw.NEG_INF:
                remark = f", and then the script raised {type(error).__name__}"
                return Harm(last, place, last.call.output_names[place], remark=remark)
        return None

    def _suspect(self, call: Call) -> Suspect:
        suspect = Suspect(call)
        for at in suspect.input_flaws if self._suspects.kept else ():
            if source := self._suspects.source_of(call.given[at], call.inputs[at]):
                suspect.sources[at] = source
        return suspect

    def _takes_gradient(self, call: Call, maker: Suspect) -> bool:
        return any(maker.place_of(each) in maker.bad_gradients for each in call.given)

    def _went_well(self, call: Call) -> None:
        if self._unsettled and self._unsettled.suspect.call.key == call.key:
            self._recovered.add(call.key)
            self._skipped[call.key] = 0
            if not self._accumulates(call, self._unsettled.suspect):
                self._suspects.forget(call.key)
            self._unsettled = None

    def _accumulates(self, call: Call, earlier: Suspect) -> bool:
        """The weights are still the same, so the bad gradient may yet be applied."""
        before = earlier.call.given
        places = [at for at in earlier.roles.weight_inputs if at < len(call.given)]
        return any(call.given[at] is before[at] for at in places)

    def _bad_step(self, suspect: Suspect) -> Harm | None:
        """A step whose gradients are dropped does no harm, even if its loss is bad."""
        call, roles = suspect.call, suspect.roles
        harm = _loss(suspect) or _gradient(suspect)
        if harm is None:
            self._went_well(call)
            return None
        has_bad_weights = any(
            suspect.input_flaws.get(at, 0) & Flaw.NAN for at in roles.weight_inputs
        )
        may_be_dropped = _was_skipped(suspect) if roles.updates else bool(suspect.bad_gradients)
        if not may_be_dropped or (has_bad_weights and suspect.bad_losses):
            return harm
        self._skipped[call.key] += 1
        self._unsettled = harm
        if self._skipped[call.key] >= MOST_SKIPPED:
            return harm._replace(remark=f", and in each of the {MOST_SKIPPED - 1} steps before")
        return None


def _is_about_bad_values(error: BaseException | None) -> bool:
    is_check = isinstance(error, AssertionError | ArithmeticError | SystemExit)
    return is_check or bool(_ABOUT_BAD_VALUES.search(str(error)))
