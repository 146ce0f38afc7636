"""Running a jaxpr one primitive at a time, inside its calls, branches and loops too."""

import abc
from collections.abc import Sequence
from typing import Any

import jax.extend.core as core
import jax.numpy as jnp

# Primitives that only call a function, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# The equations that enclose one, from the outside in, and then that equation itself.
Path = tuple[Any, ...]


def apply(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    params = primitive.get_bind_params(equation.params)
    # Older releases of JAX also return functions, which go before the inputs.
    functions, params = params if isinstance(params, tuple) else ([], params)
    with equation.ctx.manager:
        results = primitive.bind(*functions, *inputs, **params)
    return list(results) if primitive.multiple_results else [results]


def _last_reads(jaxpr: Any) -> dict[Any, Any]:
    """The equation after which each variable is no longer needed."""
    last = {v: each for each in jaxpr.eqns for v in each.invars if not isinstance(v, core.Literal)}
    return last | {v: None for v in jaxpr.outvars if not isinstance(v, core.Literal)}


class Interpreter(abc.ABC):
    """Its values are arrays, unless a subclass says how to make and take apart others."""

    # Without values to decide by, it takes a branch or a loop for one primitive.
    has_values = True

    @abc.abstractmethod
    def primitive(self, path: Path, inputs: list[Any]) -> list[Any]: ...

    def constant(self, array: Any, path: Path) -> Any:
        return array

    def array(self, value: Any) -> Any:
        return value

    def row(self, value: Any, index: int) -> Any:
        return value[index]

    def stack(self, rows: Sequence[Any]) -> Any:
        return jnp.stack(rows)

    def run(self, program: Any, inputs: Sequence[Any], path: Path = ()) -> list[Any]:
        jaxpr, consts = getattr(program, "jaxpr", program), getattr(program, "consts", [])
        constants = dict(zip(jaxpr.constvars, consts, strict=True))
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        last_reads = _last_reads(jaxpr)

        def read(variable: Any, at: Path) -> Any:
            if isinstance(variable, core.Literal):
                return self.constant(variable.val, at)
            if variable not in known:
                known[variable] = self.constant(constants[variable], at)
            return known[variable]

        for equation in jaxpr.eqns:
            at = (*path, equation)
            results = self.step(at, [read(variable, at) for variable in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
            for variable in equation.invars:
                if not isinstance(variable, core.Literal) and last_reads[variable] is equation:
                    known.pop(variable, None)
        return [read(variable, path) for variable in jaxpr.outvars]

    def step(self, path: Path, inputs: list[Any]) -> list[Any]:
        name, params = path[-1].primitive.name, path[-1].params
        if CALLS.get(name) in params:
            return self.run(params[CALLS[name]], inputs, path)
        if not self.has_values:
            return self.primitive(path, inputs)
        if name == "cond":
            return self.run(params["branches"][int(self.array(inputs[0]))], inputs[1:], path)
        # Under vmap, a loop has a condition for each row.
        if name == "while" and params["cond_jaxpr"].out_avals[0].shape == ():
            return self._while(params, inputs, path)
        if name == "scan" and "num_carry" in params and params["length"] > 0:
            return self._scan(params, inputs, path)
        return self.primitive(path, inputs)

    def turn(self, body: Any, inputs: list[Any], path: Path, number: int) -> list[Any]:
        """Runs a loop's body or its condition once."""
        return self.run(body, inputs, path)

    def _while(self, params: Any, inputs: list[Any], path: Path) -> list[Any]:
        body_start = params["cond_nconsts"]
        state_start = body_start + params["body_nconsts"]
        state, number = inputs[state_start:], 0
        condition, body = params["cond_jaxpr"], params["body_jaxpr"]
        while self.array(self.turn(condition, inputs[:body_start] + state, path, number)[0]):
            state = self.turn(body, inputs[body_start:state_start] + state, path, number)
            number += 1
        return state

    def _scan(self, params: Any, inputs: list[Any], path: Path) -> list[Any]:
        constants, rest = inputs[: params["num_consts"]], inputs[params["num_consts"] :]
        carried = params["num_carry"]
        carry, sequences = rest[:carried], rest[carried:]
        steps = range(params["length"])
        outputs = {}
        for step in reversed(steps) if params["reverse"] else steps:
            items = [self.row(sequence, step) for sequence in sequences]
            results = self.turn(params["jaxpr"], constants + carry + items, path, step)
            carry, outputs[step] = results[:carried], results[carried:]
        return carry + [self.stack(rows) for rows in zip(*(outputs[s] for s in steps), strict=True)]
