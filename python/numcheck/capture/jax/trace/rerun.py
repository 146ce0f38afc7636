"""Running a call again, with each bad value tagged by the chains that led to it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.extend.core as core
import numpy as np

from ....chain import reasons
from ....chain.evidence import Witness
from ....chain.links import Link, Start, likeliest
from ....chain.sites import Site
from ...arrays import ArrayValue
from ..interpreter import Interpreter, Path, apply
from .faults import Spot
from .flaws import EXAMPLES, Flaw, flaws_on_host, is_float, jit, on_host, worst
from .places import expression_at, frames_of, is_differentiated, is_transposed, module_at, site_at
from .roles import marks_loss

# Their gradients can be bad where they are not, so the answer says whose gradient it is.
_STEEP = {"sqrt", "rsqrt", "cbrt", "pow", "integer_pow", "log", "log1p", "exp", "div", "atan2"}
_STEEP |= {"acos", "asin", "acosh", "atanh", "erf_inv"}
_SOFTMAXES = ("softmax", "logsumexp")


class Tagged(NamedTuple):
    array: Any
    # The last link of each chain whose bad values it holds.
    links: tuple[Link, ...] = ()
    # A backward pass has put zeros in it, for a branch that the forward pass did not take.
    has_dropped: bool = False
    # It depends on no input.
    is_constant: bool = False
    # A constant that was added to it, but that is too small for its type.
    lost_epsilon: float | None = None


class Operands(NamedTuple):
    """A link's arrays, which stay where they are until the link is known to matter."""

    result: Any
    operands: Sequence[Any] = ()
    layer: str = ""
    name: str | None = None
    role: str = "output"

    def witness(self) -> Witness:
        storable = [each for each in self.operands if hasattr(each, "dtype") and _is_plain(each)]
        operands: Any = [ArrayValue(each, True) for each in storable]
        return Witness(ArrayValue(self.result, True), operands, self.layer, self.name, self.role)


def _is_plain(array: Any) -> bool:
    return isinstance(array.dtype, np.dtype) and array.dtype.kind != "V" or is_float(array)


def _holding(links: Sequence[Link], flaws: Flaw) -> tuple[Link, ...]:
    """For each flaw, the links that gave it. A sign may have changed on the way."""
    infinities = [link for link in links if math.isinf(link.value)]
    kept = list(likeliest(link for link in links if math.isnan(link.value) and flaws & Flaw.NAN))
    if flaws & ~Flaw.NAN:
        kept += likeliest(infinities)
    return tuple(kept)


