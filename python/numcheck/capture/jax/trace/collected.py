"""Running a program, or the body of a shard_map, compiled but with every primitive's result."""

from typing import Any

import jax

from ..interpreter import Interpreter, Path, apply
from .flaws import jit


class _Collector(Interpreter):
    has_values = False

    def __init__(self) -> None:
        self.results: list[list[Any]] = []

    def primitive(self, path: Path, inputs: list[Any]) -> list[Any]:
        if not path[-1].outvars:
            return []
        self.results.append(apply(path[-1], inputs))
        return self.results[-1]


def run_compiled(program: Any, arrays: list[Any]) -> list[list[Any]]:
    def whole(*inputs: Any) -> list[list[Any]]:
        collector = _Collector()
        collector.run(program, inputs)
        return collector.results

    results: list[list[Any]] = jit(whole)(*arrays)
    return results


def run_shards(equation: Any, arrays: list[Any]) -> list[list[Any]]:
    """The body's inputs, and then each primitive's results, with a first axis for the devices."""
    params = equation.params
    axes = params.get("newly_manual_axes") or params["manual_axes"]

    def body(*blocks: Any) -> Any:
        collector = _Collector()
        collector.run(params["jaxpr"], blocks)
        return jax.tree.map(lambda block: block[None], [list(blocks), *collector.results])

    mapped = jax.shard_map(
        body,
        mesh=params["mesh"],
        in_specs=tuple(params["in_specs"]),
        out_specs=jax.P(tuple(name for name in params["mesh"].axis_names if name in axes)),
        axis_names=axes,
        check_vma=params["check_vma"],
    )
    results: list[list[Any]] = jax.jit(mapped)(*arrays)
    return results
