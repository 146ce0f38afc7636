"""Running a JAX function one operator at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.core as core
import jax.numpy as jnp

from ...sink.sink import Sink
from ..trees import leaves
from .taps import Taps, is_traced

# Operators that only call a function, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def _apply(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    params = primitive.get_bind_params(equation.params)
    # Older releases of JAX also return functions, which go before the inputs.
    functions, params = params if isinstance(params, tuple) else ([], params)
    with equation.ctx.manager:
        results = primitive.bind(*functions, *inputs, **params)
    return list(results) if primitive.multiple_results else [results]


class Operators:
    """Names each result by its jax.named_scope and its operator, as in "attention/exp_0"."""

    def __init__(self, sink: Sink, taps: Taps) -> None:
        self._sink, self._taps = sink, taps
        self._counts: Counter[str] = Counter()

    def call(self, function: Callable[[], Any]) -> Any:
        results: list[Any] = []
        structure = []

        def traced_results() -> list[Any]:
            results[:], tree = jax.tree.flatten(function())
            structure.append(tree)
            return [result for result in results if is_traced(result)]

        try:
            program = jax.make_jaxpr(traced_results)()
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as failure:
            raise TypeError(
                "a function that calls no Flax module must be one that jax.jit accepts; "
                "otherwise record its arrays with Recording.tensor"
            ) from failure
        values = iter(self._run(program, [], ""))
        return structure[0].unflatten([next(values) if is_traced(r) else r for r in results])

    def _run(self, program: Any, inputs: Sequence[Any], scope: str) -> list[Any]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", [])
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [v.val if isinstance(v, core.Literal) else known[v] for v in variables]

        for equation in jaxpr.eqns:
            own = str(equation.source_info.name_stack)
            results = self._step(equation, read(equation.invars), scope + (own and f"{own}/"))
            known.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _step(self, equation: Any, inputs: list[Any], scope: str) -> list[Any]:
        operator, params = equation.primitive.name, equation.params
        if CALLS.get(operator) in params:
            return self._run(params[CALLS[operator]], inputs, scope)
        if operator == "cond":
            return self._run(params["branches"][int(inputs[0])], inputs[1:], scope)
        # Under vmap, a loop has a condition for each row.
        if operator == "while" and params["cond_jaxpr"].out_avals[0].shape == ():
            return self._while(params, inputs, scope)
        if operator == "scan" and "num_carry" in params and params["length"] > 0:
            return self._scan(params, inputs, scope)
        results = _apply(equation, inputs)
        name = f"{scope}{operator}_{self._counts[scope + operator]}"
        self._counts[scope + operator] += 1
        if self._sink.wants(name):
            named = leaves(name, results[0] if len(results) == 1 else results)
            self._taps.add(name, operator, "output", list(named))
        return results

    def _while(self, params: Any, inputs: list[Any], scope: str) -> list[Any]:
        body_start = params["cond_nconsts"]
        state_start = body_start + params["body_nconsts"]
        state = inputs[state_start:]
        while self._run(params["cond_jaxpr"], inputs[:body_start] + state, scope)[0]:
            state = self._run(params["body_jaxpr"], inputs[body_start:state_start] + state, scope)
        return state

    def _scan(self, params: Any, inputs: list[Any], scope: str) -> list[Any]:
        constants, rest = inputs[: params["num_consts"]], inputs[params["num_consts"] :]
        carried = params["num_carry"]
        carry, sequences = rest[:carried], rest[carried:]
        steps = range(params["length"])
        outputs = {}
        for step in reversed(steps) if params["reverse"] else steps:
            items = [sequence[step] for sequence in sequences]
            results = self._run(params["jaxpr"], constants + carry + items, scope)
            carry, outputs[step] = results[:carried], results[carried:]
        return carry + [jnp.stack(rows) for rows in zip(*(outputs[s] for s in steps), strict=True)]