class Rerun(Interpreter):
    def __init__(self, step: int, operands: dict[Link, Operands]) -> None:
        self._step, self._operands = step, operands
        # The bad inputs. Outside jax.jit, a copy of one may look like a constant.
        self.known: list[Tagged] = []
        self.loss_was_bad = False
        self._forward: dict[tuple[Any, ...], Any] = {}
        self._compiled: dict[int, Any] = {}
        self._last_turns: dict[int, tuple[list[Any], list[Flaw], list[Tagged]]] = {}
        self._turns: list[int] = []

    def array(self, value: Tagged) -> Any:
        return value.array

    def row(self, value: Tagged, index: int) -> Tagged:
        array = value.array[index]
        links = _holding(value.links, flaws_on_host(array)) if value.links else ()
        return value._replace(array=array, links=links)

    def stack(self, rows: Sequence[Tagged]) -> Tagged:
        links = [link for row in rows for link in row.links]
        stack = np.stack if is_float(rows[0].array) else super().stack
        return Tagged(stack([row.array for row in rows]), _holding(links, ~Flaw.NONE))

    def constant(self, array: Any, path: Path) -> Tagged:
        if not (flaws := flaws_on_host(array)):
            return Tagged(array, is_constant=np.ndim(array) == 0)
        values = on_host(array)
        for each in self.known if values.ndim else ():
            if np.array_equal(values, on_host(each.array).astype(values.dtype), equal_nan=True):
                return Tagged(array, each.links)
        if values.ndim > 0 and flaws != Flaw.NEG_INF:
            operands = Operands(array, name="constant", role="input")
            return self.came_in(operands, "an array that the function reads", site_at(path))
        value = worst(flaws)
        name = path[-1].params.get("name", path[-1].primitive.name).strip("_") if path else None
        link = self._link(path, name, Start.CONSTANT, value, reasons.why_written(value))
        self._operands[link] = Operands(array, (), module_at(path))
        return Tagged(array, (link,))

    def came_in(self, given: Operands, name: str, site: Site, in_batch: bool = False) -> Tagged:
        values, links = on_host(given.result), []
        for bad in (np.isnan(values), np.isinf(values)):
            if bad.any():
                index = [int(each) for each in np.unravel_index(bad.argmax(), values.shape)]
                value = float(values[tuple(index)])
                why = reasons.why_came_in(value, name, index, in_batch)
                links.append(Link(None, site, self._step, Start.DATA, value, why))
                self._operands[links[-1]] = given
        return Tagged(given.result, tuple(links))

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
        self._turns.append(number)
        # What is constant in the first turn need not be in the next.
        results = self.run(body, [each._replace(is_constant=False) for each in inputs], path)
        self._turns.pop()
        flaws = [flaws_on_host(each.array) for each in results]
        self._last_turns[id(body)] = given, flaws, results
        return results

    def primitive(self, path: Path, inputs: list[Tagged]) -> list[Tagged]:
        equation = path[-1]
        name = equation.primitive.name
        if not equation.outvars:
            # It only prints or calls back, and has done so already.
            return []
        self.loss_was_bad |= marks_loss(equation) and bool(inputs[0].links)
        is_backward = any(map(is_transposed, path))
        if name in _STEEP and any(map(is_differentiated, path)):
            self._forward.setdefault(expression_at(path), equation)
        shared = Tagged(
            None,
            has_dropped=is_backward and (name == "select_n" or any(x.has_dropped for x in inputs)),
            is_constant=all(each.is_constant for each in inputs),
        )
        return [
            shared._replace(
                array=result,
                links=self._links_of(path, inputs, result),
                lost_epsilon=_lost_epsilon(equation, inputs, result),
            )
            for result in apply(equation, [each.array for each in inputs])
        ]

    def _links_of(self, path: Path, inputs: list[Tagged], result: Any) -> tuple[Link, ...]:
        if not (flaws := flaws_on_host(result)):
            return ()
        values = on_host(result)
        links: list[Link] = []
        for flaw, value in EXAMPLES.items():
            if flaw & flaws:
                mask = np.asarray(np.isnan(values) if flaw is Flaw.NAN else values == value)
                spot = Spot(path[-1].primitive.name, [each.array for each in inputs], mask)
                links += self._handed_on(path, inputs, spot, result, value)
                if (made := spot.of_finite_operands()).mask.any():
                    links.append(self._made(path, inputs, made, result))
        return _holding(links, flaws)

    def _made(self, path: Path, inputs: list[Tagged], spot: Spot, result: Any) -> Link:
        fault = spot.fault(path[-1].params, result)
        fault.gradient_of = self._gradient_of(path)
        fault.lost_epsilon = next((x.lost_epsilon for x in inputs if x.lost_epsilon), None)
        start = Start.CONSTANT if all(each.is_constant for each in inputs) else Start.ARITHMETIC
        why = reasons.why_made(fault)
        if self._turns and self._turns[0]:
            why += f", in turn {self._turns[0]} of the loop"
        link = self._link(path, self._name(path), start, fault.result, why)
        if math.isnan(fault.result) and _is_unused(inputs, spot):
            link.decisive = reasons.UNUSED_BRANCH
        self._operands[link] = Operands(result, spot.operands, module_at(path))
        return link

    def _handed_on(
        self, path: Path, inputs: list[Tagged], spot: Spot, result: Any, value: float
    ) -> list[Link]:
        held = [
            _holding(each.links, flaws_on_host(spot.values_of(at))) if each.links else ()
            for at, each in enumerate(inputs)
        ]
        parents = [link for links in held for link in links]
        same = [link for link in parents if math.isnan(link.value) == math.isnan(value)]
        if not math.isnan(value):
            # A primitive that can turn NaN into Inf, such as nan_to_num's, still has a parent.
            return [link for link in same if link.value == value] or same or parents
        is_unused = bool(parents) and _is_unused(inputs, spot)
        if same and not is_unused:
            return same
        fault = spot.fault(path[-1].params, result)
        if any(word in f.function_name for f in frames_of(path) for word in _SOFTMAXES):
            fault.op = "softmax" if spot.name == "sub" else fault.op
        links = []
        for parent in same or likeliest(parents):
            if parent.decisive == reasons.UNUSED_BRANCH:
                links.append(parent)
                continue
            given = next((x for x in fault.values if not math.isfinite(x)), parent.value)
            how = reasons.UNUSED_BRANCH if is_unused else reasons.how_turned(fault, given)
            why = reasons.why_turned(given, value, how)
            link = self._link(path, self._name(path), parent.start, value, why)
            link.parent = parent
            link.decisive = how if how in (reasons.UNUSED_BRANCH, reasons.MASKED_ROW) else ""
            self._operands[link] = Operands(result, spot.operands, module_at(path))
            links.append(link)
        return links

    def _gradient_of(self, path: Path) -> str | None:
        forward = self._forward.get(expression_at(path))
        if forward is None or forward is path[-1]:
            return None
        is_repeated = any("rematted" in str(each.source_info.name_stack) for each in path)
        name: str = forward.primitive.name
        return None if is_repeated and forward.params == path[-1].params and (
            name == path[-1].primitive.name
        ) else name

    def _name(self, path: Path) -> str:
        name: str = path[-1].primitive.name
        forward = self._gradient_of(path)
        if forward or any(map(is_transposed, path)):
            return f"{forward or name} backward"
        return name

    def _link(self, path: Path, op: str | None, start: Start, value: float, why: str) -> Link:
        return Link(op, site_at(path), self._step, start, value, why)


def _is_unused(inputs: list[Tagged], spot: Spot) -> bool:
    """Whether a gradient that a select made zero is what met the bad value."""
    places = (at for at, each in enumerate(inputs) if each.has_dropped and is_float(each.array))
    return spot.name in ("mul", "div") and any(not spot.values_of(at).any() for at in places)


def _lost_epsilon(equation: Any, inputs: list[Tagged], result: Any) -> float | None:
    return None
