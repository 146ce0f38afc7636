"""Running a call again, with each bad value tagged by the chains that led to it."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.extend.core as core
import numpy as np

from ....chain.links import Link
from ..interpreter import Interpreter, Path, apply
from .collected import run_compiled, run_shards
from .epsilons import lost_epsilon
from .flaws import Flaw, flaws_on_host, is_float, jit, on_host
from .places import is_backward
from .tagger import Tagger
from .tags import Operands, Tagged, holding


class Rerun(Interpreter):
    def __init__(self, step: int, operands: dict[Link, Operands]) -> None:
        self.tagger = Tagger(step, operands)
        # The bad inputs. Outside jax.jit, a copy of one may look like a constant.
        self.known: list[Tagged] = []
        self._compiled: dict[int, Any] = {}
        self._last_turns: dict[int, tuple[list[Any], list[Flaw], list[Tagged]]] = {}
        self._collected: Iterator[list[Any]] = iter(())

    def array(self, value: Tagged) -> Any:
        return value.array

    def row(self, value: Tagged, index: int) -> Tagged:
        array = value.array[index]
        links = holding(value.links, flaws_on_host(array)) if value.links else ()
        return value._replace(array=array, links=links)

    def stack(self, rows: Sequence[Tagged]) -> Tagged:
        links = [link for row in rows for link in row.links]
        stack = np.stack if is_float(rows[0].array) else super().stack
        return Tagged(stack([row.array for row in rows]), holding(links, ~Flaw.NONE))

    def constant(self, array: Any, path: Path) -> Tagged:
        if not (flaws := flaws_on_host(array)):
            return Tagged(array, is_constant=np.ndim(array) == 0)
        values = on_host(array)
        for each in self.known if values.ndim else ():
            if np.array_equal(values, on_host(each.array).astype(values.dtype), equal_nan=True):
                return Tagged(array, each.links)
        return self.tagger.constant(array, flaws, path)

    def run_as_compiled(self, program: Any, inputs: list[Tagged]) -> list[Tagged]:
        """With XLA's rewrites, which round differently. A loop then counts as one primitive."""
        self._collected = iter(run_compiled(program, [each.array for each in inputs]))
        self.has_values = False
        return self.run(program, inputs)

    def step(self, path: Path, inputs: list[Tagged]) -> list[Tagged]:
        equation = path[-1]
        if equation.primitive.name != "shard_map" or not self.has_values:
            return super().step(path, inputs)
        arrays = [each.array for each in inputs]
        self._collected = iter(run_shards(equation, arrays))
        blocks = zip(inputs, next(self._collected), strict=True)
        self.has_values = False
        inside = self.run(equation.params["jaxpr"], [x._replace(array=b) for x, b in blocks], path)
        self.has_values = True
        results = zip(inside, apply(equation, arrays), strict=True)
        return [each._replace(array=array) for each, array in results]

    def turn(self, body: Any, inputs: list[Tagged], path: Path, number: int) -> list[Tagged]:
        """A turn that is given and gives the same flaws as the last runs compiled."""
        if id(body) not in self._compiled:
            self._compiled[id(body)] = jit(core.jaxpr_as_fun(body))
        given = [each.links for each in inputs]
        last_given, last_flaws, last = self._last_turns.get(id(body), (None, [], []))
        if given == last_given and not body.effects:
            arrays = self._compiled[id(body)](*(each.array for each in inputs))
            if list(map(flaws_on_host, arrays)) == last_flaws:
                return [old._replace(array=new) for old, new in zip(last, arrays, strict=True)]
        self.tagger.turns.append(number)
        # What is constant in the first turn need not be in the next.
        results = self.run(body, [each._replace(is_constant=False) for each in inputs], path)
        self.tagger.turns.pop()
        flaws = [flaws_on_host(each.array) for each in results]
        self._last_turns[id(body)] = given, flaws, results
        return results

    def primitive(self, path: Path, inputs: list[Tagged]) -> list[Tagged]:
        equation = path[-1]
        name = equation.primitive.name
        if not equation.outvars:
            # It only prints or calls back, and has done so already.
            return []
        self.tagger.note(path)
        drops = name == "select_n" or any(each.has_dropped for each in inputs)
        arrays = [each.array for each in inputs]
        results = apply(equation, arrays) if self.has_values else next(self._collected)
        shared = Tagged(
            None,
            has_dropped=drops and is_backward(path),
            is_constant=all(each.is_constant for each in inputs),
        )
        return [
            shared._replace(
                array=result,
                links=self.tagger.links_of(path, inputs, result),
                lost_epsilon=lost_epsilon(path, inputs, result),
            )
            for result in results
        ]
