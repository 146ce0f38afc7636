"""Reading from a jaxpr which outputs are the loss, the gradients and the new weights."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.extend.core as core

from ..interpreter import CALLS, Path
from .flaws import is_float
from .places import is_differentiated, is_transposed

LOSS_MARK = "numcheck.loss"
# A loss is still the loss after these, as when it is averaged over steps or devices.
_AVERAGES = {
    *("add", "div", "mul", "neg", "psum", "psum_invariant", "reduce_sum", "convert_element_type"),
    *("broadcast_in_dim", "dynamic_slice", "reshape", "slice", "squeeze", "stop_gradient"),
    *("copy", "transpose", "name", "pvary", "reshard", "sharding_constraint"),
}
# Running totals, records and histories are kept with these alone.
_TALLIES = _AVERAGES | {
    *("sub", "min", "max", "select_n", "lt", "le", "gt", "ge", "eq", "ne", "is_finite", "and"),
    *("or", "not", "concatenate", "dynamic_update_slice", "gather", "pad", "rev", "scatter"),
    *("scatter-add", "stack"),
}


class Flow(NamedTuple):
    """What a value comes from. A set of inputs is an integer with a bit for each."""

    # The losses of which it is a sum or a mean, with a bit for each.
    losses: int = 0
    after_gradient: bool = False
    # The inputs that reach it other than through a backward pass.
    carries: int = 0
    # The inputs that reach it through more than a tally.
    computed_from: int = 0
    # A loop of steps both differentiates and updates it.
    is_trained: bool = False
    # The equation that made it.
    path: Path = ()

    def __or__(self, other: "Flow") -> "Flow":
        joined: Any = (a | b for a, b in zip(self[:-1], other[:-1], strict=True))
        return Flow._make((*joined, self.path or other.path))


def _joined(flows: Iterable[Flow]) -> Flow:
    result = Flow()
    for flow in flows:
        result |= flow
    return result


def _members(inputs: int) -> Iterator[int]:
    while inputs:
        yield (inputs & -inputs).bit_length() - 1
        inputs &= inputs - 1


def _shape(variable: Any) -> tuple[int, ...] | None:
    return getattr(variable.aval, "shape", None)


def _kind(variable: Any) -> tuple[Any, bool]:
    return _shape(variable), is_float(variable.aval)


def _marks_loss(equation: Any) -> bool:
    return bool(equation.primitive.name == "name" and equation.params["name"] == LOSS_MARK)


class Roles:
    """Inputs and outputs are given by their places."""

    def __init__(self, program: Any) -> None:
        jaxpr = getattr(program, "jaxpr", program)
        self.has_gradient = False
        # It takes several steps.
        self.has_loop = False
        self._differentiated = 0
        self._bits = len(jaxpr.invars)
        self._marks: dict[int, int] = {}
        given = [Flow(carries=1 << at) for at in range(len(jaxpr.invars))]
        self.flows = self._run(jaxpr, given, ())
        self.losses = {at for at, flow in enumerate(self.flows) if flow.losses}
        replaced = self._pair(jaxpr)
        # The output that replaces each of these inputs, and that input.
        self.weights = {at: old for at, old in replaced.items() if self._differentiated >> old & 1}
        feeds = _joined(self.flows[at] for at in self.weights).carries
        self.state = {at: old for at, old in replaced.items() if feeds >> old & 1}
        # Those of a call that runs the whole training, from the first weights on.
        trained = (at for at, flow in enumerate(self.flows) if flow.is_trained)
        self.new_weights = [at for at in trained if at not in replaced]
        self.updates = bool(self.weights or self.new_weights)
        # The inputs of a differentiated function, by shape.
        candidates: dict[Any, list[int]] = {}
        for at in _members(self._differentiated):
            candidates.setdefault(_shape(jaxpr.invars[at]), []).append(at)
        results = [at for at, flow in enumerate(self.flows) if flow.after_gradient]
        results = [] if self.updates else [at for at in results if at not in self.losses]
        shaped = [at for at in results if _shape(jaxpr.outvars[at]) in candidates]
        # Gradients for each sample have an axis more, and a function may close over its weights.
        self.gradients = set(shaped or results)
        shapes = {_shape(jaxpr.outvars[at]) for at in shaped}
        self.weight_inputs = set(self.weights.values()).union(*(candidates[s] for s in shapes))
        arrays = (f for f, v in zip(self.flows, jaxpr.outvars, strict=True) if _shape(v))
        self._computing = _joined(arrays).computed_from

    def bad_losses(self, bad: Collection[int]) -> list[int]:
        """A bad loss spoils every output that is made of it, so one that is spared clears it."""
        spared = _joined(self.flows[at] for at in self.losses if at not in bad).losses
        return [at for at in bad if self.flows[at].losses & ~spared]

    def carried_by(self, output: int) -> Iterator[int]:
        return _members(self.flows[output].carries)

    def computes_on(self, output: int, given: int) -> bool:
        """Whether an input that this output replaces is more than a tally, such as a metric's."""
        return bool((self.flows[output].computed_from | self._computing) >> given & 1)

    def _pair(self, jaxpr: Any) -> dict[int, int]:
        """A new weight carries the old one and its moments, but a new moment only the old one."""
        options = {
            at: [old for old in _members(flow.carries) if _kind(jaxpr.invars[old]) == _kind(new)]
            for at, (flow, new) in enumerate(zip(self.flows, jaxpr.outvars, strict=True))
            if flow.after_gradient and not flow.losses
        }
        wanted = Counter(old for olds in options.values() for old in olds)
        pairs: dict[int, int] = {}
        taken: set[int] = set()
        for at in sorted(options, key=lambda at: len(options[at])):
            if free := [old for old in options[at] if old not in taken]:
                pairs[at] = min(free, key=wanted.__getitem__)
                taken.add(pairs[at])
        return dict(sorted(pairs.items()))

    def _run(self, program: Any, inputs: Sequence[Flow], path: Path) -> list[Flow]:
        jaxpr = getattr(program, "jaxpr", program)
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for each in filter(_marks_loss, jaxpr.eqns):
            self._marks.setdefault(id(each.invars[0]), 1 << len(self._marks))

        def read(variable: Any) -> Flow:
            flow = Flow() if isinstance(variable, core.Literal) else known.get(variable, Flow())
            mark = self._marks.get(id(variable))
            return flow._replace(losses=flow.losses | mark) if mark else flow

        for equation in jaxpr.eqns:
            results = self._step((*path, equation), list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _step(self, path: Path, inputs: list[Flow]) -> list[Flow]:
        equation = path[-1]
        name, params = equation.primitive.name, equation.params
        if is_transposed(equation):
            self.has_gradient = True
            self.has_loop |= any(each.primitive.name in ("scan", "while") for each in path[:-1])
            flow = _joined(inputs)
            result = Flow(0, True, 0, flow.carries | flow.computed_from, path=path)
            return [result] * len(equation.outvars)
        if name == "shard_map" or CALLS.get(name) in params:
            return self._run(params[CALLS.get(name, "jaxpr")], inputs, path)
        if name == "cond":
            branches = [self._run(branch, inputs[1:], path) for branch in params["branches"]]
            return list(map(_joined, zip(*branches, strict=True)))
        if name == "while":
            body = inputs[params["cond_nconsts"] :]
            start = params["body_nconsts"]
            return self._loop(params["body_jaxpr"], body, range(start, len(body)), path)
        if name == "scan" and "num_carry" in params:
            start = params["num_consts"]
            return self._loop(
                params["jaxpr"], inputs, range(start, start + params["num_carry"]), path
            )
        return [self._primitive(path, inputs)] * len(equation.outvars)

    def _loop(self, body: Any, inputs: list[Flow], carried: range, path: Path) -> list[Flow]:
        """Inside it, what it carries counts as further inputs."""
        first, inputs = self._bits, list(inputs)
        self._bits += len(carried)
        for bit, at in enumerate(carried, first):
            inputs[at] |= Flow(carries=1 << bit)
        results = self._until_settled(body, inputs, carried, path)
        outer = (1 << first) - 1
        for at, flow in enumerate(results):
            is_weight = at < len(carried) and self._differentiated >> first + at & 1
            results[at] = flow._replace(
                carries=flow.carries & outer,
                computed_from=flow.computed_from & outer,
                is_trained=bool(is_weight) and flow.after_gradient and not flow.losses,
            )
        self._bits, self._differentiated = first, self._differentiated & outer
        return results

    def _until_settled(
        self, body: Any, inputs: list[Flow], carried: range, path: Path
    ) -> list[Flow]:
        while True:
            results = self._run(body, inputs, path)
            grown = list(inputs)
            for at, result in zip(carried, results, strict=False):
                grown[at] |= result
            if all(new[:-1] == old[:-1] for new, old in zip(grown, inputs, strict=True)):
                return results
            inputs = grown

    def _primitive(self, path: Path, inputs: list[Flow]) -> Flow:
        equation = path[-1]
        name, flow = equation.primitive.name, _joined(inputs)
        if any(map(is_differentiated, path)):
            self._differentiated |= flow.carries
        is_square = name in ("mul", "div") and inputs[0].carries & inputs[1].carries
        computed = flow.computed_from | (flow.carries if name not in _TALLIES or is_square else 0)
        is_update = any(each.after_gradient and not each.losses for each in inputs)
        losses = flow.losses if name in _AVERAGES and not is_update else 0
        return Flow(losses, flow.after_gradient, flow.carries, computed, path=path)
