"""Making the links for the bad values of one primitive, constant or input."""

import math
from typing import Any

import numpy as np

from ....chain import reasons
from ....chain.links import Link, Start, likeliest
from ....chain.sites import Site
from ..interpreter import Path
from .epsilons import epsilon_among
from .faults import Spot
from .flaws import EXAMPLES, Flaw, flaws_on_host, is_float, on_host, worst
from .places import expression_at, frames_of, is_backward, is_differentiated, module_at, site_at
from .tags import Operands, Tagged, holding

# Their gradients can be bad where they are not, so the answer says whose gradient it is.
_STEEP = {"sqrt", "rsqrt", "cbrt", "pow", "integer_pow", "log", "log1p", "exp", "div", "atan2"}
_STEEP |= {"acos", "asin", "acosh", "atanh", "erf_inv"}
_SOFTMAXES = ("softmax", "logsumexp")


class Tagger:
    def __init__(self, step: int, operands: dict[Link, Operands]) -> None:
        self._step, self._operands = step, operands
        self._forward: dict[tuple[Any, ...], Any] = {}
        # Of the loops that are running, from the outside in.
        self.turns: list[int] = []

    def note(self, path: Path) -> None:
        """JAX computes part of a gradient right after its primitive, from the same expression."""
        equation = path[-1]
        is_forward = any(map(is_differentiated, path)) and not is_backward(path)
        if equation.primitive.name in _STEEP and is_forward:
            expression = expression_at(path)
            last = self._forward.setdefault(expression, equation)
            # The gradient of a power is another power of the same base.
            is_power = "pow" in last.primitive.name and last.invars[0] is equation.invars[0]
            if last.primitive is equation.primitive and not is_power:
                self._forward[expression] = equation

    def constant(self, array: Any, flaws: Flaw, path: Path) -> Tagged:
        if np.ndim(array) > 0 and flaws != Flaw.NEG_INF:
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

    def links_of(self, path: Path, inputs: list[Tagged], result: Any) -> tuple[Link, ...]:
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
        return holding(links, flaws)

    def _made(self, path: Path, inputs: list[Tagged], spot: Spot, result: Any) -> Link:
        fault = spot.fault(path[-1].params, result)
        fault.gradient_of = self._gradient_of(path)
        fault.lost_epsilon = epsilon_among(inputs)
        start = Start.CONSTANT if all(each.is_constant for each in inputs) else Start.ARITHMETIC
        why = reasons.why_made(fault)
        if self.turns and self.turns[0]:
            why += f", in turn {self.turns[0]} of the loop"
        link = self._link(path, self._name(path), start, fault.result, why)
        if math.isnan(fault.result) and _is_unused(inputs, spot):
            link.decisive = reasons.UNUSED_BRANCH
        self._operands[link] = Operands(result, spot.operands, module_at(path))
        return link

    def _handed_on(
        self, path: Path, inputs: list[Tagged], spot: Spot, result: Any, value: float
    ) -> list[Link]:
        held = [
            holding(each.links, flaws_on_host(spot.values_of(at))) if each.links else ()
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
        name: str = forward.primitive.name
        is_part = path[-1].primitive.name in _STEEP | {"mul"} or is_backward(path)
        return name if is_part else None

    def _name(self, path: Path) -> str:
        name: str = path[-1].primitive.name
        forward = self._gradient_of(path)
        if forward or is_backward(path):
            return f"{forward or name} backward"
        return name

    def _link(self, path: Path, op: str | None, start: Start, value: float, why: str) -> Link:
        return Link(op, site_at(path), self._step, start, value, why)


def _is_unused(inputs: list[Tagged], spot: Spot) -> bool:
    """Whether a gradient that a select made zero is what met the bad value."""
    places = (at for at, each in enumerate(inputs) if each.has_dropped and is_float(each.array))
    return spot.name in ("mul", "div") and any(not spot.values_of(at).any() for at in places)
