"""Running a JAX function one operator at a time."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import jax

from ...sink.sink import Sink
from ..trees import leaves
from .interpreter import Interpreter, Path, apply
from .taps import Taps, is_traced


class Operators(Interpreter):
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
        values = iter(self.run(program, []))
        return structure[0].unflatten([next(values) if is_traced(r) else r for r in results])

    def primitive(self, path: Path, inputs: list[Any]) -> list[Any]:
        operator = path[-1].primitive.name
        scopes = filter(None, (str(each.source_info.name_stack) for each in path))
        kind = "/".join([*scopes, operator])
        results = apply(path[-1], inputs)
        name = f"{kind}_{self._counts[kind]}"
        self._counts[kind] += 1
        if self._sink.wants(name):
            named = leaves(name, results[0] if len(results) == 1 else results)
            self._taps.add(name, operator, "output", list(named))
        return results
