"""Noting the primitives that run outside jax.jit, in the form of a jaxpr.

Tracing such a function later would run its Python again, with other results or none at all.
"""

import contextlib
import weakref
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
from jax.extend import source_info_util

with jax.core.eval_context(), core.take_current_trace() as EVALUATION:
    _Evaluation: Any = type(EVALUATION)


def is_top_level() -> bool:
    return core.find_top_trace(()) is EVALUATION


class _Variable:
    def __init__(self, value: Any) -> None:
        self.aval = None
        with contextlib.suppress(TypeError):
            self.aval = jax.typeof(value)


class _NoContext:
    manager = contextlib.nullcontext()


class _Equation(NamedTuple):
    primitive: Any
    params: dict[str, Any]
    invars: list[_Variable]
    outvars: list[_Variable]
    source_info: Any
    ctx: Any = _NoContext


class Tape(_Evaluation):
    """It evaluates as JAX does, and keeps no intermediate result alive."""

    def __init__(self, inputs: list[Any]) -> None:
        super().__init__()
        self._variables: dict[int, tuple[Any, _Variable]] = {}
        self.invars = [self._define(value) for value in inputs]
        self.constvars: list[_Variable] = []
        self.consts: list[Any] = []
        self.eqns: list[_Equation] = []
        self.outvars: list[_Variable] = []

    def finish(self, outputs: list[Any]) -> None:
        self.outvars = [self._read(value) for value in outputs]
        self._variables.clear()

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        results = super().process_primitive(primitive, args, params)
        invars = [self._read(value) for value in args]
        outvars = list(map(self._define, results if primitive.multiple_results else [results]))
        self.eqns.append(_Equation(primitive, params, invars, outvars, source_info_util.current()))
        return results

    def process_custom_jvp_call(self, *args: Any, **params: Any) -> Any:
        with core.set_current_trace(self):
            return super().process_custom_jvp_call(*args, **params)

    def process_custom_vjp_call(self, *args: Any, **params: Any) -> Any:
        with core.set_current_trace(self):
            return super().process_custom_vjp_call(*args, **params)

    def _define(self, value: Any) -> _Variable:
        variable = _Variable(value)
        try:
            self._variables[id(value)] = weakref.ref(value), variable
        except TypeError:
            self._variables[id(value)] = (lambda: value), variable
        return variable

    def _read(self, value: Any) -> _Variable:
        reference, variable = self._variables.get(id(value), (None, None))
        if reference is None or variable is None or reference() is not value:
            variable = self._define(value)
            self.constvars.append(variable)
            self.consts.append(value)
        return variable
