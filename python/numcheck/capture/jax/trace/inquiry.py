"""Finding the chain that led to a harm, across calls, and putting the evidence together."""

import numpy as np

from ....chain.evidence import Evidence, Witness, evidence_of
from ....chain.links import Link, Start, likeliest
from ....sink.frames import Frame, Item
from ...arrays import ArrayValue
from ...trees import leaves
from .calls import Call
from .flaws import Flaw, flaws_of, worst
from .harm import Harm
from .rerun import Rerun
from .suspects import Suspect
from .tags import Operands, Tagged

# Beyond this, the dump has only figures of the step's inputs. The smallest are kept first.
MOST_INPUT_BYTES = 1 << 30
NOT_REPRODUCED = (
    "run again one primitive at a time, the step gave no such value; XLA may have fused or "
    "reordered its arithmetic, or the step depends on a callback or a mutable array"
)
MADE_OUTSIDE = "; it was made outside jax.jit and jax.grad, or loaded so"


class Inquiry:
    def __init__(self) -> None:
        self._operands: dict[Link, Operands] = {}
        self._outputs: dict[Suspect, list[Tagged]] = {}
        self._makers: dict[Link, Suspect] = {}

    def evidence(self, harm: Harm) -> Evidence:
        call = harm.suspect.call
        try:
            last = self._last_link(harm)
            why = NOT_REPRODUCED
        except Exception as failure:
            last, why = None, f"numcheck could not run the step again: {failure!r:.200}"
        output = call.outputs[harm.place]
        if last is None:
            value = worst(call.flaws[harm.place])
            last = Link(call.name, call.site, call.step, Start.ARITHMETIC, value, why)
            self._operands[last] = Operands(_present(output, value))
        first = self._makers.get(last.first, harm.suspect)
        chain: list[tuple[Link, Witness]] = [
            (link, self._operands[link].witness()) for link in last.chain()
        ]
        outputs = self._outputs.get(harm.suspect)
        shown = _present(output, outputs[harm.place].array if outputs else last.value)
        name = "loss" if harm.subject == "loss" else f"{call.name}.{call.output_names[harm.place]}"
        harmed = Frame(call.step, "", None, 0, [Item(name, harm.role, ArrayValue(shown, True))])
        return evidence_of(str(harm), chain, [_inputs_of(first)], harmed)

    def _last_link(self, harm: Harm) -> Link | None:
        links = self._tagged_outputs(harm.suspect)[harm.place].links
        is_nan = harm.suspect.call.flaws[harm.place] & Flaw.NAN
        if is_nan:
            links = tuple(link for link in links if np.isnan(link.value)) or links
        else:
            # XLA multiplies by a mask as if it selected, so there 0 times Inf is no NaN.
            links = tuple(link.parent or link if np.isnan(link.value) else link for link in links)
        if len({link.first for link in links}) > 1:
            self._mark_habits([link.first for link in links])
        return next(iter(likeliest(links)), None)

    def _tagged_outputs(self, suspect: Suspect) -> list[Tagged]:
        if suspect not in self._outputs:
            call = suspect.call
            rerun = Rerun(call.step, self._operands)
            inputs = [self._tagged_input(suspect, at, rerun) for at in range(len(call.inputs))]
            rerun.known = [each for each in inputs if each.links]
            outputs = rerun.run(call.program, inputs)
            if not all(outputs[place].links for place in call.flaws):
                compiled = rerun.run_as_compiled(call.program, inputs)
                outputs = [a if a.links else b for a, b in zip(outputs, compiled, strict=True)]
            self._outputs[suspect] = outputs
            self._makers = dict.fromkeys(self._operands, suspect) | self._makers
        return self._outputs[suspect]

    def _tagged_input(self, suspect: Suspect, at: int, rerun: Rerun) -> Tagged:
        call, array = suspect.call, suspect.call.inputs[at]
        if at not in suspect.input_flaws:
            return Tagged(array)
        if source := suspect.sources.get(at):
            links = self._tagged_outputs(source.suspect)[source.place].links
            return Tagged(array, links)
        name, is_state = call.input_names[at], _is_state(suspect, at)
        given = Operands(array, name=name, role="weight" if is_state else "input")
        tagged = rerun.tagger.came_in(given, name, call.site, in_batch=not is_state)
        for link in tagged.links if is_state else ():
            link.why += MADE_OUTSIDE
        return tagged

    def _mark_habits(self, firsts: list[Link]) -> None:
        """A line that made such values in the call before, with no harm, is the less likely."""
        for maker in {self._makers[link] for link in firsts}:
            if (previous := maker.call.previous) is not None:
                habits = _beginnings(previous)
                for link in firsts:
                    name = self._operands[link].name
                    link.is_habit |= (link.op, link.site if link.op else name) in habits


def _beginnings(call: Call) -> set[tuple[str | None, object]]:
    """Habits only rank the chains, so a call that cannot run again has none."""
    links: dict[Link, Operands] = {}
    rerun = Rerun(call.step, links)
    try:
        inputs = list(map(Tagged, call.inputs))
        for at in flaws_of(call.inputs):
            inputs[at] = rerun.tagger.came_in(
                Operands(call.inputs[at], name=call.input_names[at]), "", call.site
            )
        rerun.run(call.program, inputs)
    except (RuntimeError, TypeError, ValueError):
        return set()
    firsts = (link for link in links if link.parent is None)
    return {(link.op, link.site if link.op else links[link].name) for link in firsts}


def _present(array: object, otherwise: object) -> object:
    is_deleted = getattr(array, "is_deleted", lambda: False)()
    return otherwise if is_deleted else array


def _is_state(suspect: Suspect, at: int) -> bool:
    roles = suspect.roles
    return at in roles.weight_inputs or at in roles.state.values()


def _inputs_of(suspect: Suspect) -> Frame:
    call, room, items = suspect.call, MOST_INPUT_BYTES, {}
    sizes = [getattr(each, "nbytes", 0) for each in call.inputs]
    for at in sorted(range(len(sizes)), key=lambda at: (_is_state(suspect, at), sizes[at])):
        if _present(call.inputs[at], None) is not None:
            for name, array in leaves(call.input_names[at], call.inputs[at]):
                room -= sizes[at]
                role = "weight" if _is_state(suspect, at) else "input"
                items[at] = Item(f"{call.name}.{name}", role, ArrayValue(array, room >= 0))
    return Frame(call.step, call.name, None, 0, [items[at] for at in sorted(items)])
